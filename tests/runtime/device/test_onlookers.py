"""On a device, code that can run at any moment finds current data, and what it writes is kept."""

import gc
import signal

import pytest

from nbdispatch import reasons
from nbdispatch.backends.simulated import SimulatedDevice
from tests.notebooks import calls, rows
from tests.oracle import SIMULATED, assert_same

OPENING = """
import signal, threading, time, warnings, weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
a, seen, flags = np.arange(1.0, 61.0), [], []
def look(*args):
    seen.append((a[:3].tolist(), b[:3].tolist()))
    a[-1] = -1
    flags.append("done")
def wait_for(flag):
    while flag not in flags:
        time.sleep(0.001)
def look_when_told():
    wait_for("go")
    look()
"""
WORK = """
a[:30] *= 2
b = a * 2 + 1
"""
HANDSHAKE = 'flags.append("go"); wait_for("done")\n'
ONLOOKERS = {
    "a thread": (
        "worker = threading.Thread(target=look_when_told); worker.start()",
        HANDSHAKE + "a[:30] += 1; worker.join()",
        reasons.THREAD_LOOKS_ON,
    ),
    "a timer": (
        "worker = threading.Timer(0.2, look_when_told); worker.start()",
        HANDSHAKE + "worker.join()",
        reasons.THREAD_LOOKS_ON,
    ),
    "a pool": (
        "pool = ThreadPoolExecutor(1); pool.submit(int).result(); time.sleep(0.05)\n"
        "pool.submit(look_when_told)",
        HANDSHAKE + "pool.shutdown()",
        reasons.THREAD_LOOKS_ON,
    ),
    "a pool of multiprocessing": (
        "pool = ThreadPool(1); pool.apply(int); pool.apply_async(look_when_told)",
        HANDSHAKE + "pool.close(); pool.join()",
        reasons.THREAD_LOOKS_ON,
    ),
    "a signal handler": (
        "old = signal.signal(signal.SIGALRM, lambda *args: flags == ['go'] and look())\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)",
        HANDSHAKE + "signal.setitimer(signal.ITIMER_REAL, 0); signal.signal(signal.SIGALRM, old); del old",
        reasons.HANDLER_LOOKS_ON,
    ),
    "a warning handler": ("warnings.showwarning = look", "np.float64(1) / 0", reasons.HANDLER_LOOKS_ON),
    "__del__": (
        "class Saver:\n    __del__ = look\nsaver = Saver()",
        "del saver\ndel Saver",
        reasons.FINALIZER_LOOKS_ON,
    ),
    "weakref.finalize": (
        "token = set(); weakref.finalize(token, look)",
        "del token",
        reasons.FINALIZER_LOOKS_ON,
    ),
}
if not hasattr(signal, "setitimer"):
    del ONLOOKERS["a signal handler"]


@pytest.fixture(autouse=True)
def no_class_is_left():
    yield
    gc.collect()


@pytest.mark.parametrize("name", ONLOOKERS)
def test_it_sees_current_data_and_keeps_what_it_wrote(name):
    before, after, reason = ONLOOKERS[name]
    plain = assert_same(f"{OPENING}{before}\n{WORK}{after}\nassert seen and a[-1] == -1", **SIMULATED)
    assert plain["the error"] is None
    assert calls(op="add", backend="simulated") and calls(op="multiply", backend="fused", reason=reason)
    assert any(reason.text in row["reason"] for row in rows(op="to_host"))


@pytest.mark.parametrize(
    "before",
    [
        "pool = ThreadPoolExecutor(1); pool.submit(len, a).result(); time.sleep(0.05)",
        "worker = threading.Thread(target=len, args=(a,)); worker.start(); worker.join()",
        "token = set(); weakref.finalize(token, int)",
        "class Saver:\n    __del__ = look\ndel Saver",
    ],
)
def test_data_stays_on_the_device_where_nothing_can_look(before):
    assert_same(f"{OPENING}{before}\nfor _ in range(5):\n    a *= 2", **SIMULATED)
    assert calls(op="multiply", backend="simulated") == 5 and calls(op="to_host") == 1


def test_a_generator_that_is_collected_during_an_op_loses_nothing(monkeypatch):
    """Its closing is a barrier, and the collector can run wherever Python does."""
    start = SimulatedDevice.start_timer
    monkeypatch.setattr(SimulatedDevice, "start_timer", lambda device: (gc.collect(), start(device))[1])
    source = (
        "def turns():\n    yield 1\n    yield 2\n"
        "def abandon():\n    cycle = [turns()]\n    cycle.append(cycle)\n    next(cycle[0])\n"
        "x = np.arange(9.0)\nabandon()\nx += 1\nabandon()\ny = x * 2\nz = y.tolist()"
    )
    gc.disable()
    try:
        assert_same(source, **SIMULATED)
    finally:
        gc.enable()
    assert calls(op="add", backend="simulated") == calls(op="multiply", backend="simulated") == 1
