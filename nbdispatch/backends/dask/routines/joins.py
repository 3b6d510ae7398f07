"""Ops that put arrays, or parts of one, together."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from nbdispatch.backends.dask import large
from nbdispatch.backends.dask.rehearsals import fail, in_miniature, is_array, require
from nbdispatch.backends.dask.routines.views import along, with_axis


def _arrays(given: Any) -> list[Any]:
    require(not is_array(given))
    return [item if is_array(item) else np.asarray(item) for item in given]


def _concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    arrays = _arrays(arrays)
    if axis is None:
        require(all(array.ndim for array in arrays))
        arrays, axis = [array.ravel() for array in arrays], 0
    number = normalize_axis_index(axis, arrays[0].ndim) if arrays[0].ndim else 0
    if len({(x.ndim, x.shape[:number], x.shape[number + 1 :]) for x in arrays}) > 1:
        fail(np.concatenate, arrays, axis)
    dtype = in_miniature(np.concatenate, arrays, axis, dtype=dtype, casting=casting).dtype
    parts = [large.of(array).astype(dtype, copy=False) for array in arrays if array.size]
    return large.of_dask(da.concatenate(list(map(large.plain, parts)), number), parts)


def _stack(arrays: Any, axis: int = 0, **options: Any) -> Any:
    arrays = _arrays(arrays)
    if len({array.shape for array in arrays}) > 1:
        fail(np.stack, arrays)
    return np.concatenate([np.expand_dims(array, axis) for array in arrays], axis, **options)


def _stack_along(widen: Callable[[Any], Any], axis: int, tup: Any, **options: Any) -> Any:
    arrays = list(map(widen, _arrays(tup)))
    return np.concatenate(arrays, min(axis, arrays[0].ndim - 1), **options)


def _as_columns(array: Any) -> Any:
    return array if array.ndim > 1 else np.atleast_2d(array).T


def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    arrays = _arrays([arr, values])
    return np.concatenate([array.ravel() for array in arrays] if axis is None else arrays, axis or 0)


def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    in_miniature(partial(np.roll, shift=shift, axis=axis), a)
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    for amount, number in np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)):
        if cut := -operator.index(amount) % a.shape[number]:
            a = np.concatenate([along(a, number, slice(cut, None)), along(a, number, slice(cut))], number)
    return a


def _shift(sign: int, x: Any, axes: Any = None) -> Any:
    axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    return _roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes))


def _repeated(a: Any, axis: int, count: int, is_outer: bool) -> Any:
    count = operator.index(count)
    require(count > 0)
    wide = np.expand_dims(a, axis + (not is_outer))
    shape = (*a.shape[:axis], *(count, a.shape[axis])[:: 1 if is_outer else -1], *a.shape[axis + 1 :])
    return np.broadcast_to(wide, shape).reshape(*a.shape[:axis], -1, *a.shape[axis + 1 :]) if count > 1 else a


def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    require(isinstance(repeats, int | np.integer))
    a, axis = with_axis(a, axis)
    return _repeated(a, axis, repeats, is_outer=False)


def _tile(A: Any, reps: Any) -> Any:
    require(large.is_large(A) and not large.is_large(reps))
    counts = np.atleast_1d(reps).tolist()
    a = A[(*[None] * (len(counts) - A.ndim), ...)]
    for axis, count in enumerate(counts, a.ndim - len(counts)):
        a = _repeated(a, axis, count, is_outer=True)
    return a


def _margins(a: Any, axis: int, widths: Sequence[int], mode: str, element: Any) -> list[Any]:
    (before, after), length = widths, a.shape[axis]
    if mode in ("constant", "edge"):
        cuts = slice(1), slice(-1, None)
        ends = [element if mode == "constant" else along(a, axis, cut) for cut in cuts]
        shapes = [(*a.shape[:axis], width, *a.shape[axis + 1 :]) for width in widths]
        return [np.broadcast_to(end, shape) for end, shape in zip(ends, shapes, strict=True) if shape[axis]]
    require(max(widths) < length)
    source, skip = (a, 0) if mode == "wrap" else (np.flip(a, axis), int(mode == "reflect"))
    cuts = slice(length - skip - before, length - skip), slice(skip, skip + after)
    return [along(source, axis, cut) for cut, width in zip(cuts, widths, strict=True) if width]


def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    require(large.is_large(array) and not large.is_large(pad_width) and np.ndim(constant_values) == 0)
    require(mode in ("constant", "edge", "reflect", "symmetric", "wrap"))
    require(mode == "constant" or constant_values is None)
    widths = np.asarray(pad_width)
    require(widths.dtype.kind == "i" and widths.shape in ((), (1,), (2,), (array.ndim, 2)))
    require(widths.min() >= 0)
    constant = 0 if constant_values is None else constant_values
    element = np.pad(np.zeros(1, array.dtype), 1, constant_values=constant)[0]
    for axis, pair in enumerate(np.broadcast_to(widths, (array.ndim, 2)).tolist()):
        parts = _margins(array, axis, pair, mode, element)
        parts.insert(bool(pair[0]), array)
        array = np.concatenate(parts, axis)
    return array


def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    require(n > 0)
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _slope(f: Any, axis: int, spacing: Any) -> Any:
    def rise(later: slice, earlier: slice, run: Any) -> Any:
        return ((along(f, axis, later) - along(f, axis, earlier)) / run).astype(f.dtype, copy=False)

    first, last = rise(slice(1, 2), slice(1), spacing), rise(slice(-1, None), slice(-2, -1), spacing)
    return np.concatenate([first, rise(slice(2, None), slice(-2), 2.0 * spacing), last], axis)


def _gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    require(len(spacings) in (0, 1, len(axes)) and all(map(np.isscalar, spacings)))
    require(f.dtype != bool and min(f.shape[axis] for axis in axes) > 2)
    f = f if f.dtype.kind in "fc" else f.astype(float)
    steps = spacings if len(spacings) == len(axes) else (spacings or (1.0,)) * len(axes)
    slopes = tuple(map(partial(_slope, f), axes, steps))
    return slopes[0] if len(slopes) == 1 else slopes


def _triangle(is_lower: bool, k: int, slices: tuple[slice, ...], block: Any) -> Any:
    return (np.tril if is_lower else np.triu)(block, k + slices[-2].start - slices[-1].start)


def _tri(is_lower: bool, m: Any, k: int = 0) -> Any:
    require(m.ndim > 1)
    return large.map_chunks(partial(_triangle, is_lower, operator.index(k)), [m], m.shape, m.dtype)


ROUTINES: dict[str, Callable[..., Any]] = {
    "concatenate": _concatenate,
    "stack": _stack,
    "vstack": partial(_stack_along, np.atleast_2d, 0),
    "hstack": partial(_stack_along, np.atleast_1d, 1),
    "dstack": partial(_stack_along, np.atleast_3d, 2),
    "column_stack": lambda tup: _stack_along(_as_columns, 1, tup),
    "append": _append,
    "roll": _roll,
    "fft.fftshift": partial(_shift, 1),
    "fft.ifftshift": partial(_shift, -1),
    "repeat": _repeat,
    "tile": _tile,
    "pad": _pad,
    "diff": _diff,
    "gradient": _gradient,
    "tril": partial(_tri, True),
    "triu": partial(_tri, False),
}
