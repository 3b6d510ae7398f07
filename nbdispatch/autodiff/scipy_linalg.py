"""`scipy.linalg` and sparse products on traced arrays. A function takes the parameters that it knows."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdispatch.autodiff.rules import Atomic, GradientRules, Joint, NoGradient, is_traced, untraced
from nbdispatch.numpy._function import named

_asarray = named("asarray")
_TAYLOR_TERMS = 18
"""Enough for the exponential of a matrix whose norm is at most 1."""


@Atomic
def substituted(a: Any, b: Any, lower: bool) -> Any:
    """The solution of a triangular system."""
    solve = sys.modules["scipy.linalg"].solve_triangular
    return _asarray(solve(np.array(a), np.array(b), lower=lower, check_finite=False))


def _substituted_left(g: Any, y: Any, a: Any, b: Any, lower: bool) -> Any:
    right = substituted(a.T, g, not lower)
    return (np.tril if lower else np.triu)(-np.outer(right, y) if y.ndim == 1 else -right @ y.T)


@Atomic
def banded_solution(bands: Any, b: Any, below: int, above: int) -> Any:
    solve = sys.modules["scipy.linalg"].solve_banded
    return _asarray(solve((below, above), np.array(bands), np.array(b), check_finite=False))


def _banded_right(g: Any, y: Any, bands: Any, b: Any, below: int, above: int) -> Any:
    transposed = named("stack")([np.roll(bands[k], k - above) for k in reversed(range(len(bands)))])
    return banded_solution(transposed, g, above, below)


def _banded_left(g: Any, y: Any, bands: Any, b: Any, below: int, above: int) -> Any:
    """The element `[k, j]` of the bands is in the matrix's row `j + k - above`, if it has one."""
    right = _banded_right(g, y, bands, b, below, above).reshape(len(y), -1)
    padded, columns = np.pad(right, ((above, below), (0, 0))), y.reshape(right.shape)
    return -np.stack([np.sum(padded[k : k + len(y)] * columns, axis=1) for k in range(len(bands))])


@Atomic
def sparse_product(matrix: Any, x: Any) -> Any:
    return _asarray(matrix @ np.array(x))


def is_sparse(thing: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(thing))


def product(a: Any, b: Any) -> Any:
    """`a @ b`, where one is traced. The backward pass reads a copy of a sparse matrix."""
    if not is_traced(a) and is_sparse(a):
        return sparse_product(a.copy(), b)
    return sparse_product(b.T.copy(), a.T).T if not is_traced(b) and is_sparse(b) else a @ b


def _checked(array: Any, check_finite: bool, name: str) -> Any:
    array = _asarray(array)
    if array.ndim > 2:
        raise NoGradient(f"scipy.linalg.{name}", "for a stack of matrices")
    if check_finite and not np.isfinite(array).all():
        raise ValueError("array must not contain infs or NaNs")
    return array


def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = (_checked(x, check_finite, "solve_triangular") for x in (a, b))
    if unit_diagonal:
        a = np.where(np.eye(len(a), dtype=bool), 1, a)
    return substituted(a, b, lower) if trans in (0, "N") else substituted(a.T, b, not lower)


def _cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.cholesky(_checked(a, check_finite, "cholesky"), upper=not lower)


def _cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The other triangle is left as it was."""
    return _cholesky(a, lower, check_finite=check_finite) + (
        np.triu(a, 1) if lower else np.tril(a, -1)
    ), lower


def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    factor, b = (_checked(x, check_finite, "cho_solve") for x in (factor, b))
    factor = factor if lower else factor.T
    return substituted(factor.T, substituted(factor, b, True), False)


def _symmetric(a: Any, lower: bool) -> Any:
    a = a if lower else a.T
    return np.tril(a) + np.tril(a, -1).T


def _solve(a: Any, b: Any, lower: bool = False, *, check_finite: bool = True, assume_a: Any = None) -> Any:
    a, b = (_checked(x, check_finite, "solve") for x in (a, b))
    if assume_a in ("pos", "positive definite"):
        return _cho_solve(_cho_factor(a, lower), b, check_finite=False)
    if assume_a not in (None, "gen", "general", "sym", "symmetric"):
        raise NoGradient("scipy.linalg.solve", f"with assume_a={assume_a!r}")
    return np.linalg.solve(_symmetric(a, lower) if assume_a in ("sym", "symmetric") else a, b)


def _solve_banded(l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True) -> Any:
    return banded_solution(*(_checked(x, check_finite, "solve_banded") for x in (ab, b)), *l_and_u)


def _expm(A: Any) -> Any:
    """By scaling, a Taylor series and squaring."""
    A = _checked(A, True, "expm")
    halvings = max(math.frexp(untraced(np.max(np.sum(abs(A), axis=0))))[1], 0)
    small, eye = A * 0.5**halvings, np.eye(len(A), dtype=A.dtype)
    result = eye
    for n in range(_TAYLOR_TERMS, 0, -1):
        result = eye + small @ result / n
    for _ in range(halvings):
        result = result @ result
    return result


def _toeplitz(c: Any, r: Any = None) -> Any:
    c = np.ravel(_checked(c, False, "toeplitz"))
    r = np.conjugate(c) if r is None else np.ravel(_asarray(r))
    return np.concatenate([r[:0:-1], c])[np.arange(len(c))[:, None] - np.arange(len(r)) + len(r) - 1]


def _block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(_checked(block, False, "block_diag")) for block in arrs]
    rows = [[np.zeros((a.shape[0], b.shape[1]), a.dtype) for b in blocks] for a in blocks]
    for n, block in enumerate(blocks):
        rows[n][n] = block
    return np.block(rows)


RULES: GradientRules = {
    "<substituted>": (_substituted_left, lambda g, y, a, b, lower: substituted(a.T, g, not lower)),
    "<banded_solution>": (_banded_left, _banded_right),
    "<sparse_product>": Joint(lambda path, g, y, matrix, x: sparse_product(matrix.T, g), (1,)),
}
STAND_INS: dict[str, Callable[..., Any]] = {
    "solve_triangular": _solve_triangular,
    "cholesky": _cholesky,
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "solve": _solve,
    "solve_banded": _solve_banded,
    "eigvalsh": lambda a, *, lower=True: np.linalg.eigvalsh(
        _checked(a, True, "eigvalsh"), "L" if lower else "U"
    ),
    "inv": lambda a, *, check_finite=True: np.linalg.inv(_checked(a, check_finite, "inv")),
    "det": lambda a, *, check_finite=True: np.linalg.det(_checked(a, check_finite, "det")),
    "norm": lambda a, ord=None, axis=None, keepdims=False: np.linalg.norm(_asarray(a), ord, axis, keepdims),
    "expm": _expm,
    "toeplitz": _toeplitz,
    "block_diag": _block_diag,
}
