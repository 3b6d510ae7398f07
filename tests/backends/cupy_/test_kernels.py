"""Whole kernels: layouts, stores, overlap and reductions."""

import numpy as np
import pytest

from nbdispatch import costs
from nbdispatch.backends.cupy import geometry
from nbdispatch.backends.cupy.device import CupyDevice
from nbdispatch.backends.interpret import evaluate
from nbdispatch.reasons import Refusal
from tests.backends.cupy_.support import FOLDS, Trace, assert_same, fetch, precompile, send, traced

rng = np.random.default_rng(0)
cube, plate = rng.normal(size=(6, 35, 20)), rng.normal(size=(40, 50))

LAYOUTS = {
    "contiguous": (plate, plate + 1),
    "fortran": (plate.T, (plate + 1).T),
    "mixed": (plate[:, :40], plate[:, :40].T),
    "reversed": (plate[::-1, ::-2], plate[:, ::2]),
    "outer": (plate[:, :1], plate[0]),
    "permuted": (cube.transpose(1, 2, 0), cube[:, 0, 0]),
    "one element": (plate[:1, :1], plate[1, :1]),
    "parts": ((plate + 2j).real, (plate * 1j).imag.astype(np.float32)),
    "scalar": (plate, np.float64(2.5)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout):
    trace = Trace(*LAYOUTS[layout])
    trace.where(trace.ufunc(np.less, 0, 1), trace.ufunc(np.multiply, 0, 1), 0)
    assert_same(trace.run(device), trace.expected)


STORES = {
    "stencil": lambda u: (u[1:-1, 1:-1], u[2:, 1:-1], u[1:-1, :-2]),
    "shifted": lambda u: (u[1:], u[1:], u[:-1]),
    "in step": lambda u: (u, u, u),
    "reversed": lambda u: (u, u[::-1], u),
    "transposed": lambda u: (u[:, :40], u[:, :40].T, u[:, :40]),
    "own row": lambda u: (u, u, u[0]),
    "apart": lambda u: (u[:20], u[20:], u[20:]),
    "broadcast": lambda u: (u[:20], u[30], u[31]),
    "leading axis": lambda u: (u[0], u[1:2], u[2:3]),
    "narrower": lambda u: (u.view(np.float32)[:, :50], u, u),
}


@pytest.mark.parametrize("store", STORES)
def test_a_store_reads_everything_first(device, store):
    field, expected = plate.copy(), plate.copy()
    target, left, right = STORES[store](expected)
    target[...] = left + right
    target, *inputs = STORES[store](field)
    whole, *operands = send(device, (field, *inputs, target))
    assert device.prepare(traced(np.add, *inputs).kernel(target))(*operands) is operands[-1]
    assert_same(fetch(device, whole), expected)


@pytest.mark.parametrize(("store", "launches"), [("in step", 1), ("apart", 1), ("stencil", 2)])
def test_only_an_overlap_costs_a_second_launch(machine, store, launches):
    device = CupyDevice()
    target, *inputs = STORES[store](plate)
    operands = send(device, (*inputs, target))
    machine.counts.clear()
    device.prepare(traced(np.add, *inputs).kernel(target))(*operands)
    assert (machine.counts["launch"], machine.counts["sync"]) == (launches, 0)


def test_a_target_that_overlaps_itself_is_refused(device):
    with pytest.raises(Refusal, match="share memory"):
        device.prepare(traced(np.negative, plate).kernel(np.broadcast_to(plate[0], plate.shape)))


def test_new_sizes_and_scalars_reuse_the_source(machine):
    device = CupyDevice()
    for size in (7, 300, 1001):
        trace = Trace(rng.normal(size=(size, 2 * size))[:, :size], np.float64(size))
        trace.ufunc(np.multiply, 0, 1)
        assert_same(trace.run(device), trace.expected)
    assert len(machine.sources) == 1


def test_a_grid_too_small_for_the_array_loops(device, monkeypatch):
    monkeypatch.setattr(costs, "GPU_MOST_BLOCKS", 2)
    trace = traced(np.negative, plate)
    assert_same(trace.run(device), trace.expected)


def test_64_bit_indices(device, monkeypatch):
    monkeypatch.setattr(geometry, "_NARROW_LIMIT", 0)
    trace = traced(np.add, *LAYOUTS["reversed"])
    assert_same(trace.run(device), trace.expected)
    trace.reduce("max", 2, (0,))
    assert_same(trace.run(device), trace.expected)


def test_arrays_past_two_gigabytes_get_64_bit_indices():
    wide = np.broadcast_to(np.int8(1), (2**16, 2**16))
    trace = Trace(wide[:2, :2])
    trace.reduce("max", 0)
    assert "nd::u32 Index" in CupyDevice().prepare(trace.kernel()).source
    trace.inputs = (wide,)
    assert "nd::u64 Index" in CupyDevice().prepare(trace.kernel()).source


def reductions():
    tall, wide = rng.normal(size=(30_000, 3)), rng.normal(size=(3, 30_000))
    arrays = [(tall, None), (tall, (0,)), (tall[:900], (1,)), (wide, (1,)), (wide.T, (0,)), (plate[:1], (0,))]
    arrays += [(cube, axes) for axes in [(0,), (1,), (2,), (0, 2), (1, 2), ()]]
    arrays += [
        (cube.transpose(2, 0, 1)[::-1], (1,)),
        (plate[:1, :1], None),
        (tall.reshape(10_000, 3, 3).T, (2,)),
    ]
    for number, (array, axes) in enumerate(arrays):
        for name in ("mean", "max"):
            trace = Trace(array)
            trace.reduce(name, trace.ufunc(np.square, 0), axes, keepdims=number % 3 == 1)
            yield trace
    with_nan = np.where(plate > 2.5, np.nan, plate)
    for array in [
        plate > 0,
        (plate * 40).astype(np.int8),
        (plate > 1) * np.uint64(2**63),
        with_nan.astype("f"),
    ]:
        for name in FOLDS:
            trace = Trace(array)
            trace.reduce(name, 0, (1,))
            yield trace
    for name, array in [("sum", tall + 1j), ("mean", (tall + 1j).astype("F")), ("min", tall.astype("e"))]:
        trace = Trace(array)
        trace.reduce(name, 0)
        yield trace


def test_reductions(device):
    traces = list(reductions())
    precompile(device, traces)
    for number, trace in enumerate(traces):
        exact = device.name == "simulated" or trace.kernel().root.ufunc is not np.add
        assert_same(trace.run(device), trace.expected, exact=exact, ulps=256, scale=1, note=str(number))


def test_a_reduction_is_fused_with_its_producer(machine):
    device, trace = CupyDevice(), Trace(cube[:, None, 0], cube[None, :4, 1])
    trace.reduce("sum", trace.ufunc(np.square, trace.ufunc(np.subtract, 0, 1)), (0,))
    inputs = send(device, trace.inputs)
    machine.counts.clear()
    result = device.prepare(trace.kernel())(*inputs)
    assert (machine.counts["launch"], machine.counts["allocation"], machine.counts["sync"]) == (1, 1, 0)
    assert_same(fetch(device, result), trace.expected, exact=False)


@pytest.mark.parametrize("axes", [(0,), None])
def test_a_reduction_stores_in_its_own_input(device, axes):
    field = plate.copy()
    trace = Trace(field)
    trace.reduce("max", 0, axes)
    whole, target = send(device, (field, field[3]))
    device.prepare(trace.kernel(field[3]))(whole, target)
    field[3] = field.max(axes)
    assert_same(fetch(device, whole), field)


@pytest.mark.parametrize(("name", "dtype"), [("sum", "e"), ("mean", "e"), ("max", "D")])
def test_refused_reductions(device, name, dtype):
    trace = Trace(plate.astype(dtype))
    trace.reduce(name, 0)
    with pytest.raises(Refusal):
        device.prepare(trace.kernel())


def test_the_interpreter_gives_numpys_bits_and_layout():
    for trace in reductions():
        with np.errstate(all="ignore"):
            assert_same(evaluate(trace.kernel(), trace.inputs), trace.expected)
