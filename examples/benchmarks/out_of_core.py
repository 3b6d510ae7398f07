"""Time three larger-than-memory workloads under the policy dask, and written with plain dask.array.

    python examples/benchmarks/out_of_core.py [--elements N] [--workers N]

Both sides run on the same scheduler: Dask's threads, or with --workers a cluster on this machine.
Plain Dask is timed with its default chunks and with 32 MiB ones, and its better time counts.
Neither side holds a whole array, so the default size needs under 3 GB.
"""

import argparse
import math
import time
from contextlib import ExitStack

import dask.array as da
import numpy as np
from distributed import Client

import nbdispatch as nd
from nbdispatch.backends.dask import memory


def similarity(xp, column, row):
    distances = xp.abs(column - row)
    return xp.exp(-distances).mean()


def potential(xp, column, row):
    dx, dy = column - row, column * column - row * row
    return (row / xp.sqrt(dx * dx + dy * dy + 0.01)).sum(axis=1)


def roughness(xp, column, row):
    u = column * (1 - column) * (row * row) + column * row
    slope = (u[2:, 1:-1] - u[:-2, 1:-1]) ** 2 + (u[1:-1, 2:] - u[1:-1, :-2]) ** 2
    return xp.sqrt(slope).sum()


def with_plain_dask(workload, points, chunk_bytes):
    """Chunks are cut for the size of the broadcast arrays, as a user of Dask has to do."""
    rows = max(1, chunk_bytes // points.nbytes)
    column, row = da.from_array(points[:, None], (rows, 1)), da.from_array(points[None, :], -1)
    return workload(da, column, row).compute()


@nd.dispatch("dask", min_size=0)
def with_nbdispatch(workload, points):
    return workload(np, points[:, None], points[None, :])


def timed(function, *args):
    started = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - started, result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--elements", type=float, default=1.6e9, help="in each array (default: %(default)g)")
    parser.add_argument("--workers", type=int, help="start a cluster of this many processes")
    options = parser.parse_args()
    points = np.linspace(0, 1, math.isqrt(int(options.elements)))
    nbytes = points.nbytes * points.size
    memory.set_largest_result(min(memory.largest_result(), nbytes // 2))  # so that a short run is alike
    print(f"{nbytes / 1e9:.3g} GB in each array")
    print(f"{'workload':<12}{'dask.array':>12}{'nbdispatch':>12}{'speed':>8}")
    with ExitStack() as stack:
        if options.workers:
            stack.enter_context(Client(n_workers=options.workers, host="127.0.0.1", dashboard_address=None))
        for workload in (similarity, potential, roughness):
            with_plain_dask(workload, points[:9], 1 << 20), with_nbdispatch(workload, points[:9])  # imports
            runs = [timed(with_plain_dask, workload, points, size) for size in (128 << 20, 32 << 20)]
            plain, expected = min(runs, key=lambda run: run[0])
            ours, result = timed(with_nbdispatch, workload, points)
            np.testing.assert_allclose(result, expected, rtol=1e-9)
            print(f"{workload.__name__:<12}{plain:>10.2f} s{ours:>10.2f} s{plain / ours:>7.2f}x", flush=True)


if __name__ == "__main__":
    main()
