"""Kernels under interrupts, forks and concurrent callers: `python -m tests.long.stress SECONDS`."""

import os
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import nbdispatch as nd

SAMPLE = np.random.default_rng(0).normal(size=(800, 501))


def work(a):
    b = np.exp(a * 0.5) + a[0]
    b[1:] += b[:-1] * 0.25
    b[b > 2] = b[b > 2] * 0.5
    b[2:-2, 1:] -= 0.1 * (b[:-4, 1:] + b[4:, :-1])
    return (b * b).sum(), np.sin(b).max(axis=0).tobytes(), b.var(axis=1).tobytes()


def count_up(counter):
    counter += np.sin(counter * 0.0) + 1


class Alarm(BaseException):
    pass


def ring(number, frame):
    raise Alarm


def interrupted(dispatched, rng):
    """An update in place happens wholly or not at all."""
    counter = np.zeros(300_000)
    try:
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 0.1))
        while True:
            nd.dispatch("fused", threads=3)(count_up)(counter)
            dispatched(SAMPLE)
    except Alarm:
        assert counter.min() == counter.max()


def forked(dispatched, expected):
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        os._exit(dispatched(SAMPLE) != expected)
    assert os.waitpid(child, 0)[1] == 0


def main(seconds):
    dispatched, expected = nd.dispatch("fused", threads=3)(work), work(SAMPLE)
    deadline, done, stop = time.monotonic() + seconds, Counter(), threading.Event()
    signal.signal(signal.SIGALRM, ring)
    dispatched(SAMPLE)

    def caller():
        while not stop.is_set():
            assert dispatched(SAMPLE) == expected
            done["concurrent calls"] += 1

    rng = np.random.default_rng(1)
    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(caller) for _ in range(2)]
        try:
            while time.monotonic() < deadline:
                interrupted(dispatched, rng)
                forked(dispatched, expected)
                done.update(["interrupts", "forks"])
        finally:
            stop.set()
    for future in callers:
        future.result()
    assert {row["op"] for row in nd.stats().to_records() if row["backend"] != "fused"} == {"tobytes"}
    print(dict(done))


if __name__ == "__main__":
    main(float(sys.argv[1]))
