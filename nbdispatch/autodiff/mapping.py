"""For traced values: NumPy's functions that take a callback or an iterator, and others that are no ops."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbdispatch.autodiff.indexing import updated
from nbdispatch.autodiff.rules import NoGradient, is_traced
from nbdispatch.numpy._function import named

_array = named("array")


def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, **options: Any) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if any(map(is_traced, items)) and len(items) >= count:
        return _array(items, dtype, **options)
    return np.fromiter(items, dtype, count, **options)


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = normalize_axis_index(axis, np.ndim(arr))
    rows = np.moveaxis(arr, axis, -1)
    outer = rows.shape[:-1]
    results = _array([func1d(rows[index], *args, **kwargs) for index in np.ndindex(outer)])
    inner = results.shape[1:]
    own_axes = range(len(outer), len(outer) + len(inner))
    return np.moveaxis(results.reshape(outer + inner), own_axes, range(axis, axis + len(inner)))


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x, conditions = named("asarray")(x), np.array(condlist, bool)
    conditions = conditions[None] if conditions.ndim == x.ndim else conditions
    if len(funclist) == len(conditions) + 1:
        conditions = np.concatenate([conditions, ~conditions.any(axis=0, keepdims=True)])
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if condition.any():
            part = piece(x[condition], *args, **kwargs) if callable(piece) else piece
            result = updated(result, part, condition)
    return result


def polyval(x: Any, c: Any) -> Any:
    if (c := named("asarray")(c)).ndim != 1:
        raise NoGradient("polynomial.polyval", "for several polynomials")
    return np.polyval(c[::-1], named("asarray")(x))


def _pieces(parts: Any) -> list[Any]:
    parts = parts if type(parts) is tuple else (parts,)
    if isinstance(parts[0], str):
        raise NoGradient("r_ or c_", "with a directive")
    return [np.r_[part] if type(part) is slice else _array(part, ndmin=1) for part in parts]


def end_to_end(parts: Any) -> Any:
    return np.concatenate(_pieces(parts))


def side_by_side(parts: Any) -> Any:
    return np.concatenate([piece if piece.ndim > 1 else piece[:, None] for piece in _pieces(parts)], -1)


def vectorized(
    original: np.vectorize,
    function: Callable[..., Any],
    holds_traced: Callable[[Any], bool],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A call of `original`, whose own function is `function`."""
    if not holds_traced((*args, *kwargs.values())):
        return original(*args, **kwargs)
    if original.signature or original.excluded or kwargs:
        raise NoGradient("vectorize", "with a signature, excluded arguments or keywords")
    operands = np.broadcast_arrays(*map(named("asarray"), args))
    results = [function(*(x[index] for x in operands)) for index in np.ndindex(operands[0].shape)]
    if isinstance(results[0], tuple):
        raise NoGradient("vectorize", "for several results")
    dtype = original.otypes[0] if original.otypes else _array(results[0]).dtype
    return _array(results, dtype).reshape(operands[0].shape)
