"""Threads, processes, interrupts and memory."""

import gc
import os
import signal
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.runtime import scopes
from tests.notebooks import calls, ops_on
from tests.oracle import VARIANTS
from tests.replay import in_child

X = np.linspace(0, 1, 400_000)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets CPU affinity")


@nd.dispatch
def energy(k):
    return (np.sin(X * k) * X + 1).sum()


@pytest.mark.parametrize("backend", VARIANTS)
def test_calls_from_several_threads(backend):
    def call(k):
        with scopes.scoped({"policy": "fused", "threads": 3, **VARIANTS[backend]}):
            return energy(k)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(60))) == list(map(energy.__wrapped__, range(60)))
    assert calls(op="sum", backend=backend) == 60


def energy_and_calls():
    nd.reset_stats()
    return energy(2), calls(backend="fused")


def test_a_child_forked_while_the_engine_is_busy():
    nd.set_policy("fused", threads=3)
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            energy(1)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        try:
            answers = [in_child(energy_and_calls) for _ in range(10)]
        finally:
            done.set()
    assert answers == [(energy.__wrapped__(2), 5)] * 10


def threads_started(threads, cpus):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cpus])
    nd.set_policy("fused", threads=threads)
    before = len(os.listdir("/proc/self/task"))
    energy(1)
    return len(os.listdir("/proc/self/task")) - before


@on_linux
@pytest.mark.parametrize(("threads", "cpus", "workers"), [(None, 1, 0), (None, 2, 1), (1, 2, 0), (4, 1, 3)])
def test_the_engine_follows_affinity_and_the_thread_setting(threads, cpus, workers):
    if cpus > len(os.sched_getaffinity(0)):
        pytest.skip("needs two CPUs")
    assert in_child(threads_started, threads, cpus) == workers


@nd.dispatch
def endless(v):
    """Many minutes of work in one kernel."""
    return np.sin(np.broadcast_to(v, (10**6, len(v))) * 2).max()


def interrupted(threads):
    """The timer's thread can run only if the engine has let go of the GIL."""
    nd.set_policy("fused", threads=threads)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        endless(X)
    return ops_on("numpy"), energy_and_calls()


@pytest.mark.parametrize("threads", [1, 3])
def test_an_interrupt_ends_a_kernel_and_is_no_fallback(threads):
    assert in_child(interrupted, threads) == (set(), (energy.__wrapped__(2), 5))


def kilobytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def peak_rise(fuse):
    @nd.dispatch("fused", fuse=fuse)
    def total(a, b, c, d):
        return (a * b + c * d).sum()

    operands = [np.full(20_000_000, value) for value in (1.0, 2.0, 3.0, 4.0)]
    before = kilobytes("VmRSS")
    assert total(*operands) == 14 * 20_000_000
    return (kilobytes("VmHWM") - before) * 1024


@on_linux
def test_a_fused_reduction_makes_no_temporaries():
    assert in_child(peak_rise, True) < 60e6 < in_child(peak_rise, False)


@pytest.mark.parametrize("header", ["fused", "gpu --simulate", "fused --verify", "numpy"])
@pytest.mark.parametrize(
    "use",
    [
        "y = x * 2 + 1",
        "for row in x.reshape(3, -1): row += 1\ndel row",
        "def f(v=x): return np.sort(v * 2)\nf();\ndel f",
        "def make(v): return lambda: v * 2\nmake(x)();",
        "class A:\n    def f(self): return self.v * 2\na = A(); a.v = x; a.f(); del a",
        "[x * k for k in (1, 2)];",
        "try:\n    x * 2 + x[:3]\nexcept ValueError:\n    pass",
        "try:\n    x * 2 + missing\nexcept NameError:\n    pass",
        "np.clip(x, x[0, ...], x).astype(x.dtype).sum(axis=0);",
        "nd.dispatch(lambda v: v * 2)(x);",
    ],
)
def test_nothing_keeps_an_array_alive(arrays, header, use):
    watch = weakref.ref(arrays.names["x"])
    gc.disable()
    try:
        arrays.run(f"%%dispatch {header}\n{use}")
        del arrays.names["x"]
        assert watch() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("backend", VARIANTS)
def test_repeated_calls_leak_nothing(backend):
    @nd.dispatch
    def work(v, n):
        v[:n] += np.where(v[:n] > 0, -v[:n], 1).clip(0, 1)
        try:
            return v * 2 + v[:2]
        except ValueError:
            return [np.sort(v)[k] * v.sum(axis=0) for k in range(2)]

    def traced_after(turns):
        for _ in range(turns):
            work(np.ones(100), 50)
        nd.stats()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        with scopes.scoped({"policy": "fused", "min_size": 0, **VARIANTS[backend]}):
            # A leak shows in every stretch. A table that happens to grow shows in one.
            assert min(np.diff([traced_after(400) for _ in range(3)])) < 400 * 16
    finally:
        tracemalloc.stop()
    assert calls(op="where", backend=backend) == 3 * 400
