"""Memory, copies, timers, the probe, and what happens when the GPU fails."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

from nbdispatch import reasons
from nbdispatch.backends.cupy import cards
from nbdispatch.backends.cupy.device import CupyDevice
from nbdispatch.backends.device import DeviceLost
from nbdispatch.backends.simulated import SimulatedDevice
from nbdispatch.reasons import Refusal
from tests.backends.cupy_.support import Trace, assert_same, fetch, send, traced, value_of
from tests.backends.stand_in import installed

numbers = np.arange(24.0).reshape(4, 6)


def test_views_of_views_and_copies(device):
    host = numbers.copy()
    last_first = send(device, host[::-1, ::-1])
    host[:] = 0
    assert not isinstance(last_first, np.ndarray)
    assert_same(fetch(device, last_first), numbers[::-1, ::-1])
    assert_same(fetch(device, device.view(last_first.data + -8 * 17, value_of(numbers[1]))), numbers[1])


def test_a_copy_cannot_pass_the_end_of_its_buffer(device):
    with pytest.raises(ValueError, match="larger"):
        device.upload(device.allocate(4), np.zeros(513, np.uint8))


def test_memory_is_counted(device):
    free, total = device.memory()
    buffer = device.allocate(2**22)
    assert device.memory()[0] <= free - 2**22 < total and buffer.ptr
    with pytest.raises(MemoryError):
        device.allocate(2 * total)


def test_a_timer_waits_only_when_it_is_read(machine):
    seconds = CupyDevice().start_timer()()
    assert machine.counts["sync"] == 0
    assert 0 <= seconds() < 1
    assert machine.counts["sync"] == 1


def test_cupy_is_not_imported_until_it_is_needed():
    code = """if True:
        import sys
        from nbdispatch.backends.cupy.device import CupyDevice
        from nbdispatch.backends.simulated import SimulatedDevice
        CupyDevice(1), SimulatedDevice().allocate(8)
        assert "cupy" not in sys.modules
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_probe_runs_once_on_the_chosen_device():
    with installed(devices=2) as machine:
        device = CupyDevice(1)
        assert device.missing() is None
        launches = machine.counts["launch"]
        assert device.missing() is None and machine.counts["launch"] == launches > 0
        assert (machine.devices_used, machine.device) == ({1}, 0)


@pytest.mark.parametrize(
    ("settings", "index", "message"),
    [
        ({"driver": 0}, 0, "no NVIDIA GPU"),
        ({"driver": 12000}, 0, "driver is too old"),
        ({"devices": 0}, 0, "sees no GPU"),
        ({"devices": 2}, 2, "there is no gpu:2; this machine has gpu:0, gpu:1"),
        ({"capacity": 0}, 0, "no free memory"),
        ({"dead": True}, 0, "could not run a kernel"),
        ({"faults": {("launch", 1): "import"}}, 0, "cupy-cuda13x[ctk]"),
    ],
)
def test_the_probe_names_the_cause(settings, index, message):
    with installed(**settings):
        assert message in CupyDevice(index).missing()


@pytest.mark.parametrize(
    ("names", "message"),
    [(("T4",), 'CuPy is not installed; run pip install "cupy'), ((), "this machine has no NVIDIA GPU")],
)
def test_without_cupy(monkeypatch, names, message):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(cards, "installed", lambda: names)
    assert CupyDevice().missing().startswith(message)


def test_the_real_cupy_without_a_driver():
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    if cupy.cuda.runtime.driverGetVersion():
        pytest.skip("this machine has an NVIDIA driver")
    assert "no NVIDIA GPU" in CupyDevice().missing()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_gpu_alone(machine):
    device = CupyDevice()
    assert device.missing() is None

    def child():
        assert "fork" in device.missing()
        with pytest.raises(DeviceLost):
            device.allocate(8)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(20)
    assert process.exitcode == 0 and device.missing() is None


def test_a_late_failure_loses_the_device_for_good(machine):
    device, trace = CupyDevice(), traced(np.negative, numbers)
    assert device.missing() is None
    machine.fail("launch", 1, "lost")
    device.prepare(trace.kernel())(*send(device, trace.inputs))
    with pytest.raises(DeviceLost):
        device.synchronize()
    with pytest.raises(DeviceLost):
        device.allocate(8)
    assert "restart the kernel" in device.missing()


@pytest.mark.parametrize(("fault", "error"), [("memory", MemoryError), ("import", ImportError)])
@pytest.mark.parametrize(("event", "count"), [("allocation", 2), ("launch", 3), ("copy", 1)])
def test_a_passing_fault_writes_nothing(machine, event, count, fault, error):
    device, field = CupyDevice(), numbers.copy()
    target = field.view(np.int64)
    trace = Trace(field[::-1])
    trace.astype(0, np.int64)
    launch, operands = device.prepare(trace.kernel(target)), send(device, (field[::-1], target))
    for nth in range(1, count + 1):
        machine.fail(event, nth, fault)
        with pytest.raises(error):
            launch(*operands)
        assert_same(fetch(device, operands[1]), target)
    assert_same(fetch(device, launch(*operands)), numbers[::-1].astype(np.int64))


def test_simulated_memory_is_opaque_and_given_back():
    device = SimulatedDevice(capacity=200)
    view = device.view(device.allocate(192), value_of(numbers))
    with pytest.raises(TypeError):
        np.asarray(view)
    with pytest.raises(MemoryError):
        device.prepare(traced(np.negative, numbers).kernel())(view)
    del view
    assert device.memory() == (200, 200)
    assert device.start_timer()()() == 0.0


def test_the_simulated_device_computes_through_what_it_is_given():
    def compute(kernel):
        if kernel.root.ufunc is np.exp:
            raise Refusal(reasons.RULE("not this one"))
        return np.positive

    device = SimulatedDevice()
    device.compute = compute
    assert_same(traced(np.negative, numbers).run(device), numbers)
    with pytest.raises(Refusal, match="not this one"):
        device.prepare(traced(np.exp, numbers).kernel())
