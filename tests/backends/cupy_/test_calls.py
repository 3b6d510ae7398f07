"""Every op on the allow-list against NumPy: types, layouts, values, and arguments left alone."""

import numpy as np
import pytest

from nbdispatch.backends.cupy import plans
from nbdispatch.backends.cupy.allowed import ROWS, UFUNCS
from nbdispatch.backends.cupy.device import CupyDevice
from nbdispatch.ops.registry import registry
from nbdispatch.ops.tables import facts_of, words
from nbdispatch.reasons import Refusal
from tests.backends.cupy_.calls import Call, each, the
from tests.backends.cupy_.support import InterpretingDevice, on_stand_in
from tests.backends.stand_in import kernels

SUPPORTED = {name for name in ROWS if name in registry or "." in name}
"""Less those that the installed NumPy lacks."""

rng = np.random.default_rng(1)
v, w = rng.normal(size=(2, 11))
m, n = rng.normal(size=(2, 9, 11))
cube = rng.normal(size=(5, 9, 11))
single, z = m.astype(np.float32), m + 1j * n
small, counts = rng.integers(-99, 99, (9, 11), np.int8), rng.integers(0, 7, 11)
unit, ordered = rng.uniform(0.1, 0.9, 11), np.sort(v)
gaps, mask = np.where(m > 1, np.nan, m), m > 0
square = m[:, :9] @ m[:, :9].T + np.eye(9)
rows, columns = np.array([8, 0, -2, 3]), np.array([1, 10, 4, -11])
s_ = np.s_


def ufunc_calls():
    for name in UFUNCS:
        call = Call(name)
        if not call.exists:
            continue
        ufunc = getattr(call.op.function, "__self__", call.op.function)
        operand = unit if any(types.startswith("d") for types in ufunc.types) else counts
        if name.endswith(".reduce"):
            yield Call(name, (np.stack([operand, operand[::-1]]),))
        else:
            yield Call(name, (operand, counts if "ldexp" in name else operand[::-1], operand)[: ufunc.nin])


