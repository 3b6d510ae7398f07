"""Sums, extremes and the statistics that are made of them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbdispatch.backends.dask import events, graphs, large, results
from nbdispatch.backends.dask.chunks import Reduction
from nbdispatch.backends.dask.rehearsals import broadcast_shape, in_miniature, is_array, require
from nbdispatch.backends.dask.steps import c_strides
from nbdispatch.ops.tables import facts_of, words
from nbdispatch.program.ir import DType, Shape

_NOT_GIVEN: Any = object()
_REDUCTIONS: dict[str, Any] = {n: facts_of(n).reduces_with for n in words("sum prod min max any all")}


def axes_of(a: Any, axis: Any) -> Shape:
    axes = tuple(range(a.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, a.ndim)))
    require(large.is_large(a) and axes)
    return axes


def _reduce(a: Any, reduction: Reduction, keepdims: bool) -> Any:
    formula = large.formula_of(a)
    return large.of_dask(graphs.reduce(formula, results.grid_for(formula), reduction, bool(keepdims)), [a])


def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = _NOT_GIVEN,
    where: Any = True,
) -> Any:
    require(facts_of(ufunc.__name__).any_order)
    require(initial is not None and (where is True or is_array(where)))
    options = {} if initial is _NOT_GIVEN else {"initial": initial}
    result = in_miniature(ufunc.reduce, a, axis, dtype, where=where, **options).dtype
    start = (
        ufunc.reduce(np.empty(0, result), dtype=result, **options) if options or where is not True else None
    )
    if where is not True:
        require(broadcast_shape(a, where) == a.shape)
        is_neutral = ufunc.identity is not None
        a = np.where(
            where, a.astype(result), ufunc.reduce(np.empty(0, result), dtype=result) if is_neutral else start
        )
    op = next(
        (name for name in _REDUCTIONS if _REDUCTIONS[name] is ufunc and name != "prod" and dtype is None),
        None,
    )
    total = _reduce(a, Reduction(op, ufunc, axes_of(a, axis), result), keepdims)
    return ufunc(total, start) if options else total


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    require(options.keys() <= {"keepdims", "initial", "where"})
    return reduce(ufunc, a, axis, dtype, **options)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, **options: Any) -> Any:
    return _total(ufunc, a, axis, None, **options)


def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    result = in_miniature(np.mean, a, axis, dtype).dtype
    require(result.kind in "fc" and (dtype is None or np.can_cast(a.dtype, result)))
    source = a if dtype is None else a.astype(result)
    return _reduce(source, Reduction("mean", np.add, axes_of(a, axis), result), keepdims)


def _quotient(total: Any, count: Any) -> Any:
    return np.true_divide(total, count).astype(total.dtype)


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _warn_of_no_freedom(total: Any) -> None:
    """Its sums of squares are then divided by zero."""
    events.warn("Degrees of freedom <= 0 for slice")
    where = "encountered in divide" if total.ndim else "encountered in scalar divide"
    if large.computed(np.any(np.isfinite(total) & (total != 0))):
        events.warn_of_float_error("divide", f"divide by zero {where}")
    if large.computed(np.any(total == 0)):
        events.warn_of_float_error("invalid", f"invalid value {where}")


def _var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    result = in_miniature(np.var, a, axis, dtype, ddof=ddof).dtype
    require(result.kind == "f" and (dtype is None or a.dtype.kind != "c"))
    count = np.intp(math.prod(a.shape[number] for number in axes_of(a, axis)))
    dtype = result if a.dtype.kind in "biu" else dtype
    mean = large.settled(_quotient(np.sum(a, axis, dtype, keepdims=True), count))
    total = np.sum(_squared(a - mean), axis, dtype, keepdims=keepdims)
    if ddof >= count:
        total = large.settled(total)
        _warn_of_no_freedom(total)
    return _quotient(total, np.maximum(count - ddof, 0))


def _root_of(variance: Callable[..., Any]) -> Callable[..., Any]:
    def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
        return np.sqrt(variance(a, axis, dtype, ddof=ddof, keepdims=keepdims))

    return std


def without_nan(a: Any, value: Any) -> Any:
    return np.where(np.isnan(a), a.dtype.type(value), a) if a.dtype.kind in "fc" else a


def _warn_if_any(flags: Any, message: str) -> None:
    if large.computed(np.any(flags)):
        events.warn(message)


def _nan_total(
    ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    return reduce(ufunc, without_nan(a, ufunc.identity), axis, dtype, keepdims=keepdims)


def _nan_extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    result = large.settled(reduce(ufunc, a, axis, keepdims=keepdims))
    _warn_if_any(np.isnan(result), "All-NaN slice encountered")
    return result


def _nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if a.dtype.kind not in "fc":
        return _mean(a, axis, keepdims=keepdims)
    count = large.settled(np.sum(~np.isnan(a), axis, keepdims=keepdims))
    _warn_if_any(count == 0, "Mean of empty slice")
    return _quotient(np.nansum(a, axis, keepdims=keepdims), count)


def _nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    if a.dtype.kind not in "fc":
        return _var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    require(dtype is None)
    count = large.settled(np.sum(~np.isnan(a), axis, keepdims=True))
    mean = large.settled(_quotient(np.nansum(a, axis, keepdims=True), count))
    total = np.sum(_squared(np.where(np.isnan(a), a.dtype.type(0), a - mean)), axis, keepdims=keepdims)
    freedom = count.reshape(total.shape) - ddof
    _warn_if_any(freedom <= 0, "Degrees of freedom <= 0 for slice.")
    result = np.where(freedom <= 0, total.dtype.type(np.nan), _quotient(total, freedom))
    return result if result.ndim else result[()]


def _positions(strides: Shape, slices: tuple[slice, ...], block: Any) -> Any:
    ranges = np.ix_(
        *(np.arange(cut.start, cut.stop) * step for cut, step in zip(slices, strides, strict=True))
    )
    return sum(ranges[1:], ranges[0])


def positions(a: Any, axis: int | None = None) -> Any:
    """Each element's index along an axis, or in the flattened array."""
    strides = c_strides(a.shape) if axis is None else tuple(int(n == axis % a.ndim) for n in range(a.ndim))
    return large.map_chunks(partial(_positions, strides), [a], a.shape, np.dtype(np.intp))


