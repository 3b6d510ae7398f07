"""NumPy's functions and methods that write into their first argument."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbdispatch.backends.dask import large
from nbdispatch.backends.dask.rehearsals import broadcast_shape, fail, in_miniature, is_array, require
from nbdispatch.backends.dask.routines import indexing
from nbdispatch.backends.dask.routines.subscripts import loaded


def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    src, where = (x if is_array(x) or np.isscalar(x) else np.asarray(x) for x in (src, where))
    in_miniature(np.copyto, dst, src, casting, where)
    if where is not True:
        if broadcast_shape(dst, src, where) != dst.shape:
            require(np.ndim(src) <= dst.ndim)
            fail(np.copyto, dst, src, casting, where)
        src = np.where(where, src.astype(dst.dtype) if is_array(src) else np.array(src, dst.dtype), dst)
    indexing.assign(dst, src)


def _fill(a: Any, value: Any) -> None:
    element = np.empty(1, a.dtype)
    element.fill(value)
    indexing.assign(a, element)


def _repeated(values: Any, dtype: Any, count: int) -> Any:
    flat = np.array(loaded(values), dtype).ravel()
    require(flat.size)
    return flat[0] if flat.size == 1 else np.resize(flat, count)


def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    require(large.is_large(a) and not wrap and (a.ndim == 2 or (a.ndim > 2 and len(set(a.shape)) == 1)))
    count = min(a.shape)
    a[(np.arange(count),) * a.ndim] = _repeated(val, a.dtype, count)


def _put(a: Any, ind: Any, v: Any) -> None:
    flat = np.asarray(loaded(ind)).ravel()
    require(large.is_large(a) and flat.size and flat.dtype.kind in "iu")
    if not -a.size <= flat.min() <= flat.max() < a.size:
        outside = flat[(flat < -a.size) | (flat >= a.size)][0]
        raise IndexError(f"index {outside} is out of bounds for axis 0 with size {a.size}")
    a[np.unravel_index(flat.astype(np.intp) % a.size, a.shape)] = _repeated(v, a.dtype, flat.size)


def _as_mask(function: Callable[..., Any], a: Any, mask: Any, values: Any) -> Any:
    require(large.is_large(a) and is_array(mask) and mask.shape == a.shape)
    in_miniature(function, a, mask, values)
    return mask.astype(bool)


def _putmask(a: Any, mask: Any, values: Any) -> None:
    mask = _as_mask(np.putmask, a, mask, values)
    if np.size(values) == 1:
        a[mask] = _repeated(values, a.dtype, 1)
    else:
        require(is_array(values) and values.shape == a.shape)
        np.copyto(a, values, where=mask)


def _place(arr: Any, mask: Any, vals: Any) -> None:
    mask = _as_mask(np.place, arr, mask, vals)
    arr[mask] = _repeated(vals, arr.dtype, 1 if np.size(vals) == 1 else int(large.computed(mask.sum())))


def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    require(axis is not None)
    arr[indexing.along_axis(arr, indices, axis)] = values


def _sort(a: Any, axis: int = -1, kind: Any = None, *, stable: bool | None = None) -> None:
    require(axis is not None)
    indexing.assign(a, np.sort(a, axis, kind, stable=stable))


ROUTINES: dict[str, Callable[..., Any]] = {
    "copyto": _copyto,
    "fill_diagonal": _fill_diagonal,
    "place": _place,
    "put": _put,
    "put_along_axis": _put_along_axis,
    "putmask": _putmask,
    "ndarray.fill": _fill,
    "ndarray.sort": _sort,
}
