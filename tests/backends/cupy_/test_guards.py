"""Wherever CuPy's answer is not NumPy's, the backend computes its own or refuses."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from nbdispatch import reasons
from nbdispatch.backends import base
from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.cupy import calls, plans
from nbdispatch.backends.cupy.allowed import ROWS
from nbdispatch.backends.cupy.device import CupyDevice
from nbdispatch.backends.device import DeviceLost
from nbdispatch.backends.simulated import SimulatedDevice
from nbdispatch.ops.op import Kind
from nbdispatch.ops.registry import registry
from nbdispatch.program.ir import Value
from nbdispatch.reasons import Refusal
from tests.backends.cupy_.calls import each, the
from tests.backends.cupy_.support import assert_same, fetch, on_stand_in

nan, inf, array = np.nan, np.inf, np.array
v, m = np.arange(1.0, 8.0), np.arange(35.0).reshape(5, 7)
gaps, singular = array([1, nan, 3, nan, 0]), np.ones((4, 4))
ties = np.random.default_rng(2).integers(0, 3, 200)

# Without its guard, each of these gets an answer from CuPy that NumPy would not give.
GUARDED = [
    (the.getitem(v, array([0, 7])), "out of range"),
    (the.getitem(m, (..., array([-8]))), "out of range"),
    (the.setitem(v, array([0, 7]), 5), "out of range"),
    (the.take(m, array([5]), 0), "out of range"),
    (the.take_along_axis(m, np.full((5, 1), 7), 1), "out of range"),
    (the.add.at(v, array([9]), 1.0), "out of range"),
    (the.setitem(v, array([1, -6]), array([10.0, 20.0])), "repeats"),
    (the.setitem(m, (array([1, 2, 1]), array([3, 3, 3])), v[:3]), "repeats"),
    (the.setitem(v, array([1, 2, 3]), v[:3]), "share memory"),
    *[(call, "NaN") for call in each("argmax argmin", array([1, nan, nan, 0]))],
    *[(call, "NaN") for call in (the.quantile(gaps, 0.1), the.percentile(gaps, 10))],
    *[(call, "too few values") for call in each("nanargmax nanargmin", gaps[1::2])],
    (the.nanmedian(array([nan, inf, inf, 1])), "infinity"),
    (the.argsort(ties), "keys tie"),
    (the.pad(v, 1, constant_values=-0.0), "padding"),
]

REFUSED = [
    (the.setitem(np.zeros(3, np.uint32), array([0]), array([-1.0])), "floats are stored in integers"),
    (the.getitem(v, 1.7), "kind of index"),
    (the.getitem(m, (5, array([0]))), "out of range"),
    (the.getitem(v, (0, 0)), "NumPy rejects"),
    (the.getitem(v, array([0.0])), "raises an error"),
    (the.getitem(m, v[:4] > 0), "raises an error"),
    (the.getitem(m, (m[:, 0] > 0, array([0]))), "mask is mixed"),
    (the.getitem(v, v > 9), "empty"),
    (the.getitem(v, slice(2)), "view"),
    (the.setitem(v, v > 3, m[0, :3]), "do not match the mask"),
    (the.setitem(v, v > 3, m[:1, :4]), "raises an error"),
    (the.setitem(ties, slice(2), array([1.0, nan])), "does not fit"),
    (the.setitem(ties.astype(np.uint8), ties > 1, 300), "raises an error"),
    (the.setitem(np.broadcast_to(v, m.shape), array([0]), 1), "share memory"),
    (the.compress(np.ones(9, bool), v), "differs in length"),
    (the.power(ties, ties - 1), "negative power"),
    (the.reciprocal(ties), "no GPU kernel"),
    (the.astype(-v, np.uint32), "does not fit"),
    (the.astype(v + 1j, float), "warns"),
    (the.astype(v, str), "no such dtype"),
    (the.astype(v, float, copy=False), "view"),
    (the.round(ties, -1), "round"),
    (the.add(v, v, dtype=int), "raises an error"),
    (the.add(v, v, where=v > 1), "where argument"),
    (the.add(v, m[:, 0]), "raises an error"),
    (the.add(ties.astype(np.int8), 300), "raises an error"),
    (the.add(v, "text"), "not a plain numeric"),
    (the.add(v, range(7)), "neither an array, a number nor a short list"),
    (the.sign(v > 1), "raises an error"),
    (the.sum(v, initial=1), "initial argument"),
    (the.sum(m, 2), "raises an error"),
    (the.sum(v, colour=1), "these arguments"),
    (the.mean(v, dtype=int), "integer type"),
    (the.argmax(m, 0, ties[:7]), "out argument"),
    (the.cov(v, fweights=ties[:7]), "fweights argument"),
    (the.cov(v), "no axes"),
    (the.nanmax(gaps[1::2]), "too few values"),
    (the.nanstd(gaps[:2], ddof=1), "too few values"),
    (the.var(v[:1], ddof=1), "warns"),
    (the.var(v, dtype=np.float32), "dtype argument"),
    *[(call, "float16") for call in each("sum var nanmean cumsum", v.astype(np.float16))],
    (the.quantile(v, 0.5, method="hazen"), "method argument"),
    (the.average(v, weights=v - 4), "raises an error"),
    (the.bincount(ties - 1), "raises an error"),
    (the.histogram(gaps), "NaN"),
    (the.histogram(v, "auto"), "chosen by a rule"),
    (the.unique(m, axis=0), "axis argument"),
    (the.unique(gaps), "NaN"),
    (the.searchsorted(v[::-1], v), "not sorted"),
    (the.isin(ties, ties.astype(np.uint64)), "signed and unsigned"),
    (the.nonzero(m), "lays this result out"),
    (the.pad(v, 1, "median"), "value of mode"),
    (the.pad(v, 9, "reflect"), "padding"),
    (the.einsum("ij->ji", m), "view"),
    (the.matmul(m, m), "raises an error"),
    (the.cross(v[:2], v[:2]), "length 3"),
    *[(call, "empty") for call in each("mean sort exp", v[:0])],
    *[(call, "raises an error for these values") for call in each("linalg.inv linalg.cholesky", singular)],
    (the.linalg.solve(singular, v[:4]), "raises an error for these values"),
    (the.linalg.eigvalsh(singular * nan), "NaN"),
    (the.linalg.svd(m), "not unique"),
    (the.linalg.norm(m, 2), "order of norm"),
]

tiny, thousandths = np.float32([3e-20, 1e-40]), np.arange(1000, dtype=np.float32) / 1000
# CuPy's function of the same name gets each of these wrong, so the backend does not use it.
REPLACED = [
    *each("floor_divide remainder", array([1.0, 1e18, 5, -1]), array([0.1, 7, inf, inf])),
    the.fmod(array([2**53 + 1]), 2),
    the.multiply(tiny, tiny),
    the.add(m.T, 1),
    the.clip(v, nan, 5),
    the.round(thousandths, 2),
]


def ids(case):
    return getattr(case, "name", "")


@pytest.mark.parametrize(("call", "reason"), GUARDED + REFUSED, ids=ids)
def test_refused_with_nothing_written(device, call, reason):
    args, kwargs = call.sent(device)
    with pytest.raises(Refusal, match=reason):
        device.call(call.op, args, kwargs)
    if isinstance(call.args[0], np.ndarray) and call.args[0].size:
        assert_same(fetch(device, args[0]), call.args[0])


@pytest.mark.parametrize("call", [call for call, _ in GUARDED], ids=ids)
def test_each_guard_is_needed(machine, monkeypatch, call):
    monkeypatch.setattr(plans, "_plans", {})
    monkeypatch.setitem(ROWS, call.name, replace(ROWS[call.name], checks=()))
    device, answers = CupyDevice(), []
    for machine.backwards in False, True:
        args, kwargs = call.sent(device)
        answers.append((fetch(device, device.call(call.op, args, kwargs)), fetch(device, args[0])))
    if call.name == "argsort" and (ties.argsort() == ties.argsort(kind="stable")).all():
        pytest.skip("this NumPy's default sort is stable here")
    # CuPy has answered. NumPy either raises or gives another answer.
    with pytest.raises((IndexError, ValueError, AssertionError)):
        result, expected_args = call.on_numpy()
        assert_same(answers, [(result, expected_args[0])] * 2)


@pytest.mark.parametrize("call", REPLACED, ids=ids)
def test_replaced_functions_are_exact(device, call):
    call.assert_agrees(device, exact=True)


@pytest.mark.parametrize("call", REPLACED, ids=ids)
@pytest.mark.parametrize("device", ["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_each_replacement_is_needed(device, call):
    if call.name == "multiply" and on_stand_in(device):
        pytest.skip("only a GPU flushes tiny numbers to zero")
    got = calls.routine(call.name)(*call.sent(device)[0])
    with pytest.raises(AssertionError):
        assert_same(fetch(device, got), call.on_numpy()[0])


@pytest.mark.parametrize(
    "call",
    [
        the.logaddexp2(array([0.0]), -70),
        the.logical_and(array([-1]), array([1], np.uint64)),
        the.divide(array([1 + 1j]), 0),
        the.nansum(array([1, complex(nan, 5)])),
        the.left_shift(ties, array([64, -1, 2**32, 3] * 50)),
        the.floor_divide(array([-(2**63), 5]), array([-1, 0])),
        the.float_power(np.complex64([1.1 + 0.3j]), 7),
        the.select([v > 3], [v.astype(np.int8)], 0.5),
        the.linalg.solve(
            (1 / (m[:, :5] % 7 + m[:, :1] / 7 + 1)).astype(np.float32), v[:5].astype(np.float32)
        ),
    ],
    ids=ids,
)
def test_other_known_differences(device, call):
    call.assert_agrees(device)


def test_ops_with_no_safe_form_are_not_taken(device):
    unsafe = """
        arange linspace convolve correlate polyval partition argpartition unique_values put ravel_multi_index
        delete linalg.eig linalg.eigh linalg.eigvals linalg.qr
    """
    random = [op for op in registry.values() if op.kind is Kind.RANDOM]
    ops = [*(registry[name] for name in unsafe.split()), the.add.reduceat().op, *random]
    assert random and all(device.parameters(op, ()) is None for op in ops)


def test_an_op_off_the_list_is_refused_before_it_is_launched(device):
    call = base.Call(registry["convolve"], AsWritten.of(np.convolve, v, v), ((v, v), {}), reasons.NO_ARRAY)
    with pytest.raises(Refusal, match="allow-list"):
        device.prepare(call)


def test_one_element_comes_back_as_a_scalar(device):
    args, _ = the.getitem(v, 0).sent(device)
    element = device.call(registry["getitem"], args, {})
    device.call(registry["fill"], (args[0], 9), {})
    assert type(element) is np.float64 and element == 1


def test_equal_dtypes_keep_their_own_scalar_types(device):
    for dtype in "lq":
        the.max(np.arange(5, dtype=dtype)).assert_agrees(device)


def test_host_arrays_are_never_computed_on(device):
    with pytest.raises(Refusal):
        device.call(registry["sum"], (v,), {})


def test_an_errstate_that_raises_is_refused(device):
    with np.errstate(over="raise"), pytest.raises(Refusal, match="errstate"):
        device.call(registry["cumsum"], *the.cumsum(v).sent(device))


def test_reduced_precision_products_are_refused(device, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    with pytest.raises(Refusal, match="CUPY_TF32"):
        device.call(registry["matmul"], *the.matmul(m, v).sent(device))


@pytest.mark.parametrize("call", [the.cumprod(v * 1e300), the.setitem(v.astype("f"), ..., v * 1e38)], ids=ids)
def test_the_simulated_device_leaves_warnings_to_numpy(call):
    device = SimulatedDevice()
    args, kwargs = call.sent(device)
    with pytest.raises(Refusal, match="floating-point error"):
        device.call(call.op, args, kwargs)
    assert_same(fetch(device, args[0]), call.args[0])
    call.assert_agrees(device)


@pytest.mark.parametrize("fault", ["memory", "import", "lost"])
@pytest.mark.parametrize("event", ["allocation", "launch", "copy"])
@pytest.mark.parametrize("call", [the.setitem(v, [4, 1], [0.5, 2]), the.linalg.solve(np.eye(7), v)], ids=ids)
def test_a_fault_at_any_point_gives_an_error_and_no_write(machine, call, event, fault):
    device = CupyDevice()
    if event != "copy" and fault != "lost" and device._context.version < (14, 1):
        pytest.skip("this CuPy ignores errors in launching a reduction and in Thrust's allocations")
    args, kwargs = call.sent(device)
    before = machine.counts[event]
    device.call(call.op, args, kwargs)
    count = machine.counts[event] - before
    assert count
    for nth in range(1, count + 1):
        machine.dead, device = False, CupyDevice()
        args, kwargs = call.sent(device)
        machine.fail(event, nth, fault)
        with pytest.raises({"memory": MemoryError, "import": ImportError, "lost": DeviceLost}[fault]):
            device.call(call.op, args, kwargs)
            device.synchronize()
        if fault != "lost":
            assert_same(fetch(device, args[0]), call.args[0])


@pytest.mark.parametrize(
    "call",
    [
        the.percentile(v[:, None], [25, 50, 75], axis=0),
        the.quantile(m[None], [0.2, 0.9], axis=(1, 2)),
        the.quantile(v, 0.3, axis=0),
        the.fft.rfft(np.arange(9.0)[1:]),
        the.fft.rfft2(np.arange(25.0)[1:].reshape(4, 6)),
        the.bincount(ties, minlength=2**18 + 1),
        *each("cumulative_sum cumulative_prod", m / 9, axis=-1, include_initial=True),
    ],
    ids=ids,
)
def test_faults_of_older_cupys_are_avoided(device, call):
    if not call.exists:
        pytest.skip("this NumPy lacks the function")
    call.assert_agrees(device)


def test_cupy_14_0_gets_no_view_that_outruns_its_indices(machine):
    device = CupyDevice()
    device._context.version = (14, 0)
    column = device.view(device.allocate(2**31 + 8), Value(v.dtype, (3,), (2**30,)))
    device.call(registry["fill"], (column, 2.0), {})
    device._context.cupy = SimpleNamespace(
        **vars(device._context.cupy) | {"cumsum": lambda a, axis: a + a.strides[0]}
    )
    assert list(fetch(device, device.call(the.add.accumulate().op, (column,), {}))) == [10, 10, 10]
    with pytest.raises(Refusal, match="spans 2 GiB"):
        device.call(registry["setitem"], (column, [0, 2], 1.0), {})