def _argument(ufunc: np.ufunc, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The first position that has the extreme, or a NaN."""
    in_miniature(np.argmax, a, axis)
    extreme = large.settled(reduce(ufunc, a, axis, keepdims=True))
    return np.where((a == extreme) | (a != a), positions(a, axis), a.size).min(axis, keepdims=keepdims)


def _nan_argument(ufunc: np.ufunc, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    if a.dtype.kind in "fc" and large.computed(np.isnan(a).all(axis).any()):
        raise ValueError("All-NaN slice encountered")
    return _argument(
        ufunc, without_nan(a, np.inf if ufunc is np.minimum else -np.inf), axis, keepdims=keepdims
    )


def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = a.astype(bool, copy=False).sum(axis, keepdims=keepdims)
    is_python = type(in_miniature(np.count_nonzero, a, axis, keepdims=keepdims)) is int
    return int(large.computed(count)) if is_python else count


def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    weights = weights if is_array(weights) else np.asarray(weights)
    require(large.is_large(a))
    if weights.shape != a.shape:
        require(isinstance(axis, int | np.integer) and weights.shape == (a.shape[axes_of(a, axis)[0]],))
        weights = weights[(..., *[None] * (a.ndim - 1 - axis % a.ndim))][(*[None] * (axis % a.ndim), ...)]
    dtype: DType = np.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind in "biu"))
    scale = large.settled(weights.sum(axis, dtype, keepdims=keepdims))
    if large.computed(np.any(scale == 0)):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale


def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    in_miniature(np.linalg.norm, x, ord, axis)
    x, is_vector = x if x.dtype.kind in "fc" else x.astype(float), len(axes_of(x, axis)) == 1
    if ord in (None, "fro") or (ord == 2 and is_vector):
        return np.sqrt(_squared(x).sum(axis, keepdims=keepdims))
    require(is_vector and ord in (1, np.inf))
    return (np.sum if ord == 1 else np.max)(abs(x), axis, keepdims=keepdims)


def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(large.computed(np.isclose(a, b, rtol, atol, equal_nan).all()))


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    require(is_array(a1) and is_array(a2))
    if a1.shape != a2.shape:
        return False
    same = (a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2
    return bool(large.computed(same.all()))


ROUTINES: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_total if name in ("sum", "prod") else _extreme, ufunc)
        for name, ufunc in _REDUCTIONS.items()
    },
    "mean": _mean,
    "var": _var,
    "std": _root_of(_var),
    "nansum": partial(_nan_total, np.add),
    "nanprod": partial(_nan_total, np.multiply),
    "nanmin": partial(_nan_extreme, np.fmin),
    "nanmax": partial(_nan_extreme, np.fmax),
    "nanmean": _nanmean,
    "nanvar": _nanvar,
    "nanstd": _root_of(_nanvar),
    "argmin": partial(_argument, np.minimum),
    "argmax": partial(_argument, np.maximum),
    "nanargmin": partial(_nan_argument, np.minimum),
    "nanargmax": partial(_nan_argument, np.maximum),
    "count_nonzero": _count_nonzero,
    "ptp": _ptp,
    "average": _average,
    "trace": _trace,
    "linalg.norm": _norm,
    "allclose": _allclose,
    "array_equal": _array_equal,
}
