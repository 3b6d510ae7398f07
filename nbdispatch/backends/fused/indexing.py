"""Masks and arrays of integers as indices, and plain copies into a view."""

from typing import Any

import numpy as np

from nbdispatch.backends.fused.formulas import COPY, compute
from nbdispatch.backends.fused.native import engine
from nbdispatch.backends.fused.operands import Array, axis_of, is_dense, is_plain, need
from nbdispatch.ops.loops import scalar_limits


def _as_item(value: Any, array: Array) -> Any:
    """A scalar that NumPy stores with no error and no warning."""
    if type(value) is array.dtype.type:
        return value
    need(type(value) in (bool, int) or (type(value) is float and array.dtype.kind in "fc"))
    limits = scalar_limits(array.dtype, type(value))
    need(not limits or limits[0] <= value <= limits[1])
    return array.dtype.type(value)


def _is_mask(index: Any, array: Array) -> bool:
    return is_dense(index, "?") and index.shape == array.shape[: index.ndim]


def getitem(threads: int, array: Any, index: Any) -> Any:
    need(is_dense(array) and min(array.shape) > 1)
    if _is_mask(index, array):
        return engine().by_mask(threads, array, index)
    need(is_dense(index) and min(index.shape) > 1)
    return take(threads, array, index, 0)


def take(threads: int, a: Any, indices: Any, axis: Any = None) -> Any:
    need(is_dense(a) and is_dense(indices, "bBhHiIlq") and indices.size > 1)
    a, axis = (a.ravel(), 0) if axis is None else (a, axis_of(a, axis))
    out = np.empty((*a.shape[:axis], *indices.shape, *a.shape[axis + 1 :]), a.dtype)
    return engine().by_integers(threads, a, indices.astype(np.intp, copy=False), axis, out)


def setitem(threads: int, array: Any, index: Any, value: Any) -> None:
    need(is_plain(array) and array.flags.writeable)
    has_values = is_plain(value) and value.dtype == array.dtype and not np.may_share_memory(array, value)
    if index is ...:
        need(has_values and value.shape == array.shape)
        compute(threads, COPY, value, into=array)
        return
    need(is_dense(array) and _is_mask(index, array) and not np.may_share_memory(array, index))
    if has_values:
        need(is_dense(value) and value.shape[1:] == array.shape[index.ndim :])
        engine().by_mask(threads, array, index, value)
    else:
        need(index.shape == array.shape)
        engine().by_mask(threads, array, index, np.array(_as_item(value, array)))
