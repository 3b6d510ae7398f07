"""Time the fast workloads at a GPU's sizes: NumPy, a port to plain CuPy and `%%dispatch gpu`, with copies."""

import argparse
import statistics
import sys

import numpy as np

import nbdispatch as nd
from examples.benchmarks.cells import WORKLOADS
from examples.benchmarks.ports import versions
from examples.benchmarks.speed import chosen, open_shell, positive, seconds


def share_that_agrees(results: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The lowest for any result. A float at a threshold can round the other way and change an integer."""
    pairs = zip(map(np.asarray, results), map(np.asarray, expected), strict=True)
    return min(np.isclose(ours, theirs, rtol=1e-4, atol=1e-9).mean() for ours, theirs in pairs)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="single workloads")
    parser.add_argument("--rounds", type=positive, default=3, help="the best of this many counts (3)")
    parser.add_argument("--tiny", action="store_true", help="only check that it all runs")
    options = parser.parse_args(arguments)
    paths = chosen(parser, sorted(WORKLOADS.glob("fast/*.py")), options.only)
    shell = open_shell()
    try:
        shell.run_cell_magic("dispatch", "gpu --strict --quiet", "pass")
    except nd.FallbackError as error:
        sys.exit(str(error))
    shell.run_line_magic("dispatch", "info")
    header = "gpu --min-size 0" if options.tiny else "gpu"
    heads = ("NumPy ms", "port ms", "gpu ms", "first ms", "vs NumPy", "vs port", "on GPU", "agrees")
    print(f"\n{'':20}" + "".join(f"{head:>10}" for head in heads))
    ratios = []
    for path in paths:
        cells, port = versions(path.stem, options.tiny)
        plain, expected = seconds(shell, cells), shell.user_ns["results"]
        ported = min(seconds(shell, port) for _ in range(options.rounds))
        agrees = share_that_agrees(shell.user_ns["results"], expected)
        shell.reset(new_session=False)
        nd.reset_stats()
        ours = [seconds(shell, cells, header) for _ in range(options.rounds)]
        agrees = min(agrees, share_that_agrees(shell.user_ns["results"], expected))
        ops = [row for row in nd.stats().to_records() if row["op"] not in ("to_device", "to_host")]
        on_gpu = sum(row["bytes"] for row in ops if row["backend"] == "cupy") / sum(
            row["bytes"] for row in ops
        )
        ratios.append((plain / min(ours), ported / min(ours)))
        times = "".join(f"{time * 1e3:10.0f}" for time in (plain, ported, min(ours), ours[0]))
        print(f"{path.stem:20}{times}{ratios[-1][0]:9.2f}x{ratios[-1][1]:9.2f}x{on_gpu:10.0%}{agrees:10.2%}")
        shell.reset(new_session=False)
    over_numpy, over_ports = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"geometric mean: {over_numpy:.2f}x NumPy, {over_ports:.2f}x the ports")


if __name__ == "__main__":
    main(sys.argv[1:])
