"""The fast workloads on nbdispatch, numexpr, Numba and `jax.jit`. Linux only.

    python -m examples.benchmarks.peers [CHART.svg]

Each pair of workload and tool gets a process of its own, in which it takes turns with plain NumPy.
"""

import gc
import itertools
import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from examples.benchmarks.cells import WORKLOADS, read_cells
from examples.benchmarks.peer_ports import PORTS, RESULTS
from examples.benchmarks.speed import open_shell, seconds

TOOLS = ["nbdispatch", *PORTS]
ROUNDS = 3


class Figures(NamedTuple):
    speed: float
    first: float
    megabytes: float
    numpy_megabytes: float
    is_identical: bool


def resident_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(workload, tool):
    (setup, _), cell = read_cells(WORKLOADS / "fast" / f"{workload}.py")
    shell, port = open_shell(), PORTS[tool]()[workload] if tool in PORTS else None

    def run(who):
        shell.reset(new_session=False)
        shell.run_cell(setup).raise_error()
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
        before, started = resident_megabytes("VmRSS"), time.perf_counter()
        if who in PORTS:
            result = port(**{name: value for name, value in shell.user_ns.items() if name[0] != "_"})
            elapsed = time.perf_counter() - started
        else:
            elapsed = seconds(shell, [cell], "auto" if who == "nbdispatch" else None)
            result = shell.ev(RESULTS[workload]) if "np" in shell.user_ns else np.array(shell.ev("curve"))
        return elapsed, resident_megabytes("VmHWM") - before, result

    first = run(tool)[0]
    plain, ours = zip(*((run("numpy"), run(tool)) for _ in range(ROUNDS)), strict=True)
    expected, result = plain[0][2], ours[0][2]
    assert np.isclose(result, expected, rtol=1e-4, atol=1e-6).mean() > 0.999, f"{tool} is wrong on {workload}"
    best = min(elapsed for elapsed, *_ in plain)
    is_identical = result.dtype == expected.dtype and np.array_equal(result, expected)
    peaks = (max(run[1] for run in runs) for runs in (ours, plain))
    return Figures(best / min(run[0] for run in ours), best / first, *peaks, is_identical)


def copy_gigabytes_per_second(threads):
    pairs = [(np.ones(2**25), np.ones(2**25)) for _ in range(threads)]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            started = time.perf_counter()
            list(pool.map(lambda pair: np.copyto(*pair), pairs))
            times.append(time.perf_counter() - started)
    return threads * 2**28 / min(times) / 1e9


def draw(figures, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 5.5), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(RESULTS))
    for number, (tool, colour) in enumerate(
        zip(TOOLS, ("#0072B2", "#E69F00", "#009E73", "#CC79A7"), strict=True)
    ):
        speeds = np.array([figures[workload, tool].speed for workload in RESULTS])
        axes.barh(rows + 0.2 * number - 0.3, speeds - 1, 0.2, left=1, label=tool, color=colour)
    axes.set(xscale="log", xlabel="speed relative to NumPy", yticks=rows, yticklabels=RESULTS)
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(loc="upper right")
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main(chart=None):
    figures = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for workload, tool in itertools.product(RESULTS, TOOLS):
            figures[workload, tool] = pool.submit(measure, workload, tool).result()
            print(workload, tool, figures[workload, tool], file=sys.stderr)

    def row(title, cells):
        print(f"| {title} | {' | '.join(cells)} |")

    def column(tool, field):
        return [getattr(figures[workload, tool], field) for workload in RESULTS]

    row("", TOOLS)
    row("---", ["---:"] * len(TOOLS))
    for workload in RESULTS:
        row(workload, (f"{figures[workload, tool].speed:.2f}x" for tool in TOOLS))
    for title, field in (("**geometric mean**", "speed"), ("first call", "first")):
        row(title, (f"{statistics.geometric_mean(column(tool, field)):.2f}x" for tool in TOOLS))
    title = f"mean peak memory (NumPy: {statistics.mean(column(TOOLS[0], 'numpy_megabytes')):.0f} MB)"
    row(title, (f"{statistics.mean(column(tool, 'megabytes')):.0f} MB" for tool in TOOLS))
    row("NumPy's bits", (f"{sum(column(tool, 'is_identical'))} of {len(RESULTS)}" for tool in TOOLS))
    for threads in sorted({1, multiprocessing.cpu_count()}):
        print(f"copying on {threads} threads: {copy_gigabytes_per_second(threads):.1f} GB/s")
    if chart:
        draw(figures, chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
