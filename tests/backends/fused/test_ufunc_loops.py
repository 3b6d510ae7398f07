"""Every loop that the fused engine borrows or brings, against NumPy."""

import itertools

import numpy as np
import pytest
import scipy.special

from nbdispatch.ops.tables import by_name
from nbdispatch.ops.ufuncs import SPECIAL
from tests.notebooks import ops_on, rows
from tests.oracle import VARIANTS, assert_same
from tests.programs import UFUNCS, values

DTYPES = "?bBhHiIlLqQefdFD"


def operands(dtype, wild=True, size=5000):
    rng = np.random.default_rng(0)
    return {name: values(rng, (size,), dtype, wild) for name in "abc"}


def loops_of(ufunc):
    """The dtypes for which it has a loop whose inputs are all alike."""
    inputs = (types.partition("->")[0] for types in ufunc.types)
    return sorted({chars[0] for chars in inputs if len(set(chars)) == 1} & set(DTYPES))


@pytest.mark.parametrize(("name", "nin"), [pair for pair in UFUNCS if pair[0] != "isnat"])
def test_a_numpy_ufunc(name, nin):
    ran = set()
    for dtype in loops_of(getattr(np, name)) or "d":
        call = f"np.{name}({', '.join('ab'[:nin])})" if name != "ldexp" else "np.ldexp(a, 3)"
        assert_same(f"whole = {call}\na, b = a[::3], b[::3]\nstrided = {call}", lambda d=dtype: operands(d))
        ran |= ops_on("fused")
    assert ran == {name}


@pytest.mark.parametrize("name", sorted(name for name, facts in by_name(SPECIAL).items() if facts.fusable))
def test_a_scipy_ufunc(name):
    ufunc = getattr(scipy.special, name)
    source = f"r = f({', '.join('abc'[: ufunc.nin])})"
    for dtype in set(loops_of(ufunc)) & set("fdD") or "d":
        assert_same(source, lambda d=dtype: {"f": ufunc, **operands(d, size=3000)}, threads=3)
        assert ops_on("fused") == {f"special.{ufunc.__name__}"}


@pytest.mark.parametrize("mode", ["warn", "raise"])
def test_scipys_errstate_is_honoured(mode):
    source = f"with special.errstate(all={mode!r}):\n    r = special.gammaln(a * 0)"
    seen = assert_same(source, lambda: {"special": scipy.special, **operands("d", wild=False, size=9)})
    assert seen["the error"] or seen["the warnings"]
    assert "special.gammaln" not in ops_on("fused")


@pytest.mark.parametrize(("source", "target"), list(itertools.product(DTYPES, repeat=2)))
def test_a_cast(source, target):
    program = f"r = a.astype({target!r})\ns = np.zeros(10_000, {target!r})\ns[::2] = np.where(b, a, c)"
    assert_same(program, lambda: operands(source))
    assert_same(program, lambda: operands(source, wild=False))
    drops_imaginary_part = source in "FD" and target not in "FD?"
    assert ("astype" in ops_on("fused")) != drops_imaginary_part


@pytest.mark.parametrize("reduction", ["sum", "mean", "min", "max", "any", "all"])
@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 1), (1, 2)], ids=str)
@pytest.mark.parametrize("dtype", "bifd")
def test_a_reduction(reduction, axis, dtype):
    source = f"r = (a * b + c).reshape(30, 20, 150)\nr = (r + 1).{reduction}(axis={axis})"
    assert_same(source, lambda: operands(dtype, wild=False, size=90_000), threads=3)
    assert reduction in ops_on("fused")


@pytest.mark.parametrize("size", [1, 7, 127, 129, 8191, 8193, 100_003, 3_000_017])
@pytest.mark.parametrize("dtype", "fdD")
def test_a_sum_keeps_numpys_order_on_any_number_of_threads(dtype, size):
    names = operands(dtype, wild=False, size=size)
    for threads in (1, 2, 5):
        assert_same("r = (a * b - c).sum()", names.copy, threads=threads)
        assert "sum" in ops_on("fused") or size == 1


@pytest.mark.parametrize(
    ("source", "op", "words"),
    [
        ("np.exp(a[::-1])", "exp", "reversed"),
        ("a.astype('g') * 2", "multiply", "double precision"),
        ("a.astype('>f8') * 2", "multiply", "byte-swapped"),
        ("np.ma.array(a) * 2", "multiply", "not a plain numeric array"),
        ("a.sum(dtype='f4')", "sum", "arguments"),
        ("np.unique(a)", "unique", "no loop"),
        ("(a * 9).astype(int) ** (b * 2).astype(int)", "power", "negative"),
        ("with np.errstate(all='raise'): a * 2", "multiply", "errstate"),
    ],
)
def test_what_cannot_be_exact_runs_on_numpy_with_its_reason(source, op, words):
    assert_same(source, lambda: operands("d", wild=False))
    [row] = rows(op=op)
    assert row["backend"] == "numpy" and words in row["reason"]


@pytest.mark.parametrize("backend", VARIANTS)
@pytest.mark.parametrize("dtype", "ldD")
def test_scalars_alone_can_fill_an_out(dtype, backend):
    source = "np.multiply(a[0], 3, out=b); np.subtract(2, a[1], out=c[::2])"
    source += "; np.exp(a[2], out=a)" * (dtype != "l")
    assert_same(source, lambda: operands(dtype, wild=False), **VARIANTS[backend])
    assert {"multiply", "subtract"} <= ops_on(backend)


def test_one_complex_element_is_multiplied_in_place_as_numpy_does():
    source = "for k in range(50):\n    a[k : k + 1] *= b[k : k + 1]\nc *= b"
    assert_same(source, lambda: operands("D", wild=False))
    assert ops_on("fused") == {"multiply"}
