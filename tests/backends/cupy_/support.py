"""Moving arrays to and from a device, building kernels from NumPy's own results, and comparing."""

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nbdispatch.backends.cupy.device import CupyDevice
from nbdispatch.backends.device import AsView
from nbdispatch.backends.interpret import evaluate
from nbdispatch.backends.simulated import SimulatedDevice
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Kind
from nbdispatch.ops.registry import adopt, by_callee, registry
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Value
from tests.backends.stand_in import kernels

BYTE = np.dtype(np.uint8)
FOLDS = {
    "sum": np.add,
    "mean": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}


def value_of(array):
    return Value.of(np.asarray(array))


def op_of(function):
    return by_callee.get(function) or adopt(function)


def _owner(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def send(device, things, buffers=None):
    """Device arrays for the arrays in `things`. Views of one array stay views of one buffer."""
    buffers = {} if buffers is None else buffers
    if isinstance(things, dict):
        return {name: send(device, thing, buffers) for name, thing in things.items()}
    if isinstance(things, list | tuple):
        return type(things)(send(device, thing, buffers) for thing in things)
    if not isinstance(things, np.ndarray):
        return things
    owner = _owner(things)
    if id(owner) not in buffers:
        buffers[id(owner)] = device.allocate(owner.nbytes)
        device.upload(buffers[id(owner)], owner.ravel("K").view(BYTE))
    return device.view(buffers[id(owner)] + (things.ctypes.data - owner.ctypes.data), value_of(things))


class InterpretingDevice(SimulatedDevice):
    """It computes with NumPy, and so takes the kernels that the fused engine refuses, as a GPU does."""

    def compute(self, kernel):
        count = len(kernel.inputs)
        return lambda *operands: evaluate(kernel, operands[:count], *operands[count:])


def fetch(device, thing):
    """Host copies of the device arrays in `thing`, with their strides."""
    if isinstance(thing, AsView):
        return fetch(device, thing.array)
    if isinstance(thing, list | tuple):
        return getattr(thing, "_make", type(thing))(fetch(device, item) for item in thing)
    assert not isinstance(thing, np.ndarray), "a device returned a host array"
    if isinstance(thing, np.generic) or not hasattr(thing, "strides"):
        return thing
    outline = np.lib.stride_tricks.as_strided(np.empty(1, thing.dtype), thing.shape, thing.strides)
    start, end = (bound - outline.ctypes.data for bound in byte_bounds(outline))
    host = np.empty(end - start, BYTE)
    device.download(thing.data + start, host)
    return np.ndarray(thing.shape, thing.dtype, host, -start, thing.strides)


class Trace:
    """Builds a kernel while NumPy computes what it should give."""

    def __init__(self, *inputs):
        self.inputs, self.values, self.steps = inputs, list(inputs), []

    def _add(self, op, ufunc, numbers, dtypes, result, *attrs):
        loop = Loop(ufunc, tuple(dtypes), result.dtype)
        if op.kind is Kind.REDUCTION:
            assert numbers == (len(self.values) - 1,)
            self.steps.append(lambda builder: builder.reduce(op, loop, *attrs))
        else:
            self.steps.append(lambda builder: builder.apply(op, loop, numbers))
        self.values.append(result)
        return len(self.values) - 1

    def ufunc(self, ufunc, *numbers):
        args = [self.values[number] for number in numbers]
        dtypes = ufunc.resolve_dtypes((*(arg.dtype for arg in args), None))[:-1]
        op = registry["clip"] if ufunc.__name__ == "clip" else op_of(ufunc)
        with np.errstate(all="ignore"):
            return self._add(op, ufunc, numbers, dtypes, ufunc(*args))

    def astype(self, number, dtype):
        with np.errstate(all="ignore"):
            result = self.values[number].astype(dtype)
        return self._add(registry["astype"], None, (number,), [result.dtype], result)

    def where(self, *numbers):
        result = np.where(*(self.values[number] for number in numbers))
        return self._add(
            registry["where"], None, numbers, [np.dtype(bool), result.dtype, result.dtype], result
        )

    def reduce(self, name, number, axis=None, keepdims=False):
        array = self.values[number]
        axes = tuple(range(array.ndim)) if axis is None else axis
        with np.errstate(all="ignore"):
            result = getattr(np, name)(array, axis=axes, keepdims=keepdims)
        return self._add(registry[name], FOLDS[name], (number,), [result.dtype], result, axis, keepdims)

    @property
    def expected(self):
        return self.values[-1]

    def kernel(self, target=None):
        builder = KernelBuilder(map(value_of, self.inputs))
        for step in self.steps:
            step(builder)
        return builder.finish(None if target is None else value_of(target))

    def run(self, device):
        with np.errstate(all="ignore"):
            return fetch(device, device.prepare(self.kernel())(*send(device, self.inputs)))


def traced(ufunc, *inputs):
    trace = Trace(*inputs)
    trace.ufunc(ufunc, *range(len(inputs)))
    return trace


def on_stand_in(device):
    return device.name == "cupy" and "stand-in" in device.describe()


def precompile(device, traces):
    """Have the stand-in build many kernels at once."""
    if on_stand_in(device):
        kernels.precompile(CupyDevice().prepare(trace.kernel()).source for trace in traces)


def assert_same(got, expected, *, exact=True, ulps=16, scale=0.0, note=""):
    """The same types and layout, and the same values: bit for bit but for NaNs, or else to rounding."""
    assert type(got) is type(expected), note
    if isinstance(expected, list | tuple):
        for one, other in zip(got, expected, strict=True):
            assert_same(one, other, exact=exact, ulps=ulps, scale=scale, note=note)
        return
    got, expected = np.asarray(got), np.asarray(expected)
    assert value_of(got) == value_of(expected), note
    if expected.dtype.kind not in "fc" or exact:
        np.testing.assert_array_equal(got, expected, err_msg=note)
    else:
        limits = np.finfo(expected.dtype)
        tolerance = ulps * float(limits.eps)
        with np.errstate(all="ignore"):
            atol = max(tolerance * scale, float(limits.tiny))
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=atol, err_msg=note)
    if expected.dtype.kind == "f" and exact:
        known = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(got[known]), np.signbit(expected[known]), err_msg=note)
