"""Gradient rules for products and linear algebra."""

import math
import string
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbdispatch.autodiff.reductions import kept
from nbdispatch.autodiff.rules import Decompositions, GradientRules, Joint, NoGradient, OperandPath
from nbdispatch.numpy._function import named
from nbdispatch.ops.derivatives import conjugated


def _left(g: Any, y: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        return g[..., None] * b if g.ndim else g * b
    if a.ndim == 1:
        return b @ g if b.ndim == 2 else (b @ g[..., None])[..., 0]
    return g @ b.mT


def _right(g: Any, y: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        return g * a if a.ndim == 1 else g @ a if a.ndim == 2 else g[..., None] * a
    return a[:, None] * g[..., None, :] if a.ndim == 1 else a.mT @ g


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, np.ndim(a)), normalize_axis_tuple(right, np.ndim(b))
    summed = [np.shape(a)[n] for n in left]
    if summed != [np.shape(b)[n] for n in right]:
        raise ValueError("shape-mismatch for sum")
    a = np.moveaxis(a, left, range(-len(left), 0))
    b = np.moveaxis(b, right, range(len(right)))
    rows, columns, inner = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(summed)
    return (a.reshape(math.prod(rows), inner) @ b.reshape(inner, math.prod(columns))).reshape(rows + columns)


def _dot(a: Any, b: Any) -> Any:
    if not np.ndim(a) or not np.ndim(b):
        return np.multiply(a, b)
    return np.matmul(a, b) if np.ndim(b) <= 2 else _tensordot(a, b, (-1, -2))


def _kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    pairs = list(zip(*((1,) * (ndim - np.ndim(x)) + np.shape(x) for x in (a, b)), strict=True))
    a = np.reshape(a, [length for m, _ in pairs for length in (m, 1)])
    b = np.reshape(b, [length for _, n in pairs for length in (1, n)])
    return (a * b).reshape([m * n for m, n in pairs])


def _subscripts(spelled: str, operands: tuple[Any, ...]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with every `...` written out."""
    inputs, arrow, output = spelled.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    spare = "".join(c for c in string.ascii_letters if c not in spelled)
    terms = inputs.split(",")
    hidden = [np.ndim(x) - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    terms = [term.replace("...", spare[:count][::-1]) for term, count in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare[: max(hidden)][::-1])


def _einsum(path: OperandPath, g: Any, y: Any, spelled: Any, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(spelled, str) or len(path) > 1:
        raise NoGradient("einsum", "with lists for its subscripts or operands")
    terms, output = _subscripts(spelled, operands)
    factors = [*zip(terms, operands, strict=True), (output, g)]
    own, operand = factors.pop(path[0] - 1)
    spare = (c for c in string.ascii_letters if c not in "".join(terms))
    wanted = ""
    for letter, length in zip(own, operand.shape, strict=True):
        if letter in wanted:  # a diagonal
            wanted += next(spare)
            factors.append((letter + wanted[-1], np.eye(length, dtype=g.dtype)))
        else:
            wanted += letter
            if not any(letter in term for term, _ in factors):
                factors.append((letter, np.ones(length, g.dtype)))
    formula = f"{','.join(term for term, _ in factors)}->{wanted}"
    return np.einsum(formula, *(factor for _, factor in factors), optimize=bool(optimize))


def _solve_right(g: Any, y: Any, a: Any, b: Any) -> Any:
    return np.linalg.solve(a.mT, g[..., None])[..., 0] if b.ndim == 1 else np.linalg.solve(a.mT, g)


def _solve_left(g: Any, y: Any, a: Any, b: Any) -> Any:
    right = _solve_right(g, y, a, b)
    return -right[..., None] * y[..., None, :] if b.ndim == 1 else -right @ y.mT


def _log_det(g: Any, a: Any) -> Any:
    return None if g is None else np.expand_dims(g, (-2, -1)) * np.linalg.inv(a).mT


def _one_triangle(gradient: Any, upper: bool) -> Any:
    """For an op that reads one triangle of a symmetric matrix."""
    lower = np.tril(gradient) + np.tril(gradient.mT, -1)
    return lower.mT if upper else lower


def _cholesky(g: Any, y: Any, a: Any, *, upper: bool = False) -> Any:
    g, y = (g.mT, y.mT) if upper else (g, y)
    product = y.mT @ g
    half = (np.tril(product) + np.tril(product, -1)) / 2
    return _one_triangle(np.linalg.solve(y.mT, np.linalg.solve(y.mT, half).mT).mT, upper)


def _eigh(g: Any, y: Any, a: Any, UPLO: str = "L") -> Any:
    values, vectors = y
    if g[0] is not None:
        scaled = vectors * g[0][..., None, :]
    else:
        eye = np.eye(a.shape[-1], dtype=a.dtype)
        gaps = values[..., None, :] - values[..., None] + eye
        scaled = vectors @ ((1 - eye) / gaps * (vectors.mT @ g[1]))
    return _one_triangle(scaled @ vectors.mT, UPLO.upper() == "U")


def _singular_values(g: Any, y: Any, a: Any) -> Any:
    left, _, right = np.linalg.svd(a, full_matrices=False)
    return (left * g[..., None, :]) @ right


def _svd(g: Any, y: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv and g[1] is None:
        raise NoGradient("linalg.svd", "for its singular vectors")
    return _singular_values(g[1] if compute_uv else g, y, a)


def _pinv(g: Any, y: Any, a: Any, rcond: Any = None) -> Any:
    _check_nothing_cut(a, rcond, "linalg.pinv")
    outside_range, outside_rows = g - g @ a @ y, g - y @ a @ g
    return -y.mT @ g @ y.mT + outside_range.mT @ y @ y.mT + y.mT @ y @ outside_rows.mT


def _check_nothing_cut(a: Any, rcond: Any, name: str) -> None:
    """The rules hold where the singular values that are dropped are zero, to rounding."""
    if rcond is not None and rcond > (rounding := np.finfo(a.dtype).eps * max(a.shape[-2:])):
        values = np.linalg.svdvals(a)
        if np.any((values > rounding * values[..., :1]) & (values <= rcond * values[..., :1])):
            raise NoGradient(name, "where `rcond` drops a singular value")


def _inverse_for_lstsq(a: Any, rcond: Any) -> Any:
    a = a if a.dtype.kind == "f" else a.astype(float)
    _check_nothing_cut(a, rcond, "linalg.lstsq")
    eps = np.finfo(a.dtype).eps
    return np.linalg.pinv(a, eps * max(a.shape) if rcond is None else eps if rcond < 0 else rcond)


def _lstsq_right(g: Any, y: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    if g[0] is not None:
        return _inverse_for_lstsq(a, rcond).mT @ g[0]
    return 2 * g[1] * (b - a @ y[0]) if g[1] is not None and y[1].size else None


def _lstsq_left(g: Any, y: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    """The results are the solution, the sums of squared residuals, the rank and the singular values."""
    if g[3] is not None:
        return _singular_values(g[3], None, a)
    x, b = (y[0][:, None], b[:, None]) if b.ndim == 1 else (y[0], b)
    residuals = b - a @ x
    if g[0] is None:
        return -2 * (residuals * g[1]) @ x.mT if y[1].size else None
    inverse, wanted = _inverse_for_lstsq(a, rcond), g[0].reshape(x.shape)
    right = inverse.mT @ wanted
    return -right @ x.mT + residuals @ (inverse @ right).mT + (inverse.mT @ x) @ (wanted - a.mT @ right).mT


def _polyfit(x: Any, y: Any, deg: int, *, w: Any = None) -> Any:
    powers, y = np.vander(named("asarray")(x), deg + 1), named("asarray")(y)
    if w is not None:
        w = named("asarray")(w)
        powers, y = powers * w[:, None], (y.T * w).T
    scale = np.sqrt(np.sum(powers * powers, axis=0))
    return (np.linalg.lstsq(powers / scale, y, len(y) * np.finfo(float).eps)[0].T / scale).T


def _matrix_power(a: Any, n: int) -> Any:
    if n < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _euclidean(g: Any, y: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Zero at the origin."""
    return conjugated(x) * kept(g / (y + (y == 0)), x, axis)


def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis=axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis=axis, dtype=x.real.dtype, keepdims=keepdims)
    total = np.sum(abs(x) ** ord, axis=axis, keepdims=keepdims)
    return (total + (total == 0)) ** (1 / ord) * (total != 0)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1 and not isinstance(ord, str) and ord not in (None, 2):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        return NotImplemented
    x = np.moveaxis(x, axes, (-2, -1))
    parts = (
        np.linalg.svdvals(x) if ord in ("nuc", 2, -2) else np.sum(abs(x), axis=-2 if abs(ord) == 1 else -1)
    )
    norm = parts.sum(-1) if ord == "nuc" else parts.max(-1) if ord > 0 else parts.min(-1)
    return np.expand_dims(norm, axes) if keepdims else norm


def _cross(a: Any, b: Any) -> Any:
    a, b = named("asarray")(a), named("asarray")(b)
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise NoGradient("cross", "for vectors without three components")
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


RULES: GradientRules = {
    "matmul linalg.matmul": (_left, _right),
    "einsum": Joint(_einsum, range(64)),
    "linalg.solve": (_solve_left, _solve_right),
    "linalg.inv": lambda g, y, a: -y.mT @ g @ y.mT,
    "linalg.det": lambda g, y, a: _log_det(g * y, a),
    "linalg.slogdet": lambda g, y, a: _log_det(g[1], a),
    "linalg.cholesky": _cholesky,
    "linalg.eigh": _eigh,
    "linalg.svdvals": _singular_values,
    "linalg.svd": _svd,
    "linalg.pinv": _pinv,
    "linalg.lstsq": (_lstsq_left, _lstsq_right),
    "linalg.norm": _euclidean,
}
DECOMPOSED: Decompositions = {
    "linalg.norm": _norm,
    "linalg.vector_norm": _vector_norm,
    "linalg.matrix_norm": lambda x, *, keepdims=False, ord="fro": np.linalg.norm(x, ord, (-2, -1), keepdims),
    "linalg.eigvalsh": lambda a, UPLO="L": np.linalg.eigh(a, UPLO)[0],
    "linalg.matrix_power": _matrix_power,
    "linalg.multi_dot": lambda arrays: reduce(np.matmul, arrays),
    "dot": _dot,
    "tensordot linalg.tensordot": _tensordot,
    "inner": lambda a, b: _tensordot(a, b, (-1, -1))[()] if np.ndim(a) and np.ndim(b) else _dot(a, b),
    "vdot": lambda a, b: conjugated(np.ravel(a)) @ np.ravel(b),
    "vecdot linalg.vecdot": lambda a, b, *, axis=-1: np.sum(
        conjugated(np.moveaxis(a, axis, -1)) * np.moveaxis(b, axis, -1), axis=-1
    ),
    "outer linalg.outer": lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    "kron": _kron,
    "polyfit": _polyfit,
    "cross linalg.cross": _cross,
    "trace": lambda a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1),
    "linalg.trace": lambda x, *, offset=0: np.trace(x, offset, -2, -1),
}
