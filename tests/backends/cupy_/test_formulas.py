"""Each generated expression against NumPy's ufunc."""

import numpy as np
import pytest

from nbdispatch.ops.tables import words
from nbdispatch.reasons import Refusal
from tests.backends.cupy_ import samples
from tests.backends.cupy_.support import Trace, assert_same, precompile, send, traced

EXACT = words("""
    add subtract multiply divide square reciprocal negative positive conjugate absolute fabs sqrt floor_divide
    remainder fmod floor ceil trunc rint sign copysign heaviside ldexp nextafter spacing
    deg2rad radians rad2deg degrees
""")
# NumPy's own choice between 0.0 and -0.0 varies with the processor.
EITHER_ZERO = ("maximum", "minimum", "fmax", "fmin", "clip")
_ready = set()


@pytest.fixture
def ready(device, request):
    if request.node.callspec.params["device"] not in _ready:
        precompile(device, samples.all_traces())
        _ready.add(request.node.callspec.params["device"])
    return device


@pytest.mark.parametrize("name", samples.FORMULAS)
def test_ufunc_in_every_dtype(ready, name):
    assert samples.ufunc_traces(name)
    for trace in samples.ufunc_traces(name):
        got, expected, dtype = trace.run(ready), trace.expected, trace.inputs[0].dtype
        if name in EITHER_ZERO and dtype.kind == "f":
            got, expected = got + dtype.type(0), expected + dtype.type(0)
        exact = ready.name == "simulated" or (dtype.kind != "c" and name in (*EXACT, *EITHER_ZERO))
        if not exact and dtype == np.float32:
            # CUDA's float32 library reads a subnormal as zero.
            normal = np.all([(abs(x) > 1e-38) | (x == 0) | np.isnan(x) for x in trace.inputs], axis=0)
            got, expected = got[normal], expected[normal]
        assert_same(got, expected, exact=exact, ulps=2 if dtype == np.float16 else 64, note=str(dtype))


def test_every_cast(ready):
    for trace in samples.cast_traces():
        assert_same(
            trace.run(ready), trace.expected, note=f"{trace.inputs[0].dtype} to {trace.expected.dtype}"
        )


def test_a_product_is_rounded_before_it_is_added(device):
    thirds = np.arange(1, 4001) / 3
    trace = Trace(thirds, thirds * thirds)
    trace.ufunc(np.subtract, trace.ufunc(np.multiply, 0, 0), 1)
    assert not trace.run(device).any()


def test_the_logarithm_of_a_float32_subnormal_is_finite(device):
    trace = traced(np.log, np.float32([1e-40, 1e-44]))
    assert_same(trace.run(device), trace.expected, exact=False)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1.0, 256.0])
def test_a_cast_out_of_range_is_refused_before_the_store(device, value):
    trace, target = Trace(np.array([1.5, value, 255.9])), np.full(3, 9, np.uint8)
    trace.ufunc(np.positive, 0)
    source, stored = send(device, (*trace.inputs, target))
    with pytest.raises(Refusal, match="does not fit"):
        device.prepare(trace.kernel(target))(source, stored)
    device.download(stored.data, target)
    assert list(target) == [9, 9, 9]


@pytest.mark.parametrize("exponent", [np.int64(2), np.array([2, 2, 2])], ids=["scalar", "array"])
def test_a_negative_integer_exponent_is_refused(device, exponent):
    trace = traced(np.power, np.arange(3), exponent)
    launch = device.prepare(trace.kernel())
    with pytest.raises(Refusal, match="negative power"):
        launch(*send(device, (np.arange(3), -exponent)))
    assert_same(trace.run(device), trace.expected)


def test_a_complex_overflow_is_refused(device):
    with pytest.raises(Refusal, match="not finite"):
        traced(np.sin, np.array([1j, 1000j])).run(device)


@pytest.mark.parametrize(
    ("ufunc", "dtype", "reason"),
    [
        (np.negative, np.longdouble, "no such dtype"),
        (np.negative, "m8[s]", "no such dtype"),
        (np.reciprocal, np.int32, "no GPU kernel for int32"),
        (np.spacing, np.float16, "no GPU kernel for float16"),
        (np.arcsin, np.complex128, "no GPU kernel for complex128"),
        (samples.ufunc_named("special.dawsn"), np.float64, "has no GPU kernel"),
    ],
)
def test_refused_kernels(device, ufunc, dtype, reason):
    with pytest.raises(Refusal, match=reason):
        device.prepare(traced(ufunc, np.ones(3, dtype)).kernel())


def test_an_errstate_that_raises_is_refused(device):
    trace = traced(np.sqrt, np.ones(3))
    launch, inputs = device.prepare(trace.kernel()), send(device, trace.inputs)
    with np.errstate(invalid="raise"), pytest.raises(Refusal, match="errstate"):
        launch(*inputs)
