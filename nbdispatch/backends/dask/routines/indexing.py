"""Reading and writing through a subscript of any sort."""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy.exceptions import ComplexWarning
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.dask import (
    events,
    formulas,
    graphs,
    grids,
    large,
    memory,
    patches,
    results,
)
from nbdispatch.backends.dask.rehearsals import fail, in_miniature, is_array, require
from nbdispatch.backends.dask.routines import elementwise, views
from nbdispatch.backends.dask.routines.subscripts import Subscript, loaded, parse
from nbdispatch.backends.dask.steps import Index
from nbdispatch.ops.loops import is_supported
from nbdispatch.program.ir import DType, Shape, Value

# Outside a cell under `dask`, NumPy's shuffle takes a large result for a list, and swaps its rows this way.
_SWAP = (
    "two views of a large result cannot be swapped, and one has now overwritten the other. "
    "Write x[[i, j]] = x[[j, i]], or shuffle in a cell dispatched to dask"
)


def _points_first(a: Any, subscript: Subscript) -> Any:
    axes = list(subscript.points)
    return np.moveaxis(large.viewed(a, subscript.step), axes, list(range(len(axes))))


def _gather(a: Any, subscript: Subscript) -> Any:
    source, points = _points_first(a, subscript), [array.flatten() for array in subscript.points.values()]
    array = large.plain(source)
    rest = [slice(None)] * len(subscript.rest)
    picked = array[points[0]] if len(points) == 1 else array.vindex[(*points, *rest)]
    result = large.of_dask(picked, [source]).reshape(*subscript.points_shape, *subscript.rest)
    are_first = list(subscript.points) == list(range(len(points)))
    in_c_order = are_first and all(map(large.in_c_order, (a, *subscript.points.values())))
    return large.copied(np.moveaxis(result, *subscript.moved), in_c_order)


def _write_points(write: Callable[..., Any], points: Any, values: Any, block: Any) -> None:
    write(block, points, *values)


def _scatter(write: Callable[..., Any], a: Any, subscript: Subscript, *values: NDArray[Any]) -> None:
    """`write` takes a chunk, its points in the user's order, and their values."""
    target, count = _points_first(a, subscript), len(subscript.points)
    array, points = large.plain(target), [array.ravel() for array in subscript.points.values()]
    starts = [list(accumulate(lengths, initial=0)) for lengths in array.chunks[:count]]
    at = [np.searchsorted(ends, own, "right") - 1 for ends, own in zip(starts, points, strict=True)]
    chunk_of = np.ravel_multi_index(at, array.numblocks[:count])
    order = np.argsort(chunk_of, kind="stable")
    numbers, firsts = np.unique(chunk_of[order], return_index=True)
    groups = dict(zip(numbers.tolist(), np.split(order, firsts[1:]), strict=True))
    rows = [_by_point(value, subscript) for value in values]

    def edit_at(position: Shape, slices: tuple[slice, ...]) -> patches.Edit | None:
        group = groups.get(int(np.ravel_multi_index(position[:count], array.numblocks[:count])))
        if group is None:
            return None
        own = tuple(each[group] - cut.start for each, cut in zip(points, slices, strict=False))
        return (partial(_write_points, write, own, [_part_of(row, group, slices[count:]) for row in rows]),)

    large.store(target, large.formula_of(large.of_dask(patches.edited(array, edit_at), [target])))


def _part_of(rows: Any, group: NDArray[np.intp], slices: tuple[slice, ...]) -> Any:
    cuts = (cut if length > 1 else slice(None) for cut, length in zip(slices, rows.shape[1:], strict=True))
    return rows[(group, *cuts)]


def _by_point(value: NDArray[Any], subscript: Subscript) -> NDArray[Any]:
    """A row for each point. It does not repeat along the other axes."""
    moved = formulas.compact(np.moveaxis(np.broadcast_to(value, subscript.shape), *subscript.moved[::-1]))
    rest = moved.shape[len(subscript.points_shape) :]
    return np.broadcast_to(moved, (*subscript.points_shape, *rest)).reshape(-1, *rest)


def _as_mask(a: Any, index: Any) -> Any:
    """The index if it is one boolean array, and else None."""
    mask = index[0] if isinstance(index, tuple) and len(index) == 1 else index
    if not is_array(mask) or mask.dtype != bool or not mask.ndim:
        return None
    return large.of(mask) if mask.shape == a.shape[: mask.ndim] else fail(operator.getitem, a, mask)


