"""When the device fails or is wrong, a cell gives the right answer or a clear error."""

import itertools

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.backends.simulated import SimulatedDevice
from tests.devices import forget_devices, probed, stood_in
from tests.notebooks import calls, ops_on, rows

START = "a = np.arange(64.0); b = np.ones(64); c = d = total = None; turns = []"
CELL = """\
a += b * 2
c = np.sort(-a)
for _ in range(2):
    a[1:] += a[:-1]
    turns.append(1)
b[a > 99] = 5
b[3:6] *= 2
d = np.zeros(64) + c.tolist()
d[[1, 2]] = a[7]
total = (a * b + d).sum()
"""


def outcome(notebook):
    return notebook.run("[np.array(v).tolist() for v in (a, b, c, d, total, turns)]").result


@pytest.mark.parametrize("fault", ["memory", "import", "lost"])
@pytest.mark.parametrize("event", ["allocation", "launch", "copy"])
def test_a_fault_at_each_event_in_turn(notebook, event, fault):
    notebook.run(f"{START}\n{CELL}")
    expected, errors = outcome(notebook), 0
    for nth in itertools.count(1):
        nd.rules.clear()
        notebook.run(START)
        with stood_in() as gpu:
            probed(gpu).fail(event, nth, fault)
            ran = notebook.attempt(f"%%dispatch gpu --min-size 0\n{CELL}")
            if gpu.faults:
                break
            if ran.error:
                errors += 1
                assert fault == "lost" and "The GPU failed" in str(ran.error) and "line" in str(ran.error)
                notebook.run(f"%%dispatch gpu --min-size 0\n{START}\n{CELL}")
            assert outcome(notebook) == expected, f"{event} {nth}"
    assert nth > 5 and bool(errors) == (fault == "lost")


def test_lost_data_is_an_error_that_names_its_lines_and_cannot_be_swallowed(arrays):
    cell = "y = x * 2\nz = y + 1\ntry:\n    z.tolist()\nexcept Exception:\n    pass\nprint(y.tolist()[0])"
    with stood_in() as gpu:
        probed(gpu).fail("launch", 2, "lost")
        ran = arrays.attempt(f"%%dispatch gpu --quiet\n{cell}")
        assert "line 2, line 3 are lost" in str(ran.error) and "are lost" in ran.summary and not ran.printed
        assert np.isnan(arrays.names["y"]).all() and arrays.names["x"][-1] == 1
        after = arrays.run("%%dispatch gpu\nx * 2 + 1")
    assert after.result[-1] == 3 and "Restart the kernel" in after.summary


def test_a_full_device_evicts(arrays):
    with stood_in(capacity=8_000_000) as gpu:
        arrays.run("%%dispatch gpu\nkept = [x * k for k in range(8)]")
        assert gpu.used == 0, "the pool is given back"
    assert [y[-1] for y in arrays.names["kept"]] == list(range(8)) and calls(
        op="multiply", backend="cupy"
    ) == 8
    assert any("needs its room" in row["reason"] for row in rows(op="to_host"))


def test_work_too_large_for_the_device_falls_back_and_learns_nothing(arrays):
    with stood_in(capacity=3_000_000):
        ran = arrays.run("%%dispatch gpu\nnp.sort(x * 2)[-1] + (x[:50_000] - 1)[0]")
    assert ran.result == 1 and "out of memory" in ran.summary and not nd.rules
    assert "multiply" in ops_on("fused") and "subtract" in ops_on("cupy")


@pytest.mark.parametrize(("source", "op"), [("np.cumsum(x)", "cumsum"), ("x * 2 + 1", "multiply+add")])
def test_a_failure_becomes_a_rule_that_keeps_the_work_off_the_device(arrays, source, op):
    expected = arrays.run(source).result
    with stood_in() as gpu:
        probed(gpu).fail("launch", 1, "import")
        assert (arrays.run(f"%%dispatch gpu\n{source}").result == expected).all()
        [rule] = nd.rules
        assert rule[:3] == ("cupy", op, ("float64",)) and "libcublas" in rule.reason
        launches = gpu.counts["launch"]
        nd.reset_stats()
        arrays.run(f"%%dispatch gpu\n{source}")
        assert gpu.counts["launch"] == launches and all("learned rule" in row["reason"] for row in rows())
        with pytest.raises(nd.FallbackError, match="learned rule"):
            arrays.run(f"%%dispatch gpu --strict\n{source}")
        nd.rules.clear()
        arrays.run(f"%%dispatch gpu\n{source}")
        assert gpu.counts["launch"] > launches


def test_no_rule_is_learned_where_numpy_fails_too(arrays):
    arrays.run("flat = np.ones((200, 200))")
    with stood_in() as gpu:
        probed(gpu).fail("launch", 1, "import")
        with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
            arrays.run("%%dispatch gpu\nnp.linalg.inv(flat)")
        assert not gpu.faults and not nd.rules


def off_by_one(launch):
    return lambda *operands: np.add(result := launch(*operands), 1, out=result)


@pytest.fixture
def new_devices():
    forget_devices()
    yield
    forget_devices()


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
def test_verify_reports_the_first_wrong_kernel_with_its_line(arrays, new_devices, monkeypatch, header):
    cell = f"%%dispatch {header} --verify\ny = x * 2\ny += np.cos(y)\nz = np.cos(x)"
    assert "Verified" in arrays.run(cell).summary
    right = FusedBackend.prepare_kernel

    def prepare(backend, kernel):
        launch = right(backend, kernel)
        return off_by_one(launch) if kernel.instructions[0].op.name == "cos" else launch

    monkeypatch.setattr(FusedBackend, "prepare_kernel", prepare)
    forget_devices()
    summary = arrays.run(cell.replace("--verify", "--verify --quiet")).summary
    assert "Mismatch at line 3: cos, add gave 2.0 at index [0] where NumPy gives 1.0" in summary
    assert "line 4" not in summary and "Verified" not in summary


def test_verify_reports_a_wrong_call(arrays, monkeypatch):
    right = SimulatedDevice.performer
    monkeypatch.setattr(SimulatedDevice, "performer", lambda *args: lambda arrays: right(*args)(arrays) + 1)
    forget_devices()
    summary = arrays.run("%%dispatch gpu --simulate --verify\n\nnp.argmax(x)").summary
    monkeypatch.undo()
    forget_devices()
    assert "Mismatch at line 3: argmax gave 300000" in summary
