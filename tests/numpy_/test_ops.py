"""The registry lists just the backends that an op really runs on, and it agrees with NumPy on each."""

import io
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from nbdispatch import reasons
from nbdispatch.backends.dask import memory
from nbdispatch.ops.op import Kind
from nbdispatch.ops.tables import words
from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy.settings import for_backend
from tests.backends.cupy_.calls import Call, _copied, each, the
from tests.backends.cupy_.test_calls import CALLS, counts, cube, m, mask, ordered, square, unit, v, w, z
from tests.numpy_.support import assert_same, calls

days = np.array(["2024-02-28", "2024-03-02", "NaT"], "M8[D]")
MORE_CALLS = [
    *each(
        "asanyarray asarray asarray_chkfinite atleast_1d atleast_2d atleast_3d diagonal flip fliplr flipud", m
    ),
    *each("require matrix_transpose linalg.matrix_transpose linalg.diagonal rot90 squeeze transpose view", m),
    *each("unstack unwrap linalg.vector_norm linalg.qr histogram_bin_edges tril_indices_from", m),
    *each("triu_indices_from diag_indices_from linalg.eig linalg.eigh linalg.eigvals", square),
    *each("i0 poly polyder polyint roots trim_zeros unique_values vander tobytes tolist", unit),
    *each("real imag real_if_close sort_complex", z),
    *each("arange bartlett blackman hamming hanning diag_indices tril_indices triu_indices", 5),
    *each("fft.fftfreq fft.rfftfreq", 8),
    *each(
        "argpartition partition delete expand_dims rollaxis array_split item nanpercentile nanquantile", m, 1
    ),
    *each(
        "array_equiv broadcast_arrays convolve correlate histogram2d polyadd polydiv polymul polysub", v, w
    ),
    *each("geomspace linspace logspace kaiser", 4, 2),
    *each("moveaxis swapaxes", cube, 0, 2),
    *each("split vsplit hsplit dsplit", cube, [2]),
    *each("block linalg.multi_dot", [square, m]),
    *each("datetime_as_string isnat is_busday", days),
    the.apply_along_axis(np.sort, 0, m),
    the.apply_over_axes(np.sum, cube, [0, 2]),
    the.broadcast_to(v, (2, 11)),
    the.busday_count(days[:1], days[1:2]),
    the.busday_offset(days[:1], 3),
    the.choose(counts % 2, [v, w]),
    the.fromfunction(np.add, (2, 3)),
    the.fromiter(range(4), float),
    the.fromstring("1 2", sep=" "),
    *each("loadtxt genfromtxt", ["1 2", "3 4"]),
    the.histogramdd(m[:, :2]),
    the.indices((2, 3)),
    the.insert(v, 2, 7),
    the.ix_(counts, [1, 2]),
    the.linalg.cross(m[:, :3], v[:3]),
    the.linalg.tensorinv(square, 1),
    the.linalg.tensorsolve(square, v[:9]),
    the.mask_indices(3, np.triu),
    the.packbits(mask),
    the.unpackbits(counts.astype(np.uint8)),
    the.piecewise(v, [v > 0], [1, 2]),
    the.place(m, mask, [1, 2]),
    the.polyfit(ordered, w, 2),
    the.polyval(unit, v),
    the.put(v, [1, 2], 0),
    the.put_along_axis(v, counts, 1, 0),
    the.ravel_multi_index((counts, counts), (7, 7)),
    the.unravel_index(counts, (2, 4)),
    the.reshape(m, -1),
    *each("zeros_like ones_like empty_like count_nonzero prod", m),
    the.full_like(m, 3),
    *each("copy diff std var", m),  # in the plainest form, for the fused engine
    *each("outer add.outer subtract.outer multiply.outer", v, w),
    the.linalg.norm(m, axis=1),
    the.roll(m, 2),
    the.take(v, counts),
    *each("gradient nanmedian sort", m),
    *each("cumprod cumsum", m, 1),
    the.quantile(m, 0.3),
    the.bincount(np.arange(40_000) % 5),
    the.histogram(np.sin(np.arange(40_000)), 3),
    *each("column_stack concatenate dstack hstack vstack", [m, m]),
    *each(
        "linalg.cholesky linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.slogdet linalg.svd",
        np.stack([square, square * 2]),
    ),
    the.linalg.solve(np.stack([square, square * 2]), cube[:2]),
]
# These deal in files, matrices or text, or are on their way out of NumPy.
ELSEWHERE = words("""
    save savetxt savez savez_compressed load fromfile fromregex tofile asmatrix bmat
    einsum_path row_stack tostring in1d trapz
""")


