"""Time the loop workloads plain, under `%%dispatch auto` and as ports to Numba, each in a fresh process.

A first run includes importing the compiler and compiling. Later runs reuse the compiled code.
"""

import argparse
import multiprocessing
import os
import platform
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version

import numpy as np
from IPython.utils.capture import capture_output

from examples.benchmarks.cells import WORKLOADS, read_cells
from examples.benchmarks.speed import chosen, open_shell, positive, seconds

RESULTS = {
    "escape_times": "picture,",
    "orbit_steps": "track, spin",
    "over_relaxation": "plate, sweeps",
    "pair_forces": "gas.position, energies",
    "queue_simulation": "wait, price",
    "shallow_water": "height, moved",
    "string_wave": "now, snapshots",
    "whole_numbers": "best, longest, passed",
}
TOOLS = ["plain", "ours", "Numba"]


def measure(path, tool, rounds):
    """The seconds of each run, and the results of the last."""
    shell, cells, times = open_shell(), read_cells(path), []
    for _ in range(rounds):
        if tool == "Numba":
            seconds(shell, [cell for cell in cells if not cell[1]])
            with capture_output():
                started = time.perf_counter()
                port = getattr(import_module("examples.benchmarks.loop_ports"), path.stem)
                results = port(**shell.user_ns)
                times.append(time.perf_counter() - started)
        else:
            times.append(seconds(shell, cells, "auto" if tool == "ours" else None))
            results = shell.ev(RESULTS[path.stem])
    return times, [np.array(result) for result in results]


def check(name, plain, ours, ported):
    for expected, our, their in zip(plain, ours, ported, strict=True):
        assert np.array_equal(our, expected), f"%%dispatch is wrong on {name}"
        assert np.abs(their - expected).max() <= 1e-9 * np.abs(expected).max(), f"Numba is wrong on {name}"


def row(title, plain, ours_first, numba_first, ours_best, numba_best):
    def pair(ours, numba):
        times = "".join(f"{each * 1e3:9.1f}{plain / each:8.2f}x" for each in (ours, numba))
        return f"{times}{numba / ours:8.2f}x"

    print(f"{title:17}{plain * 1e3:9.1f}{pair(ours_first, numba_first)}{pair(ours_best, numba_best)}")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="single workloads")
    parser.add_argument("--rounds", type=positive, default=5, help="the best of this many counts (5)")
    options = parser.parse_args(arguments)
    paths = chosen(parser, sorted(WORKLOADS.glob("loops/*.py")), options.only)
    print(f"{os.cpu_count()} {platform.machine()} CPUs, NumPy {np.__version__}, Numba {version('numba')}")
    print("Times are in ms. Speed is against the best plain run, and lead is Numba's time over ours.\n")
    print(" " * 26 + "".join(f"    {f' {title} ':-^41}" for title in ("first run", "best run")))
    heads = ["plain", *["ours", "speed", "Numba", "speed", "lead"] * 2]
    print(" " * 17 + "".join(f"{head:>9}" for head in heads))
    rows = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for path in paths:
            runs = [pool.submit(measure, path, tool, options.rounds).result() for tool in TOOLS]
            (plain, ours, numba), results = zip(*runs, strict=True)
            check(path.stem, *results)
            rows.append((min(plain), ours[0], numba[0], min(ours), min(numba)))
            row(path.stem, *rows[-1])
    row("geometric mean", *map(statistics.geometric_mean, zip(*rows, strict=True)))


if __name__ == "__main__":
    main(sys.argv[1:])
