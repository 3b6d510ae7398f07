"""The steps from a large result to a view of it. Each can be read, and most can be written through."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nbdispatch.backends.dask import formulas, graphs, patches, results
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.program.ir import Shape, Value


def c_strides(shape: Shape) -> Shape:
    """Strides are counted in elements here."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class ViewStep:
    def get(self, parent: Formula) -> Formula:
        raise NotImplementedError

    def put(self, parent: Formula, value: Formula) -> Formula:
        """The parent once the view holds `value`."""
        raise NotImplementedError

    def strides(self, parent: Shape) -> Shape | None:
        """Those that NumPy's view would have, if they are known."""
        return None


def _as_slice(picked: range) -> slice:
    stop = picked[-1] + (1 if picked.step > 0 else -1)
    return slice(picked.start, None if stop < 0 else stop, picked.step)


def _undone(item: range | int | None) -> slice | int | None:
    """The index that gives a view's axis back the parent's form, in rising order."""
    if isinstance(item, range):
        return slice(None, None, -1 if item.step < 0 else 1)
    return 0 if item is None else None


@dataclass(frozen=True)
class Index(ViewStep):
    items: tuple[range | int | None, ...]
    """For each of the parent's axes, the positions or the one position that is picked. None adds an axis."""

    @property
    def shape(self) -> Shape:
        return tuple(1 if item is None else len(item) for item in self.items if not isinstance(item, int))

    @property
    def picked(self) -> list[range]:
        """For each of the parent's axes, in rising order."""
        items = (range(i, i + 1) if isinstance(i, int) else i for i in self.items if i is not None)
        return [item if item.step > 0 else item[::-1] for item in items]

    def get(self, parent: Formula) -> Formula:
        index = tuple(_as_slice(item) if isinstance(item, range) else item for item in self.items)
        return results.viewed(parent, operator.itemgetter(index), self.shape)

    def put(self, parent: Formula, value: Formula) -> Formula:
        undo = tuple(map(_undone, self.items))
        value = results.viewed(value, operator.itemgetter(undo), tuple(map(len, self.picked)))
        if value.shape == parent.shape:
            return value
        array = patches.patched(results.chunked(parent), self.picked, value)
        return formulas.leaf(array, max(parent.depth, value.depth) + 1)

    def strides(self, parent: Shape) -> Shape:
        rest = iter(parent)
        pairs = [(item, 0 if item is None else next(rest)) for item in self.items]
        return tuple(stride * getattr(item, "step", 0) for item, stride in pairs if not isinstance(item, int))


@dataclass(frozen=True)
class Transpose(ViewStep):
    axes: Shape

    def get(self, parent: Formula) -> Formula:
        shape = tuple(parent.shape[axis] for axis in self.axes)
        return results.viewed(parent, operator.methodcaller("transpose", self.axes), shape)

    def put(self, parent: Formula, value: Formula) -> Formula:
        return Transpose(tuple(map(self.axes.index, range(len(self.axes))))).get(value)

    def strides(self, parent: Shape) -> Shape:
        return tuple(parent[axis] for axis in self.axes)


@dataclass(frozen=True, eq=False)
class Reshape(ViewStep):
    shape: Shape
    may_be_copy: bool
    """Whether it depends on a memory order that we do not know if NumPy gives a view or a copy."""

    def get(self, parent: Formula) -> Formula:
        rows = results.on_grid(parent, results.grid_in_c_order(parent.value))
        grid = results.grid_in_c_order(Value(parent.dtype, self.shape))
        return formulas.leaf(graphs.reshape(rows, grid), parent.depth + 1)

    def put(self, parent: Formula, value: Formula) -> Formula:
        return Reshape(parent.shape, False).get(value)

    def strides(self, parent: Shape) -> Shape | None:
        return None if self.may_be_copy else c_strides(self.shape)


def _set_part(name: str, block: Any, part: Any) -> None:
    setattr(block, name, part)


@dataclass(frozen=True)
class Part(ViewStep):
    """The `real` or `imag` of complex numbers."""

    name: str

    def get(self, parent: Formula) -> Formula:
        array, dtype = results.chunked(parent), np.finfo(parent.dtype).dtype
        return formulas.leaf(graphs.map_blocks(getattr(np, self.name), [array], dtype), parent.depth + 1)

    def put(self, parent: Formula, value: Formula) -> Formula:
        array = results.chunked(parent)
        part = graphs.build(value, array.chunks)
        whole = patches.edited(array, lambda at, _: (partial(_set_part, self.name), (part.name, *at)), part)
        return formulas.leaf(whole, max(parent.depth, value.depth) + 1)

    def strides(self, parent: Shape) -> Shape:
        return tuple(2 * stride for stride in parent)


@dataclass(frozen=True, eq=False)
class ReadOnly(ViewStep):
    """A view that NumPy does not let anyone write to."""

    derive: Callable[[Formula], Formula]

    def get(self, parent: Formula) -> Formula:
        return self.derive(parent)
