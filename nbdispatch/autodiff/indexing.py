"""Gradient rules for reading and storing by index. Each costs what the indexed part does, not the whole."""

from typing import Any, NamedTuple

import numpy as np

from nbdispatch.autodiff.rules import Atomic, GradientRules, is_traced
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._function import named
from nbdispatch.runtime.scopes import recording

_INTEGER = frozenset({int, np.intp})
_SIMPLE = _INTEGER | {slice}


class AtIndex(NamedTuple):
    """A gradient that is zero except at an index."""

    where: Any
    values: Any


class Cleared(NamedTuple):
    """The result's gradient, with zeros at an index. The tape may write those in place."""

    where: Any


class Flat:
    """A traced array's `.flat`."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def _index(self, index: Any) -> Any:
        size = self.base.size
        places = range(size)[index] if isinstance(index, int | np.integer | slice) else np.arange(size)[index]
        return np.unravel_index(np.asarray(places, np.intp), self.base.shape)

    def __getitem__(self, index: Any) -> Any:
        return self.base[self._index(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.base[self._index(index)] = value

    def __len__(self) -> int:
        return int(self.base.size)


def is_basic(index: Any) -> bool:
    """Such an index names no element twice."""
    if type(index) is int:
        return True
    parts = index if type(index) is tuple else (index,)
    return all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts)


def is_element(array: Any, index: Any) -> bool:
    """Whether the index names one float that can be read and written without a dispatcher."""
    if type(array) is not Array or array._storage.device or recording.get() is not None:
        return False
    plain = array._value
    if type(index) is int:
        return bool(plain.ndim == 1 and plain.dtype.kind == "f")
    is_whole = type(index) is tuple and len(index) == plain.ndim and _INTEGER.issuperset(map(type, index))
    return is_whole and plain.dtype.kind == "f"


def at_index(g: Any, y: Any, a: Any, index: Any) -> AtIndex:
    return AtIndex(index, g)


def composed(first: Any, second: Any, shape: tuple[int, ...]) -> tuple[Any, ...] | None:
    """One index for `array[first][second]`, where both have only integers and slices, and are in bounds."""
    outer, inner = (list(index) if type(index) is tuple else [index] for index in (first, second))
    if not _SIMPLE.issuperset(map(type, outer + inner)):
        return None
    outer += [slice(None)] * (len(shape) - len(outer))
    for axis, part in enumerate(outer):
        if inner and type(part) is slice:
            try:
                chosen = range(shape[axis])[part][inner.pop(0)]
            except (IndexError, TypeError):
                return None
            if type(chosen) is range:
                if not chosen:
                    return None
                chosen = slice(chosen.start, chosen.stop if chosen.stop >= 0 else None, chosen.step)
            outer[axis] = chosen
    return None if inner else tuple(outer)


@Atomic
def scattered(values: Any, index: Any, shape: tuple[int, ...]) -> Any:
    """Zeros, with each value added at its index."""
    result = named("zeros")(shape, values.dtype)
    if isinstance(values, np.floating) and is_element(result, index):
        result._value[index] = values
    elif is_basic(index):
        result[index] = values
    else:
        np.add.at(result, index, values)
    return result


@Atomic
def overwritten(array: Any, values: Any, index: Any) -> Any:
    """`array[index] = values`, for an array whose old values nobody reads again."""
    array[index] = values
    return array


@Atomic
def updated(array: Any, values: Any, index: Any) -> Any:
    """A copy after `array[index] = values`."""
    return overwritten(named("array")(array), values, index)


def added(total: Any, share: AtIndex, shape: tuple[int, ...], may_write: bool) -> Any:
    """The sum so far, if any, plus a share. Nobody else has the result."""
    index, values = share
    if total is None:
        return scattered(values, index, shape)
    if may_write and shape and (values.dtype == total.dtype or np.can_cast(values.dtype, total.dtype)):
        if isinstance(values, np.floating) and is_element(total, index):
            total._value[index] += values
            return total
        if is_basic(index) and (is_traced(total) or not is_traced(values)):
            total[index] = total[index] + values
            return total
        if not is_traced(total) and not is_traced(values):
            np.add.at(total, index, values)
            return total
    return total + scattered(values, index, shape)


def cleared(gradient: Any, share: Cleared, may_write: bool) -> Any:
    if not may_write or not gradient.ndim:
        return updated(gradient, 0, share.where)
    gradient[share.where] = 0
    return gradient


def _stored(g: Any, y: Any, array: Any, values: Any, index: Any) -> Any:
    part = g[index]
    if is_basic(index):
        return part if isinstance(part, np.generic) else part.copy()  # `g` is cleared next
    # Of the values for one element, only the last is kept.
    winners = named("empty")(g.shape, np.intp)
    winners[index] = numbers = np.arange(part.size).reshape(part.shape)
    return np.where(winners[index] == numbers, part, 0)


RULES: GradientRules = {
    "getitem": at_index,
    "<scattered>": lambda g, y, values, index, shape: g[index],
    "<updated> <overwritten>": (lambda g, y, array, values, index: Cleared(index), _stored),
}
