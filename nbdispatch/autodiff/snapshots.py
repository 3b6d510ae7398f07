"""Copies of what an op was given, since the function may change it before the backward pass reads it.

Nothing tells of a write to a plain array. So a large one is copied once, and compared with its copy at
each later use.
"""

import copy
import operator
from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np

from nbdispatch.autodiff.equality import same_bits
from nbdispatch.backends.nested import rebuilt
from nbdispatch.numpy import _storage
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._calls import DEEPEST, INERT, Handle
from nbdispatch.numpy._function import named
from nbdispatch.program.views import address, mirrored, outermost
from nbdispatch.runtime.scopes import recording

_WORTH_SHARING = 4096
"""In bytes. A smaller array is quicker to copy than to look up."""


def copied(array: Array) -> Array:
    """Made by an op where the data is on a device, or a recording must know where the copy came from."""
    if array._storage.device or recording.get() is not None:
        return named("copy")(array)  # type: ignore[no-any-return]
    _storage.take_back(())  # rewritten code may have left a plain array on a device
    return Array._wrap(array._value.copy("K"), _storage.ArrayStorage())


def is_unchanged(array: Any, snapshot: Any) -> bool:
    if array is snapshot or type(array) is not type(snapshot):
        return array is snapshot
    if type(array) is np.ndarray:
        array, snapshot = Array._wrap(array), Array._wrap(snapshot)
    elif type(array) is not Array:
        return bool(array._is_at(snapshot))
    if (array.dtype, array._value.shape) != (snapshot.dtype, snapshot._value.shape):
        return False
    if array.dtype.hasobject:
        return all(map(operator.is_, array._value.flat, snapshot._value.flat))
    if array._storage.device or snapshot._storage.device:
        return same_bits(array, snapshot)
    _storage.take_back(())
    return same_bits(array._value, snapshot._value)


class Snapshots:
    def __init__(self) -> None:
        self.latest: dict[tuple[Any, ...], Array] = {}
        """By address and layout. Another array may have those by now, so each is compared before use."""
        self.bytes_copied: Counter[int] = Counter()
        """Of the views of an array, by its address, since it was last copied whole."""
        self.recorded: dict[tuple[int, int], tuple[Any, Array]] = {}

    def of(self, thing: Any, constant: Container[int] = (), depth: int = 0) -> Any:
        """`thing` as it is now. `constant` has the ids of the arrays that nobody can write to."""
        kind = type(thing)
        if kind in INERT or id(thing) in constant or depth > DEEPEST:
            return thing
        if kind is Array:
            return self.of_array(thing) if type(thing._value) is np.ndarray else thing
        if kind is np.ndarray:
            return self.of_array(Array._wrap(thing))._current()
        if kind is slice:
            return slice(*self.of((thing.start, thing.stop, thing.step), constant, depth + 1))
        if isinstance(thing, list | tuple):
            is_flat = INERT.issuperset(map(type, thing))
            return rebuilt(thing, thing if is_flat else [self.of(x, constant, depth + 1) for x in thing])
        if kind is dict:
            return {key: self.of(item, constant, depth + 1) for key, item in thing.items()}
        if isinstance(thing, Handle):
            return thing._snapshot(self)
        return copy.copy(thing) if hasattr(kind, "__setitem__") else thing  # such as an `array.array`

    def of_array(self, array: Array) -> Array:
        view = array._value
        if view.nbytes < _WORTH_SHARING or view.dtype.hasobject:
            return copied(array)
        if (recorder := recording.get()) is not None:
            # Equal values may be chance, and a replay has others. The array is kept, to keep its id.
            if (key := (id(view), recorder.stores_to(view))) not in self.recorded:
                self.recorded[key] = view, copied(array)
            return self.recorded[key][1]
        layout = address(view), view.dtype, view.shape, view.strides
        if (known := self.latest.get(layout)) is not None:
            if is_unchanged(array, known):
                return known
        elif (known := self.within_owner(array)) is not None:
            return known
        self.latest[layout] = copied(array)
        return self.latest[layout]

    def within_owner(self, array: Array) -> Array | None:
        """Once its views have cost as much as an array would, they share one copy of it."""
        view = array._value
        owner = np.asarray(outermost(view))
        if owner.dtype.hasobject or not (owner.flags.c_contiguous or owner.flags.f_contiguous):
            return None
        start = address(owner)

        def within(whole: Array) -> Array | None:
            part = mirrored(view, start, whole._value)
            return None if part is None else Array._wrap(part, whole._storage)

        whole = self.latest.get((start,))
        if whole is not None and (part := within(whole)) is not None and is_unchanged(array, part):
            return part
        self.bytes_copied[start] += view.nbytes
        if self.bytes_copied[start] < owner.nbytes:
            return None
        del self.bytes_copied[start]
        whole = self.latest[start,] = copied(Array._wrap(owner.ravel("K"), array._storage))
        return within(whole)
