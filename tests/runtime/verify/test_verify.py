"""`--verify` passes what is right, and nothing else."""

import numpy as np
import pytest
import scipy.fft

from nbdispatch.backends.fused import FusedBackend
from nbdispatch.ops.registry import find
from nbdispatch.runtime.verify.agreement import difference
from nbdispatch.runtime.verify.rounding import call_trials
from tests.devices import forget_devices, stood_in
from tests.notebooks import ops_on

RANDOM = np.random.default_rng(0)
CENTRED = (lambda a: a - a.mean(0))(RANDOM.normal(size=(20_000, 3)))
WAVE = np.sin(np.arange(4096) * (2 * np.pi / 4096))
MATRIX = RANDOM.normal(size=(60, 60))
BANDED = np.triu(np.tril(MATRIX, 1)) + 3 * np.eye(60)
LOPSIDED = RANDOM.uniform(1, 2, (4, 64)) * [[1e30], [1], [1], [1]]


def wide(function):
    """Another correct implementation, with other rounding errors."""
    return lambda *arrays: function(*(a.astype(np.result_type(a, np.longdouble)) for a in arrays))


def to_rounding(name, ours, *args, **kwargs):
    numpys = find(name).function(*args, **kwargs)
    return difference(
        np.asarray(ours).astype(numpys.dtype), numpys, False, call_trials(find(name), args, kwargs)
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("name", "other", "args", "kwargs"),
    [
        ("sum", wide(lambda a: a.sum(0)), [CENTRED], {"axis": 0}),
        ("mean", wide(lambda a: a.mean(0)), [np.sort(CENTRED, 0)], {"axis": 0}),
        ("cumsum", wide(np.cumsum), [WAVE], {}),
        ("cumsum", wide(np.cumsum), [WAVE], {"dtype": "f4"}),
        ("matmul", wide(np.matmul), [MATRIX, np.linalg.inv(MATRIX)], {}),
        ("fft.fft", lambda a: scipy.fft.ifft(a).conj() * len(a), [WAVE], {}),
        ("fft.irfft", wide(scipy.fft.irfft), [np.eye(301)[7]], {}),
        ("fft.fft2", wide(scipy.fft.fft2), [np.outer(WAVE[::64], WAVE[::64])], {}),
        ("linalg.inv", lambda a: np.linalg.pinv(a.astype(float)), [BANDED], {}),
    ],
)
def test_terms_that_cancel_are_no_mismatch(name, other, args, kwargs, dtype):
    args = [array.astype(dtype) for array in args]
    ours, numpys = other(*args), find(name).function(*args, **kwargs)
    assert not np.allclose(ours, numpys, rtol=np.finfo(dtype).eps ** 0.5, atol=0)
    assert to_rounding(name, ours, *args, **kwargs) is None


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("sum", [LOPSIDED], {"axis": 1}),
        ("cumsum", [LOPSIDED], {"axis": 1}),
        ("sort", [LOPSIDED], {}),
        ("matmul", [LOPSIDED, LOPSIDED[1:].T], {}),
        ("fft.rfft", [LOPSIDED], {}),
        ("linalg.inv", [LOPSIDED.reshape(4, 8, 8)[::-1] / 1e30], {}),
    ],
)
def test_one_large_value_excuses_no_small_one(name, args, kwargs):
    ours = find(name).function(*args, **kwargs)
    assert to_rounding(name, ours, *args, **kwargs) is None
    ours.flat[-1] *= 1.00001
    assert "(1 of " in to_rounding(name, ours, *args, **kwargs)


def test_the_error_of_numpys_own_sum_excuses_nothing():
    ones = np.ones((5000, 2), "f2")  # NumPy's sum stops growing at 2,048
    assert "where NumPy gives 2048" in to_rounding("sum", [5000, 5000], ones, axis=0)


def test_what_counts_as_equal():
    assert difference(np.array([np.nan, 1]), np.array([-np.nan, 1]), True) is None
    for ours, numpys in (0.0, -0.0), (complex(1, 0.0), complex(1, -0.0)), (complex(np.nan, 1), np.nan + 2j):
        assert difference(np.array(ours), np.array(numpys), True)
    for ours, numpys in (np.inf, 1e300), (1e300, np.inf), (np.inf, -np.inf), (np.nan, 1.0), (1.0, np.nan):
        assert difference(np.array(ours), np.array(numpys), False, [np.array(0.0), np.array(-np.inf)])
    assert difference((1.0,), (1.0, 2.0), True) == "1 results where NumPy gives 2"


