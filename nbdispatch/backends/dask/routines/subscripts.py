"""What a subscript picks, by NumPy's rules of indexing."""

import operator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.dask import large, memory
from nbdispatch.backends.dask.rehearsals import fail, is_array, require
from nbdispatch.backends.dask.steps import Index
from nbdispatch.program.ir import Shape


class Subscript(NamedTuple):
    step: Index
    """The slices and integers. It keeps whole the axes that arrays index."""
    points: dict[int, NDArray[np.intp]]
    """Those arrays, broadcast and with no negative index, by the axis of the step's view."""
    place: int
    """The axis of the result at which the arrays' axes begin."""

    @property
    def points_shape(self) -> Shape:
        return next((array.shape for array in self.points.values()), ())

    @property
    def rest(self) -> Shape:
        return tuple(n for axis, n in enumerate(self.step.shape) if axis not in self.points)

    @property
    def shape(self) -> Shape:
        return (*self.rest[: self.place], *self.points_shape, *self.rest[self.place :])

    @property
    def moved(self) -> tuple[list[int], list[int]]:
        """The arrays' axes: when they come first, and in the result."""
        count = len(self.points_shape)
        return list(range(count)), list(range(self.place, self.place + count))


def loaded(value: Any) -> Any:
    """An index or a value that each task needs a part of."""
    require(not large.is_large(value) or value.nbytes <= memory.room())
    return large.computed(value)


def _item(given: Any) -> Any:
    if given is None or given is ... or type(given) is slice:
        return given
    array = np.asarray(loaded(given))
    if not array.size and not is_array(given):
        return array.astype(np.intp)
    require(array.ndim or array.dtype.kind != "b")
    return operator.index(array) if not array.ndim and array.dtype.kind in "iu" else array


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, np.ndarray) and item.dtype.kind == "b" else 1


def _positions(array: NDArray[Any], lengths: Shape) -> list[NDArray[np.intp]] | None:
    """For the axes that it takes of those with these lengths. None if it is no valid index."""
    if array.dtype.kind == "b":
        return list(array.nonzero()) if array.shape == lengths[: array.ndim] else None
    if array.dtype.kind not in "iu":
        return None
    is_inside = not array.size or -lengths[0] <= array.min() <= array.max() < lengths[0]
    return [array.astype(np.intp) % lengths[0]] if is_inside else None


def parse(a: Any, index: Any) -> Subscript:
    given = index if isinstance(index, tuple) else (index,)
    items = list(map(_item, given))

    def reject() -> NoReturn:
        pairs = zip(given, items, strict=True)
        fail(operator.getitem, a, tuple(item if large.is_large(raw) else raw for raw, item in pairs))

    spare, gaps = a.ndim - sum(map(_axes_taken, items)), sum(item is ... for item in items)
    if spare < 0 or gaps > 1:
        reject()
    picked: list[range | int | None] = []
    points: dict[int, NDArray[np.intp]] = {}
    advanced: list[int] = []
    place, lengths = 0, tuple(a.shape)
    for number, item in enumerate([*items, *[...] * (not gaps)]):
        axis = sum(not isinstance(each, int) for each in picked)
        if isinstance(item, int | np.ndarray):
            place = place if advanced else axis
            advanced.append(number)
        taken = spare if item is ... else _axes_taken(item)
        if isinstance(item, np.ndarray):
            points |= dict(enumerate(_positions(item, lengths) or reject(), axis))
        elif isinstance(item, int) and not -lengths[0] <= item < lengths[0]:
            reject()
        if item is ... or isinstance(item, np.ndarray):
            picked += map(range, lengths[:taken])
        else:
            picked.append(None if item is None else range(lengths[0])[item])
        lengths = lengths[taken:]
    try:
        points = dict(zip(points, np.broadcast_arrays(*points.values()), strict=True))
    except ValueError:
        reject()
    are_adjacent = bool(points) and advanced[-1] - advanced[0] == len(advanced) - 1
    return Subscript(Index(tuple(picked)), points, place if are_adjacent else 0)