class _Masked:
    """An array and a mask in chunks that follow C order, and so the order of the selected elements."""

    def __init__(self, a: Any, mask: Any) -> None:
        self.grid = results.grid_in_c_order(Value(a.dtype, a.shape))
        self.array, self.mask = large.cut(a, self.grid), large.cut(mask, self.grid[: mask.ndim])
        counted = results.per_chunk(np.count_nonzero, self.mask)
        counts = {at: int(count) for at, count in np.ndenumerate(counted) if count}
        self.ranks = {at: rank for rank, at in enumerate(counts)}
        self.selected_grid = (tuple(counts.values()), *self.grid[mask.ndim :])
        self.shape = tuple(map(sum, self.selected_grid))

    def _mask_at(self, at: Shape) -> Any:
        return self.mask.name, *at[: self.mask.ndim]

    def selected(self) -> Any:
        name, k = graphs.new_name("nbdispatch-select"), self.mask.ndim
        tasks = {
            (name, self.ranks[at[:k]], *at[k:]): (operator.getitem, (self.array.name, *at), self._mask_at(at))
            for at, _ in grids.regions(self.grid)
            if at[:k] in self.ranks
        }
        return graphs.new_array(name, tasks, self.selected_grid, self.array.dtype, [self.array, self.mask])

    def replaced(self, value: Any) -> Any:
        k = self.mask.ndim
        pieces = results.on_grid(large.formula_of(value)._replace(shape=self.shape), self.selected_grid)

        def edit_at(at: Shape, slices: object) -> patches.Edit | None:
            if at[:k] not in self.ranks:
                return None
            return operator.setitem, self._mask_at(at), (pieces.name, self.ranks[at[:k]], *at[k:])

        return patches.edited(self.array, edit_at, self.mask, pieces)


def getitem(a: Any, index: Any) -> Any:
    if not large.is_large(a):
        require(a.ndim == 1 and large.is_large(index) and index.dtype.kind in "iu" and len(a) > 1)
        return elementwise.of_one(operator.getitem, 1, a, index)
    if (mask := _as_mask(a, index)) is not None:
        masked = _Masked(a, mask)
        if not masked.ranks:
            return np.empty(masked.shape, a.dtype)
        return large.of_dask(masked.selected(), [a, mask], large.in_c_order(a))
    subscript = parse(a, index)
    if 0 in subscript.shape:
        return np.empty(subscript.shape, a.dtype)
    if subscript.points:
        return _gather(a, subscript)
    if subscript.shape:
        return large.viewed(a, subscript.step)
    element = large.viewed(a, Index((*subscript.step.items, None)))
    if index is ... or (isinstance(index, tuple) and any(item is ... for item in index)):
        return large.view_of(element).mirror().reshape(())
    return large.of_dask(large.plain(element)[0], [element])


def _converted(value: Any, dtype: DType) -> Any:
    """An array, with NumPy's error or warning if it does not become `dtype`."""
    if not is_array(value):
        array = np.empty(np.shape(value), dtype)
        array[...] = value
        return array
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        events.warn("Casting complex values to real discards the imaginary part", ComplexWarning)
        value = value.real
    is_for_numpy = not value.ndim or not is_supported(value.dtype) or elementwise.errors_that_raise()
    return value.astype(dtype, copy=False) if is_for_numpy else value


def _fitted(value: Any, shape: Shape) -> Any:
    """Without the leading axes that a store drops. None if it does not broadcast to the shape."""
    extra = max(0, value.ndim - len(shape))
    lengths = zip(reversed(value.shape), reversed(shape), strict=False)
    if math.prod(value.shape[:extra]) != 1 or any(given not in (1, needed) for given, needed in lengths):
        return None
    return value[(*[0] * extra, ...)] if extra else value


def assign(target: Any, value: Any) -> None:
    """`target[...] = value`, for a target with axes."""
    if (fitted := _fitted(value := _converted(value, target.dtype), target.shape)) is None:
        fail(operator.setitem, target, ..., value)
    if target.size:
        is_large = large.is_large(fitted)
        large.store(target, large.formula_of(fitted) if is_large else formulas.leaf(np.atleast_1d(fitted)))