CALLS = [
    *ufunc_calls(),
    the.add(m.T, 2, dtype=np.float32),
    the.multiply(small, [2] * 11),
    the.less(single, 0.1),
    the.divmod(small, 7),
    the.maximum.reduce(cube, (0, 2), keepdims=True),
    the.special.erf(small),
    the.special.gammainc(2, unit.astype(np.float32)),
    the.special.i0(small // 16),
    the.where(mask, single, 0.5),
    the.where(v > 0),
    the.select([m > 1, m < -1], [small, 2], default=0.5),
    the.clip(small, -5, 5),
    the.clip(m, None, v),
    the.clip(single, 0, None),
    *[the.round(single.T * 100, decimals) for decimals in (2, 0, -1)],
    *each("fix isposinf isneginf iscomplex isreal sinc angle nan_to_num", np.append(v, [0, np.inf, np.nan])),
    *each("iscomplex isreal angle", np.where(mask, z, 2)),
    the.angle(z, deg=True),
    the.nan_to_num(gaps, nan=-1),
    *each("isclose allclose array_equal", gaps, gaps + 1e-9, equal_nan=True),
    *each("isclose allclose array_equal", small, small),
    the.isclose(single, 0.5, atol=0.3),
    the.diff(m, 2, 0),
    the.diff(mask.T),
    the.ediff1d(v),
    the.gradient(small, 0.5, 2, edge_order=2),
    the.gradient(m.T, axis=0),
    *each("zeros ones empty", (7, 1, 5), np.int16, "F"),
    the.zeros(5000),
    the.full((9, 11), v),
    the.full(6, -0.0),
    *each("zeros_like ones_like empty_like", cube.transpose(1, 2, 0)[::2]),
    the.zeros_like(z),
    the.full_like(small.T, 2.5, dtype=float),
    the.identity(12),
    *each("eye tri", 7, 12, k=5, dtype=int),
    the.meshgrid(v, counts[:4], indexing="ij"),
    *each("copy array ascontiguousarray flatten ravel", cube.transpose(1, 0, 2)),
    the.copy(m.T, order="C"),
    the.asfortranarray(m),
    the.astype(m.T * 9, np.int8),
    the.array([v, w, counts]),
    *each("sum prod mean min max any all count_nonzero ptp var std median average", small.T, axis=0),
    *each("sum mean count_nonzero ptp var median argmin argmax average", single),
    *each("sum prod mean nansum", z, dtype=np.complex64),
    *each("nansum nanprod nanmin nanmax nanmean nanvar nanstd", gaps, axis=1, keepdims=True),
    *each("nanargmin nanargmax nanmedian nancumsum nancumprod", gaps, 0),
    *each("argmin argmax cumsum cumprod std sort argsort", cube.transpose(2, 0, 1), 1),
    the.std(z, ddof=1),
    the.trace(small, 2),
    the.linalg.trace(m, offset=-7),
    the.quantile(small, [0.1, 1], axis=1),
    the.percentile(single, 50),
    the.average(m, 1, unit),
    the.trapezoid(m, ordered),
    the.trapezoid(single, dx=0.1, axis=0),
    *each("cov corrcoef", v, w),
    the.cov(small, rowvar=False, ddof=0),
    the.bincount(counts, unit, 20),
    the.bincount(counts),
    *[the.histogram(data, 7) for data in (m, single, small)],
    the.histogram(small, [-50, 0, 7.5]),
    the.histogram(counts, 4, (1, 5)),
    *each("cumsum cumulative_sum cumulative_prod add.accumulate multiply.accumulate", small[0]),
    the.cumulative_sum(m, axis=0, include_initial=True),
    the.sort(gaps, axis=None, kind="heapsort"),
    the.argsort(small // 50, kind="stable"),
    the.lexsort((small[0], small[1] // 50)),
    the.searchsorted(ordered, single, "right"),
    the.searchsorted(ordered, 0.1),
    the.digitize(m, [-1, 0, 1], right=True),
    the.interp(m.T, ordered, counts, left=-1),
    the.isin(small, [1, 2, 3, 50], invert=True),
    *each("intersect1d union1d setdiff1d setxor1d", small, counts),
    *each("unique unique_counts unique_inverse unique_all flatnonzero argwhere", small // 30),
    the.unique(counts, True, True, True),
    the.nonzero(counts),
    *each("concatenate stack vstack hstack dstack column_stack", (m.T, small.T)),
    the.concatenate([v, [1, 2]]),
    the.stack([m, n], -1),
    the.append(single, 1.5),
    the.roll(m.T, (40, -2), (0, 1)),
    the.tile(v, (3, 2)),
    the.repeat(m.T, 3, axis=1),
    the.pad(small.T, ((1, 2), (0, 20)), constant_values=7),
    *[the.pad(m, 3, mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
    *each("tril triu", m.T, 6),
    *each("diag diagflat", v, -2),
    *[the.getitem(cube, index) for index in (cube > 0, s_[:, mask], s_[4, 8, -11], s_[..., columns], [0, 4])],
    *[
        the.getitem(cube.T, index)
        for index in (s_[columns, 7:, 4], s_[10, rows, None], s_[columns[:, None], rows])
    ],
    the.getitem(m, mask[:, 0]),
    the.getitem(m, (mask[:, 0], 10)),
    the.take(m, rows),
    the.take(m.T, [[8, 1]], axis=1),
    the.take_along_axis(m, m.argsort(0), 0),
    the.compress(v > 0, m, 1),
    the.extract(mask, m.T.copy().T),
    *[the.setitem(m, index, -0.0) for index in (mask, mask[:, 0], s_[8, 10], s_[::2], s_[rows, 5:], [1, 1])],
    the.setitem(m, mask, n[mask]),
    the.setitem(single.T, (columns, rows), v[:4]),
    the.setitem(small, rows, counts),
    the.setitem(small, s_[5:], v),
    the.setitem(v, s_[1:], v[:-1]),
    the.add.at(v, counts, w),
    the.add.at(small.astype(int), (counts, counts), 1),
    the.fill(m[::2], -0.0),
    the.copyto(m, v, where=mask),
    the.copyto(v[1:], v[:-1]),
    the.putmask(small, mask, 3),
    the.fill_diagonal(m.T, 2),
    *each("dot matmul linalg.matmul kron", m, single.T),
    *each("dot vdot inner matmul outer linalg.outer vecdot linalg.vecdot", z[0], v),
    the.matmul(cube, small.T),
    the.dot(small, small.T),
    *each("tensordot linalg.tensordot", cube, m, axes=2),
    the.matvec(cube, v),
    the.vecmat(v, m.T),
    the.cross(m[:, :3], small[0, :3]),
    the.einsum("ij,kj->ki", m, small),
    the.einsum("ijk,jk", cube.transpose(0, 2, 1), m.T),
    the.linalg.norm(z),
    the.linalg.norm(small, np.inf, 1),
    the.linalg.matrix_norm(cube),
    *each("linalg.inv linalg.det linalg.slogdet linalg.cholesky linalg.eigvalsh", square.astype(np.float32)),
    *each("linalg.inv linalg.svdvals linalg.pinv linalg.matrix_rank linalg.cond", square),
    the.linalg.solve(square, small),
    the.linalg.svd(m, compute_uv=False),
    the.linalg.lstsq(m.T, v),
    the.linalg.matrix_power(small[:, :9], 3),
    *each("fft.fft fft.ifft fft.irfft fft.hfft", z.T, 12, 0, "ortho"),
    *each("fft.rfft fft.ihfft fft.fft2 fft.ifft2 fft.rfft2 fft.fftn fft.ifftn fft.rfftn", single),
    *each("fft.irfft fft.irfft2 fft.irfftn fft.fftshift fft.ifftshift", z),
    the.fft.irfftn(z, (8, 15), (0, 1), "forward"),
    the.fft.fft(small),
]
CALLS = [call for call in CALLS if call.exists and not (call.name == "fix" and np.__version__ >= "2.5")]
_built = []


def build_kernels(device, calls):
    """Have the stand-in build every generated kernel at once."""
    if on_stand_in(device) and not _built:
        simulated = InterpretingDevice()
        made = [plans.plan_for(call.op, *call.sent(simulated))[0] for call in calls]
        _built.extend(CupyDevice().prepare(kernel).source for plan in made for kernel, _ in plan.kernels)
        kernels.precompile(_built)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_call(device, call):
    build_kernels(device, CALLS)
    assert device.parameters(call.op, ()) is not None
    assert call.op.writes_first == (call.on_numpy()[0] is None)
    call.assert_agrees(device)


def test_every_op_on_the_list_has_a_case():
    assert SUPPORTED - {"fix"} <= {call.name for call in CALLS}


def test_the_list_is_broad():
    plain = {name for name in SUPPORTED if name in registry and not name.startswith("special.")}
    assert len({name for name in plain if not name.endswith((".outer", ".reduce"))}) >= 250
    assert len({name for name in SUPPORTED if not name.endswith((".outer", ".reduce"))}) >= 300


def scrambled(array, rng):
    """The same values with the axes in any order, and some reversed or with gaps."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, -1, 2], array.ndim)
    memory = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


LAYOUT_CALLS = [
    *(
        lambda a, b, name=name: Call(name, (a,))
        for name in sorted(words("copy zeros_like sort fft.rfft argwhere tril"))
    ),
    *(
        lambda a, b, name=name: Call(name, (a, 1))
        for name in sorted(words("sum var cumsum argmax median round pad"))
    ),
    *(lambda a, b, name=name: Call(name, (a, b)) for name in sorted(words("add isclose kron append"))),
    lambda a, b: the.concatenate([a, b], 1),
    lambda a, b: the.stack([a, b], 2),
    lambda a, b: the.where(a > 0, a, b[0]),
    lambda a, b: the.matmul(a, b.swapaxes(1, 2)),
    lambda a, b: the.einsum("ijk,ilk->lij", a, b),
    lambda a, b: the.getitem(a, s_[:, [0, 0, -1], ::-1]),
    lambda a, b: the.getitem(a, s_[[[0], [-1]], :, [0, -1]]),
    lambda a, b: the.getitem(a, b[..., 0] != 0),
    lambda a, b: the.roll(a, 1, 0),
    lambda a, b: the.quantile(a, [0.2, 0.5], 1),
    lambda a, b: the.nansum(a, 0, keepdims=True),
]


@pytest.mark.parametrize("seed", range(4))
def test_the_rehearsal_foresees_numpys_layout(seed):
    rng, device, taken = np.random.default_rng(seed), InterpretingDevice(), 0
    for _ in range(15):
        # Some are large enough for NumPy to reuse its temporaries.
        shape = rng.choice([1, 2, 5, 7, 7, 40], 3) if rng.random() < 0.9 else (33, 34, 35)
        a, b = (scrambled(rng.normal(size=shape), rng) for _ in range(2))
        for call in (make(a, b) for make in LAYOUT_CALLS):
            if call.name == "kron" and a.size > 500:
                continue
            try:
                plan, _ = plans.plan_for(call.op, *call.sent(device))
            except Refusal:
                continue
            expected, _ = call.on_numpy()
            taken += 1
            if call.name != "argwhere" or len(expected) > 1:
                assert plan.outcomes.value(expected.shape).strides == expected.strides, (call.name, a.shape)
    assert taken > 0.8 * 15 * len(LAYOUT_CALLS)


def test_only_listed_ops_write():
    writers = {name for name in ROWS if facts_of(name).writes_first}
    assert writers == {"setitem", "fill", "copyto", "putmask", "fill_diagonal", "add.at"}
