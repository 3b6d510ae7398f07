"""How the time and the memory of a recording grow with its length."""

import time
import tracemalloc

import numpy as np

import nbdispatch as nd


def relax(u, turns):
    for _ in range(turns):
        u = u * 0.5 + 1
    return u


def record(instructions):
    started = time.perf_counter()
    program = nd.trace(relax, np.ones(8), instructions // 2)
    assert len(program) == instructions
    return time.perf_counter() - started


def peak_bytes(instructions):
    tracemalloc.start()
    record(instructions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


if __name__ == "__main__":
    short, long = ((min(record(count) for _ in range(3)), peak_bytes(count)) for count in (10_000, 100_000))
    print(f" 10,000 instructions: {short[0]:.2f} s, {short[1] / 1e6:.1f} MB")
    print(f"100,000 instructions: {long[0]:.2f} s, {long[1] / 1e6:.1f} MB")
    print(f"ten times the length: {long[0] / short[0]:.1f}x the time, {long[1] / short[1]:.1f}x the memory")