def _store_by_mask(a: Any, mask: Any, value: Any) -> None:
    if mask.ndim == a.ndim and value.ndim > 1:
        in_miniature(operator.setitem, a, mask, value)
    if (each := _fitted(value, a.shape[mask.ndim :])) is not None:
        chosen = mask[(..., *[None] * (a.ndim - mask.ndim))]
        return assign(a, np.where(chosen, each.astype(a.dtype), a))
    masked = _Masked(a, mask)
    if (fitted := _fitted(value, masked.shape)) is None:
        selection = as_strided(np.zeros(1, a.dtype), masked.shape, [0] * len(masked.shape))
        fail(operator.setitem, selection, np.broadcast_to(True, masked.shape[0]), value)
    if masked.ranks:
        assign(a, large.of_dask(masked.replaced(fitted), [a, mask, fitted]))


def _store_into_view(view: Any, value: Any) -> None:
    own, other = large.view_of(view), large.view_of(value) if large.is_large(value) else None
    if other is None or other.storage is not own.storage:
        return assign(view, value)
    if other.path == own.path:  # as in the second half of `a[i] += x`, whose first half has done the store
        return None
    if own.storage.last_copy == (own.path, other.path):
        raise ValueError(_SWAP)
    assign(view, value)
    own.storage.last_copy = other.path, own.path


def setitem(a: Any, index: Any, value: Any) -> None:
    if not large.is_large(a):
        items = index if isinstance(index, tuple) else (index,)
        require(all(isinstance(item, NoneType | EllipsisType | int | np.integer | slice) for item in items))
        target = a[index]
        require(not any(isinstance(item, bool) for item in items) and np.ndim(target))
        return assign(target, value) if a.flags.writeable else fail(operator.setitem, a, index, value)
    large.view_of(a).check_store()
    if (mask := _as_mask(a, index)) is not None:
        return _store_by_mask(a, mask, _converted(value, a.dtype))
    subscript = parse(a, index)
    if not subscript.shape:
        element = np.empty(1, a.dtype)
        element[0] = loaded(value)
        return assign(large.viewed(a, Index((*subscript.step.items, None))), element)
    if (fitted := _fitted(value := _converted(value, a.dtype), subscript.shape)) is None:
        fail(operator.setitem, a, AsWritten.of(tuple, index).converted(loaded).args[0], value)
    if 0 in subscript.shape:
        return None
    if subscript.points:
        return _scatter(operator.setitem, a, subscript, loaded(fitted))
    return _store_into_view(large.viewed(a, subscript.step), fitted)


def at(function: np.ufunc, a: Any, indices: Any, *values: Any) -> None:
    require(large.is_large(a))
    subscript = parse(a, indices)
    in_miniature(
        lambda x, *given: function.at(x.reshape(-1), [0], *(np.ravel(v)[:1] for v in given)), a, *values
    )
    arrays = [np.asarray(loaded(value)) for value in values]
    require(subscript.points and all(_fitted(array, subscript.shape) is array for array in arrays))
    if 0 not in subscript.shape:
        _scatter(function.at, a, subscript, *arrays)


def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    if not large.is_large(a):
        return getitem(np.asarray(a), indices)
    indices = np.asarray(loaded(indices))
    require(indices.dtype.kind in "iu")
    a, axis = views.with_axis(a, axis)
    return large.copied(large.of(views.along(a, axis, indices)), in_c_order=True)


def along_axis(a: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """The index that `take_along_axis` and `put_along_axis` stand for."""
    require(large.is_large(a) and is_array(indices) and indices.dtype.kind in "iu" and indices.ndim == a.ndim)
    axis = normalize_axis_index(axis, a.ndim)
    others = np.ix_(*(np.arange(1 if number == axis else n) for number, n in enumerate(a.shape)))
    return (*others[:axis], loaded(indices), *others[axis + 1 :])


def _take_along_axis(arr: Any, indices: Any, axis: int | None) -> Any:
    arr, axis = views.with_axis(arr, axis)
    return arr[along_axis(arr, indices, axis)]


def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    condition = np.asarray(loaded(condition))
    require(condition.ndim == 1 and large.is_large(a))
    return take(a, np.flatnonzero(condition), axis)


def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = views.with_axis(arr, axis)
    require(arr.shape[axis] * np.dtype(np.intp).itemsize <= memory.allowance())
    return take(arr, np.delete(np.arange(arr.shape[axis]), loaded(obj)), axis)


ROUTINES: dict[str, Callable[..., Any]] = {
    "take": take,
    "take_along_axis": _take_along_axis,
    "compress": _compress,
    "delete": _delete,
}
