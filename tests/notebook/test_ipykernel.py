"""Through a real ipykernel, as a front end sees it."""

import re
import sys
from dataclasses import dataclass

import pytest
from jupyter_client import KernelManager

HEADERS = ["fused", "gpu --simulate"]


@dataclass
class Reply:
    status: str
    messages: list[dict]

    def contents(self, kind):
        return [message["content"] for message in self.messages if message["msg_type"] == kind]

    @property
    def value(self):
        [result] = self.contents("execute_result")
        return result["data"]["text/plain"]


@pytest.fixture(scope="module")
def run():
    manager = KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel()
    client = manager.client()
    client.start_channels()

    def run(source, interrupt_at_output=False):
        messages = []

        def receive(message):
            messages.append(message)
            if interrupt_at_output and message["msg_type"] == "stream":
                manager.interrupt_kernel()

        reply = client.execute_interactive(source, output_hook=receive, stop_on_error=False, timeout=120)
        return Reply(reply["content"]["status"], messages)

    try:
        client.wait_for_ready(120)
        run("%load_ext nbdispatch\nimport asyncio, numpy as np, nbdispatch as nd\nx = np.ones(400_000)")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("header", HEADERS)
def test_a_cell_has_its_value_and_one_summary(run, header):
    reply = run(f"%%dispatch {header}\ndef f(v):\n    return v * 2 + 1\nfloat(f(x).sum())")
    [summary] = reply.contents("display_data")
    assert (reply.status, reply.value, reply.contents("stream")) == ("ok", "1200000.0", [])
    assert set(summary["data"]) == {"text/html", "text/plain"}
    assert f"{header.rpartition('--')[2]}" in summary["data"]["text/plain"].partition("|")[2]


@pytest.mark.parametrize("header", HEADERS)
def test_an_error_is_reported_once_without_our_frames(run, header):
    reply = run(f"%%dispatch {header}\ny = x * 5\nz = y * 2 + x[:3]")
    [error] = reply.contents("error")
    assert reply.status == "error" and "could not be broadcast" in error["evalue"]
    text = re.sub(r"\x1b\[[\d;]*m", "", "".join(error["traceback"]))
    assert "nbdispatch" not in text and "----> 3 z = y * 2" in text
    assert run("float(y.min())").value == "5.0"


def test_a_bad_header_fails_the_cell(run):
    reply = run("%%dispatch fusd\nran = True")
    assert reply.status == "error" and "did you mean 'fused'" in str(reply.messages)
    assert run("'ran' in globals()").value == "False"


@pytest.mark.parametrize("header", HEADERS)
def test_an_interrupt_keeps_finished_work(run, header):
    cell = "y = x * 7\nprint(flush=True)\nwhile True:\n    y[:] = np.maximum(y, np.sin(y))"
    reply = run(f"%%dispatch {header}\n{cell}", interrupt_at_output=True)
    [error] = reply.contents("error")
    assert (reply.status, error["ename"]) == ("error", "KeyboardInterrupt")
    assert (
        run("float(y.min()), float(y.max()), nd.get_policy(), len(nd.rules)").value == "(7.0, 7.0, 'auto', 0)"
    )


@pytest.mark.parametrize("header", HEADERS)
def test_await(run, header):
    reply = run(f"%%dispatch {header}\ny = x * 2 + await asyncio.sleep(0.01, x * 3)\nfloat(y.max())")
    assert reply.value == "5.0" and len(reply.contents("display_data")) == 1
    assert run("nd.get_policy()").value == "'auto'"


@pytest.mark.parametrize("headers", ["%%dispatch fused\n%%time", "%%timeit -n1 -r1\n%%dispatch fused"])
def test_timing_gives_one_summary(run, headers):
    [summary] = run(f"{headers}\nx * 2 + 1").contents("display_data")
    assert "| fused" in summary["data"]["text/plain"]


def test_a_scope_reaches_across_await(run):
    cell = "with nd.policy('numpy'):\n    await asyncio.sleep(0)\n    y = x * 2\nz = x + 1"
    [summary] = run(f"%%dispatch fused\n{cell}").contents("display_data")
    assert summary["data"]["text/plain"].count("(1 op)") == 2


def test_a_dead_arrays_memory_is_kept_while_the_cell_runs(run):
    reply = run("%%dispatch\nnp.full(5_000_000, 3.0).size\nfloat(np.empty(5_000_000)[-9])")
    assert reply.value == "3.0"  # fresh pages would hold zeros
