"""How much an open panel slows a running cell, in a real kernel, and how large a saved report gets.

python -m examples.benchmarks.panel

On a noisy machine the paired times scatter. The share of the cell's time for which the panel's threads
ran does not, and is what they can take from the cell by holding the GIL.
"""

import argparse
import json
import statistics
from contextlib import contextmanager

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

SETUP = """
%load_ext nbdispatch
import threading, time
import numpy as np, nbdispatch as nd
def clocks():
    others = [t.ident for t in threading.enumerate() if t is not threading.current_thread() and t.is_alive()]
    busy = sum(time.clock_gettime(time.pthread_getcpuclockid(ident)) for ident in others)
    return np.array([time.perf_counter(), busy])
large, small = np.linspace(0, 1, 1_000_000), np.linspace(0, 1, 50)
ufuncs = {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
ufuncs = [f for f in ufuncs if any(types.startswith("d" * f.nin + "->") for types in f.types)]
"""
EVERY_UFUNC = """
x = large[:40_000]
with np.errstate(all="ignore"):
    for f in ufuncs:
        f(*[x] * f.nin)
"""
MANY_ROWS = ("numpy", "fused", "fused --min-size 1e9", "auto", "gpu --simulate")
TURNS = {
    "large arrays": "y = np.exp(-large * large) + 1",
    "small arrays": "y = small * 0.5 + 1",
    "plain Python": "y = sum(k * k for k in range(100))",
}
MILLION_OPS = "%%dispatch fused --min-size 0\nfor _ in range(5000):\n" + "    y = small * 0.5 + 1\n" * 100


@contextmanager
def kernel():
    """Gives a function that runs a cell, and returns its messages."""
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel()
    client = manager.client()
    client.start_channels()

    def run(cell):
        messages = []
        reply = client.execute_interactive(cell, output_hook=messages.append)["content"]
        if reply["status"] != "ok":
            raise RuntimeError(reply["evalue"])
        return messages

    try:
        client.wait_for_ready(60)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def printed(messages):
    return "".join(message["content"]["text"] for message in messages if message["msg_type"] == "stream")


def timed(run, turn, turns):
    """The seconds, how often the chart was sent meanwhile, and the CPU seconds of Python's other threads."""
    loop = f"for _ in range({turns}):\n    {turn}"
    messages = run(f"%%dispatch\nstart = clocks()\n{loop}\nprint(*(clocks() - start))")
    frames = sum(m["msg_type"] == "comm_msg" and "Timeline" in str(m["content"]) for m in messages)
    seconds, others = map(float, printed(messages).split())
    return seconds, frames, others


def turns_for(run, turn, seconds):
    turns = 1
    while (taken := timed(run, turn, turns)[0]) < seconds / 10:
        turns *= 4
    return max(1, round(turns * seconds / taken))


def slowdown(run, turn, turns, repeats):
    """The median of paired runs, which take turns at going first."""
    ratios, frames, shares = [], [], []
    for repeat in range(repeats):
        results = {}
        for is_open in (True, False) if repeat % 2 else (False, True):
            run("panel = nd.panel()" * is_open)
            results[is_open] = timed(run, turn, turns)
            run("panel.close()" * is_open)
        ratios.append(results[True][0] / results[False][0] - 1)
        frames.append(results[True][1])
        shares.append(results[True][2] / results[True][0])
    return map(statistics.median, (ratios, frames, shares))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="the length of each timed cell")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args(arguments)
    with kernel() as run:
        run(SETUP)
        turns = {name: turns_for(run, turn, options.seconds) for name, turn in TURNS.items()}
        print(f"{'cell':14}{'rows':>6}{'slowdown':>10}{'frames':>8}{'its CPU':>9}")
        for headers in ((), MANY_ROWS):
            for header in headers:
                run(f"%%dispatch {header}{EVERY_UFUNC}")
            for name, turn in TURNS.items():
                ratio, frames, share = slowdown(run, turn, turns[name], options.repeats)
                rows = int(printed(run("print(len(nd.stats().to_records()))")))
                print(f"{name:14}{rows:6}{ratio:+10.1%}{frames:8.0f}{share:9.1%}", flush=True)
        [report] = [m["content"]["data"] for m in run(MILLION_OPS) if m["msg_type"] == "display_data"]
        print(f"The saved report after a million ops: {len(json.dumps(report)) / 1000:.1f} kB")


if __name__ == "__main__":
    main()