def store(x):
    y = np.empty_like(x)
    y[:] = x * 2
    return y


def cast(x):
    return (x * 9).astype(np.int8)


IN_KERNELS = {"setitem": store, "astype": cast}
"""Kernels take these ops in these spellings."""


NOT_HERE = {"cupy", *(() if find_spec("dask") else ["dask"])}
"""tests/backends/cupy_ runs the same calls on CuPy."""


@cache
def cases():
    by_op = {}
    for call in (*CALLS, *MORE_CALLS):
        if call.exists:
            by_op.setdefault(call.op.name, []).append(call)
    for name, (call, *_) in by_op.items():  # the fused engine leaves some ops on reversed arrays to NumPy
        if isinstance(call.op.function, np.ufunc):
            by_op[name].append(Call(name, tuple(map(np.array, call.args)), call.kwargs))
    return by_op


def run(function, call, **extra):
    args = _copied(call.args, {})
    with np.errstate(all="ignore"):
        return function(*args, **call.kwargs, **extra), args


@pytest.mark.parametrize("name", sorted(cases()))
def test_an_op_agrees_with_numpy_on_each_backend_that_claims_it(name, monkeypatch):
    op = nd.registry[name]
    if not op._op.kernel_parameters:  # Dask takes such an op only when an array is too large for memory
        monkeypatch.setattr(memory, "_chosen", 16)
    for backend in filter(op.parameters, set(op.backends) - NOT_HERE):
        for call in cases()[name]:
            wanted, wanted_args = run(call.op.function, call)
            got, args = run(op, call, backend=backend)
            if backend == "dask" and hasattr(got, "compute"):
                got = nd.Array(got.compute())
            if name.startswith("empty"):
                got[...], wanted[...] = 0, 0
            assert_same(got, wanted, rtol=1e-5 * (backend == "dask"))
            np.testing.assert_equal(args, wanted_args)
        if op._op.kind is Kind.VIEW and backend == "simulated":  # it copies, on the device where its data is
            op(xp.negative(m, backend=backend).T, backend=backend)
        if name in IN_KERNELS and backend != "numpy":
            with scopes.scoped(for_backend(backend, reasons.ASKED_FOR, scopes.in_force())):
                assert_same(nd.op(IN_KERNELS[name], name="in_kernel")(m), IN_KERNELS[name](m))
        ran = {where for what, where in calls() if what == name}
        assert ran <= {"numpy"} if backend == "numpy" else backend in ran, backend


@pytest.mark.parametrize("backend", sorted({"fused", "simulated", "dask"} - NOT_HERE))
def test_no_op_runs_on_a_backend_that_does_not_claim_it(backend, monkeypatch):
    monkeypatch.setattr(memory, "_chosen", 16)
    unclaimed = [name for name in cases() if not nd.registry[name].parameters(backend)]
    for name in unclaimed:
        for call in cases()[name]:
            run(nd.registry[name], call, backend=backend)
    ran = {op for op, where in calls() if where == backend}
    assert len(unclaimed) > 50 and not ran & set(unclaimed)


def test_every_op_has_a_case():
    listed = {name for name in nd.registry if nd.registry[name]._op.kind not in (Kind.RANDOM, Kind.COMPOSITE)}
    met_elsewhere = {name for name in listed if "." in name and not name.startswith(("linalg.", "fft."))}
    assert listed - met_elsewhere - cases().keys() - ELSEWHERE <= (
        {"fix"} if np.__version__ >= "2.5" else set()
    )


def test_files_take_and_give_arrays():
    for save, load in (xp.save, xp.load), (xp.savetxt, xp.loadtxt):
        file = io.BytesIO()
        save(file, xp.negative(m, backend="simulated"))
        file.seek(0)
        assert_same(load(file), -m)