@pytest.fixture
def spoil(monkeypatch):
    """Changes each result of the fused engine."""
    right = FusedBackend.prepare

    def spoil(change):
        def prepare(backend, kernel):
            launch = right(backend, kernel)
            return lambda *operands: change(launch(*operands))

        monkeypatch.setattr(FusedBackend, "prepare", prepare)
        forget_devices()

    yield spoil
    forget_devices()


def test_the_sign_of_a_zero_counts_unless_fmax_picks_it(arrays, spoil):
    spoil(lambda result: result + 0.0)
    summary = arrays.run("%%dispatch fused --verify\ny = x * -2").summary
    assert "multiply gave 0.0 at index [0] where NumPy gives -0.0 (1 of" in summary
    summary = arrays.run("%%dispatch fused --verify\ny = np.fmax(-x, -1)").summary
    assert "agrees with NumPy." in summary and "fmax" in ops_on("fused")


def test_a_kernel_on_an_inexact_backend_is_checked_element_by_element(arrays, spoil, monkeypatch):
    monkeypatch.setattr(FusedBackend, "is_exact", False)
    arrays.run("big = np.zeros_like(x); big[0] = 1e30")
    cell = "%%dispatch fused --verify\ny = np.exp(x * 1e-9) - 1 + big"
    spoil(lambda result: result + np.finfo(float).eps)
    assert "agrees with NumPy to rounding." in arrays.run(cell).summary and "exp" in ops_on("fused")
    spoil(lambda result: result + 1e-11)
    assert "Mismatch at line 2" in arrays.run(cell).summary


@pytest.mark.parametrize(
    "cell",
    ["c.sum(axis=0)", "(c * 3).mean()", "c.T @ np.ones(len(c))", "out[:] = c.sum(axis=0)"],
)
@pytest.mark.parametrize("backend", ["dask", "cupy"])
def test_a_correct_backend_passes_where_terms_cancel(notebook, backend, cell):
    dask = pytest.importorskip("dask")
    notebook.names.update(c=CENTRED, out=np.zeros(3))
    with dask.config.set({"array.chunk-size": "40kB"}), stood_in():
        ran = notebook.run(f"%%dispatch {backend.replace('cupy', 'gpu')} --min-size 0 --verify\n{cell}")
    assert "agrees with NumPy to rounding" in ran.summary and {"sum", "mean", "matmul"} & ops_on(backend)


@pytest.mark.parametrize("cell", ["g.mean()", "(g * 2).mean(axis=0)"])
def test_a_mean_of_halves_is_summed_in_single_precision(notebook, cell):
    pytest.importorskip("dask")
    notebook.names["g"] = np.ones(200_000, "f2")
    ran = notebook.run(f"%%dispatch dask --min-size 0 --verify\nm = {cell}")
    assert "agrees with NumPy" in ran.summary and "mean" in ops_on("dask")


OP = """
@nd.op
def bump(x):
    {body}

@bump.implement("{backend}")
def _(x):
    {implementation}
"""


@pytest.mark.parametrize(
    ("backend", "body", "implementation", "verdict"),
    [
        ("fused", "return x * 2 + 1", "return x * 2", "Mismatch at line 2: bump gave 0.0 at index [0]"),
        ("fused", "return x * 2, x + 1", "return x * 2, x - 1", "Mismatch at line 2: bump gave -1.0"),
        ("fused", "x += 1", "x += 2", "Mismatch at line 2: bump gave 2.0"),
        ("fused", "x += 1; return x * 2", "x += 1; return x + x", "agrees with NumPy to rounding"),
        ("fused", "return (x - 0.5).sum()", "return (x[::-1] - 0.5).cumsum()[-1]", "to rounding"),
        ("cupy", "return x * 2 + 1", "return x * 2", "Mismatch at line 2: bump gave 0.0 at index [0]"),
        ("cupy", "return x * 2", "return x + x", "agrees with NumPy to rounding"),
    ],
)
def test_an_implementation_is_checked_against_the_body(arrays, backend, body, implementation, verdict):
    arrays.run(OP.format(**locals()))
    with stood_in():
        ran = arrays.run(f"%%dispatch {backend.replace('cupy', 'gpu')} --verify\ny = bump(x)")
    assert verdict in ran.summary and ops_on(backend) - {"to_device", "to_host"} == {"bump"}
    assert arrays.names["x"][0] == (int(implementation[5]) if "+=" in implementation else 0)
