"""Gradient rules for reductions and running totals."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from nbdispatch.autodiff.indexing import scattered
from nbdispatch.autodiff.rules import Decompositions, GradientRules
from nbdispatch.numpy._function import named
from nbdispatch.ops.derivatives import conjugated


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)


def kept(reduced: Any, a: Any, axis: Any) -> Any:
    """A reduction's result, or its gradient, in a shape that broadcasts against the operand."""
    if reduced.ndim in (0, a.ndim):
        return reduced
    axes = _axes(a, axis)
    return reduced.reshape(tuple(1 if n in axes else length for n, length in enumerate(a.shape)))


def along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


def _count(a: Any, axis: Any) -> int:
    shape = a.shape
    return math.prod(shape[n] for n in _axes(a, axis))


def _mean(g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return kept(g, a, axis) / max(_count(a, axis), 1)


def _extreme(g: Any, y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Ties share the gradient."""
    is_extreme = (a == kept(y, a, axis)).astype(a.dtype)
    return is_extreme * (kept(g, a, axis) / np.sum(is_extreme, axis=axis, keepdims=True))


def _var(
    g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    centred = conjugated(a - np.mean(a, axis=axis, keepdims=True))
    return centred * (2 * kept(g, a, axis) / (_count(a, axis) - ddof))


def _std(
    g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    return _var(g / (2 * (y + (y == 0))), y, a, axis, ddof=ddof)


def _as_last_axis(a: Any, axis: Any) -> tuple[Any, Any]:
    """The array with the reduced axes merged at the end, and a function that undoes that."""
    axes = _axes(a, axis)
    ends = tuple(range(a.ndim - len(axes), a.ndim))
    moved = np.moveaxis(a, axes, ends)
    merged = moved.reshape((*moved.shape[: a.ndim - len(axes)], _count(a, axis)))
    return merged, lambda array: np.moveaxis(array.reshape(moved.shape), ends, axes)


def _prod(g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The product of the others, with no division, since an element may be 0."""

    def before(rows: Any) -> Any:
        return np.cumprod(np.concatenate([np.ones_like(rows[..., :1]), rows[..., :-1]], axis=-1), axis=-1)

    rows, restore = _as_last_axis(a, axis)
    return kept(g, a, axis) * restore(before(rows) * before(rows[..., ::-1])[..., ::-1])


def _cumsum(g: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.flip(np.cumsum(np.flip(g, axis), axis), axis).reshape(a.shape)


def _cumprod(a: Any, axis: Any = None) -> Any:
    """By doubling, with no division."""
    a, axis = (np.ravel(a), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    a, step = np.copy(a), 1
    while step < a.shape[axis]:
        later = a[along(axis, slice(step, None))] * a[along(axis, slice(-step))]
        a, step = np.concatenate([a[along(axis, slice(step))], later], axis), 2 * step
    return a


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    axis = normalize_axis_index(axis, np.ndim(a))
    if n and (prepend is not None or append is not None):
        edge = tuple(1 if k == axis else length for k, length in enumerate(np.shape(a)))
        parts = [part for part in (prepend, a, append) if part is not None]
        a = named("concatenate")([p if np.ndim(p) else np.broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        a = a[along(axis, slice(1, None))] - a[along(axis, slice(-1))]
    return a


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis=axis, keepdims=keepdims)
    if np.shape(weights) != np.shape(a):
        if axis is None or np.shape(weights) != (np.shape(a)[axis],):
            raise ValueError("the weights must have the array's shape, or its length along the axis")
        weights = np.reshape(weights, (-1, *[1] * (np.ndim(a) - 1 - axis % np.ndim(a))))
    total = np.sum(np.broadcast_to(weights, np.shape(a)), axis=axis, keepdims=keepdims)
    return np.sum(np.multiply(a, weights), axis=axis, keepdims=keepdims) / total


def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    rows = np.sort(_as_last_axis(a, axis)[0])
    count, last = rows.shape[-1], rows[..., -1]
    middle = np.mean(rows[..., (count - 1) // 2 : count // 2 + 1], axis=-1)
    middle = np.where(np.isnan(last), last, middle)[()]
    return np.expand_dims(middle, _axes(a, axis)) if keepdims else middle


def _nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.where(np.isnan(a), 0, a), axis=axis, keepdims=keepdims)


def _nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    counts = np.sum(~np.isnan(a), axis=axis, dtype=a.dtype, keepdims=keepdims)
    return _nansum(a, axis, keepdims=keepdims) / counts


def _nanvar(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    is_missing = np.isnan(a)
    centred = np.where(is_missing, 0, a - _nanmean(a, axis, keepdims=True))
    counts = np.sum(~is_missing, axis=axis, dtype=a.real.dtype, keepdims=keepdims) - ddof
    squares = np.sum((centred * conjugated(centred)).real, axis=axis, keepdims=keepdims)
    return squares / np.where(counts > 0, counts, np.nan)[()]


def _quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if not np.all(np.greater_equal(q, 0) & np.less_equal(q, 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    a = named("asarray")(a)
    rows = np.moveaxis(np.sort(_as_last_axis(a, axis)[0]), -1, 0)
    place = np.multiply(q, len(rows) - 1)
    low = np.floor(place).astype(np.intp)
    fraction = np.reshape(place - low, np.shape(q) + (1,) * (rows.ndim - 1))
    below, above = rows[low], rows[np.minimum(low + 1, len(rows) - 1)]
    result = np.where(np.isnan(rows[-1]), rows[-1], below + (above - below) * fraction)[()]
    return np.expand_dims(result, tuple(n + np.ndim(q) for n in _axes(a, axis))) if keepdims else result


def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis=axis, keepdims=keepdims) - np.min(a, axis=axis, keepdims=keepdims)


def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    tables = [np.atleast_2d(named("asarray")(table)) for table in (m, y) if table is not None]
    rows = np.concatenate([table if rowvar or table.shape[0] == 1 else table.T for table in tables])
    rows = rows - np.mean(rows, axis=1, keepdims=True)
    lost = int(not bias) if ddof is None else ddof
    return np.squeeze(rows @ conjugated(rows).T / max(rows.shape[1] - lost, 0))


def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance).real)
    return covariance / deviations[:, None] / deviations


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    length = len(np.bincount(x, minlength=minlength))
    return scattered(weights.astype(float), (named("asarray")(x, np.intp),), (length,))


def _reducing(function: Any) -> Any:
    return lambda array, axis=0, *, keepdims=False: function(array, axis=axis, keepdims=keepdims)


RULES: GradientRules = {
    "sum": lambda g, y, a, axis=None, dtype=None, *, keepdims=False: kept(g, a, axis),
    "mean": _mean,
    "max min nanmax nanmin": _extreme,
    "var": _var,
    "std": _std,
    "prod": _prod,
    "cumsum": _cumsum,
}
DECOMPOSED: Decompositions = {
    "cumprod": _cumprod,
    "diff": _diff,
    "average": _average,
    "median": _median,
    "nansum": _nansum,
    "nanmean": _nanmean,
    "nanvar": _nanvar,
    "nanstd": lambda a, axis=None, *, ddof=0, keepdims=False: np.sqrt(
        _nanvar(a, axis, ddof=ddof, keepdims=keepdims)
    ),
    "quantile": _quantile,
    "percentile": lambda a, q, axis=None, *, keepdims=False: _quantile(
        a, np.divide(q, 100), axis, keepdims=keepdims
    ),
    "ediff1d": lambda ary: _diff(np.ravel(ary)),
    "ptp": _ptp,
    "cov": _cov,
    "corrcoef": _corrcoef,
    "bincount": _bincount,
    "add.accumulate": lambda array, axis=0: np.cumsum(array, axis),
    "add.reduce": _reducing(np.sum),
    "multiply.reduce": _reducing(np.prod),
    "maximum.reduce": _reducing(np.max),
    "minimum.reduce": _reducing(np.min),
}
