"""What starting costs, and how time and memory grow with size: `python -m examples.benchmarks.growth`."""

import subprocess
import sys
import tracemalloc

from examples.benchmarks.speed import open_shell, seconds

LOAD = """
import time, numpy
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
started = time.perf_counter()
shell.run_line_magic("load_ext", "nbdispatch")
loaded = time.perf_counter()
shell.run_cell("%%dispatch --quiet\\nx = 1")
print(loaded - started, time.perf_counter() - loaded)
"""
CELLS = {
    "(a * b + c * d).sum()": "total = (a * b + c * d).sum()",
    "np.exp(-a * a) * b + c": "result = np.exp(-a * a) * b + c",
    "a[1:] += 0.1 * (a[:-1] - b[1:])": "a[1:] += 0.1 * (a[:-1] - b[1:])",
}


def peak_megabytes(shell, cell, header):
    tracemalloc.start()
    seconds(shell, [(cell, True)], header)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    starts = [subprocess.check_output([sys.executable, "-c", LOAD], text=True).split()[-2:] for _ in range(5)]
    load, first = (min(map(float, column)) for column in zip(*starts, strict=True))
    print(f"%load_ext nbdispatch: {load:.3f} s; the first dispatched cell: {first:.3f} s")
    shell = open_shell()
    plain, ours = (
        min(seconds(shell, [("x = 1", True)], header) for _ in range(300)) for header in (None, "auto")
    )
    print(f"a trivial cell: {(ours - plain) * 1e3:.2f} ms more than a plain one")
    for title, cell in CELLS.items():
        for size in (4_000_000, 40_000_000):
            shell.run_cell(f"import numpy as np\na, b, c, d = np.random.default_rng(0).random((4, {size}))")
            rounds = [[seconds(shell, [(cell, True)], header) for header in (None, "auto")] for _ in range(5)]
            plain, ours = map(min, zip(*rounds, strict=True))
            memory = [f"{peak_megabytes(shell, cell, header):.0f} MB" for header in ("auto", None)]
            print(
                f"| `{title}` | {size:,} | {ours * 1e3:.1f} ms | {plain / ours:.1f}x | {' | '.join(memory)} |"
            )


if __name__ == "__main__":
    main()
