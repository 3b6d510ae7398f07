"""What a large result shares with its views, so that a store into one shows in all.

A view that fits in memory is handed out as a *mirror*: an ndarray that each store brings up to date. It is
read-only while anything else shares the storage, since we would not hear of a write to it.
"""

import os
import threading
import weakref
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.dask import formulas, results, schedulers
from nbdispatch.backends.dask.formulas import Formula, Lazy
from nbdispatch.backends.dask.steps import Index, ReadOnly, Reshape, Step, c_strides
from nbdispatch.program.ir import Shape, Value

Path = tuple[Step, ...]

_MAY_BE_COPY = (
    "NumPy's reshape or ravel gives a view or a copy here, by a memory order that a large result does not "
    "have, so it is unknown what this store should change. Call .copy() on the array before you reshape it"
)
_NO_ORDER = (
    "this op follows the order of the elements in memory, which is not known for this large result. "
    "Name the order 'C' or 'F' instead of 'K' or 'A', or call .copy() on the array first, for C order"
)

lock = threading.RLock()
"""Held by a store from its first read to its last write. One serves all, since a store reads other storages.
Whoever holds it must not wait for a task of the user's, which may need it."""
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class Mirror(NamedTuple):
    storage: "Storage"
    path: Path
    layout: Value
    offset: int
    buffer: "weakref.ref[NDArray[Any]]"
    """The base of the array that was handed out, and so of every view of that."""
    handed_out: "weakref.ref[NDArray[Any]]"


_mirrors: dict[int, Mirror] = {}
"""By the id of the buffer."""


def _over(buffer: NDArray[Any], layout: Value, offset: int) -> NDArray[Any]:
    return np.ndarray(layout.shape, layout.dtype, buffer, offset, layout.strides)


def _writable(buffer: NDArray[Any], make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """A view of a read-only buffer that can be written to."""
    buffer.flags.writeable = True
    try:
        view = make()
        view.flags.writeable = True
        return view
    finally:
        buffer.flags.writeable = False


def _forget(key: int) -> None:
    if mirror := _mirrors.pop(key, None):
        mirror.storage.leave(key)


def is_read_only(path: Path) -> bool:
    return any(isinstance(step, ReadOnly) for step in path)


def _last_doubt(path: Path) -> Step | None:
    return next((step for step in reversed(path) if isinstance(step, Reshape) and step.may_be_copy), None)


def _are_apart(first: Path, second: Path) -> bool:
    if not (first and second and isinstance(first[0], Index) and isinstance(second[0], Index)):
        return False
    return any(a[-1] < b[0] or b[-1] < a[0] for a, b in zip(first[0].picked, second[0].picked, strict=True))


def _along(path: Path, formula: Formula) -> list[Formula]:
    """The formula before each step, and after the last."""
    found = [formula]
    for step in path:
        found.append(step.get(found[-1]))
    return found


class Storage:
    def __init__(self, value: Lazy, in_c_order: bool) -> None:
        self.value = value
        self.in_c_order = in_c_order or len(value.formula.shape) < 2
        """Whether NumPy's array is known to be."""
        self.users: dict[int, Path] = {}
        """The views and the mirrors that are alive, by id."""
        self.last_copy: tuple[Path, Path] | None = None
        """From which view to which, if that was the latest store."""

    def leave(self, key: int) -> None:
        """A mirror that is left alone becomes an array like any other."""
        self.users.pop(key, None)
        if len(users := list(self.users.items())) != 1:
            return
        last, path = users[0]
        if last in _mirrors and not is_read_only(path):
            mirror = _mirrors.pop(last)
            for array in (mirror.buffer(), mirror.handed_out()):
                if array is not None:
                    array.flags.writeable = True

    def shorten(self) -> None:
        value = self.value
        if value.array.ndim and value.array.size and results.is_too_long(value):
            with lock:
                if results.is_too_long(self.value):
                    self.value = results.lazy(results.kept(self.value.array))

    def check_store(self, path: Path) -> None:
        if is_read_only(path):
            raise ValueError("assignment destination is read-only")
        if len(set(map(_last_doubt, list(self.users.values())))) > 1:
            raise ValueError(_MAY_BE_COPY)

    def store(self, path: Path, value: Formula) -> None:
        """`value` is frozen, and has the view's shape and dtype. Nothing changes until all is computed."""
        with lock:
            self._store(path, value)

    def _store(self, path: Path, value: Formula) -> None:
        self.check_store(path)
        parents = _along(path[:-1], self.value.formula)[: len(path)]
        for step, parent in reversed(list(zip(path, parents, strict=True))):
            value = step.put(parent, value)
        changed, updates = results.lazy(value), []
        for mirror in filter(None, map(_mirrors.get, list(self.users))):
            if (buffer := mirror.buffer()) is not None and not _are_apart(path, mirror.path):
                contents = results.in_memory(results.chunked(_along(mirror.path, value)[-1]))
                updates.append((_contents_of(mirror, buffer), contents))
        with results.all_or_nothing():
            self.value, self.last_copy = changed, None
            for target, contents in updates:
                target[...] = contents


def _contents_of(mirror: Mirror, buffer: NDArray[Any]) -> NDArray[Any]:
    return _writable(buffer, lambda: _over(buffer, mirror.layout, mirror.offset))


def _packed(value: Value, strides: Shape) -> tuple[Value, int, int]:
    """A layout, its offset and its length. It has a gap wherever `strides` have one, and runs backwards
    wherever they do, so that NumPy copies it in `ravel` and the like just when it would copy the view."""
    packed, offset, length, spanned = [value.dtype.itemsize] * len(strides), 0, 1, 1
    for axis in sorted(range(len(strides)), key=lambda axis: abs(strides[axis])):
        if (count := value.shape[axis]) > 1:
            length += abs(strides[axis]) != spanned
            packed[axis] *= length if strides[axis] > 0 else -length
            offset += max(0, -packed[axis]) * (count - 1)
            length, spanned = length * count, abs(strides[axis]) * count
    return Value(value.dtype, value.shape, tuple(packed)), offset, length


class View:
    """All of a storage, or what some steps make of it."""

    def __init__(self, storage: Storage, path: Path = (), seen: tuple[Lazy, Lazy] | None = None) -> None:
        self.storage, self.path = storage, path
        self._seen = seen or (storage.value, storage.value)
        """A value of the storage and the view's value then: one pair, so that threads cannot mix them."""
        storage.users[id(self)] = path
        weakref.finalize(self, storage.leave, id(self))

    def _look(self) -> tuple[Lazy, Lazy]:
        seen, source = self._seen, self.storage.value
        if seen[0] is not source:
            value = results.lazy(_along(self.path, source.formula)[-1]) if self.path else source
            self._seen = seen = source, value
        return seen

    @property
    def value(self) -> Lazy:
        return self._look()[1]

    def check_store(self) -> None:
        self.storage.check_store(self.path)

    def then(self, step: Step) -> "View":
        source, value = self._look()
        return View(self.storage, (*self.path, step), (source, results.lazy(step.get(value.formula))))

    def _assumed_strides(self) -> Shape | None:
        """In elements, if the storage is in C order."""
        strides: Shape | None = c_strides(self.storage.value.formula.shape)
        for step in self.path:
            strides = None if strides is None else step.strides(strides)
        return strides

    def axes_in_memory(self) -> list[tuple[int, int]] | None:
        """The length and the stride of each axis that is longer than 1, if NumPy's are known."""
        strides = self._assumed_strides() if self.storage.in_c_order else None
        if strides is None:
            return None
        return [pair for pair in zip(self.value.formula.shape, strides, strict=True) if pair[0] > 1]

    @property
    def in_c_order(self) -> bool:
        """Whether its strides are known to fall, though it may have gaps."""
        axes = self.axes_in_memory()
        if axes is None:
            return len(self.value.formula.shape) < 2
        return all(abs(outer) > abs(inner) for (_, outer), (_, inner) in pairwise(axes))

    def check_order(self) -> None:
        """For an op that goes through the elements as they lie in memory."""
        if self.axes_in_memory() is None and sum(length > 1 for length in self.value.formula.shape) > 1:
            raise ValueError(_NO_ORDER)

    def loaded(self) -> Any:
        """A private copy, with its axes in the order of NumPy's copy if that is known."""
        value = self.value.formula.value
        strides = self._assumed_strides() if self.storage.in_c_order else None
        if strides is None or self.in_c_order:
            return results.in_memory(self.value.array)
        axes = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
        dense = dict(zip(axes, c_strides(tuple(value.shape[axis] for axis in axes)), strict=True))
        in_bytes = tuple(dense[axis] * value.dtype.itemsize for axis in sorted(axes))
        return results.in_memory(self.value.array, Value(value.dtype, value.shape, in_bytes))

    def mirror(self) -> NDArray[Any]:
        with lock:
            return self._mirror()

    def _mirror(self) -> NDArray[Any]:
        value = self.value.formula.value
        layout, offset, length = _packed(value, self._assumed_strides() or c_strides(value.shape))
        buffer = np.empty(length, value.dtype)
        schedulers.current().write(self.value.array, _over(buffer, layout, offset))
        buffer.flags.writeable = False
        array, key = _over(buffer, layout, offset), id(buffer)
        _mirrors[key] = Mirror(
            self.storage, self.path, layout, offset, weakref.ref(buffer), weakref.ref(array)
        )
        self.storage.users[key] = self.path
        weakref.finalize(buffer, _forget, key)
        return array


def mirror_of(array: Any) -> Mirror | None:
    """The mirror that an array is, or is a view of."""
    return _mirrors.get(id(array.base)) if type(array) is np.ndarray else None


def write_through(target: NDArray[Any], write: Callable[[NDArray[Any]], Any]) -> Any:
    """Has `write` change a view of a mirror, and stores the change into the large result. Hold `lock`."""
    mirror, buffer = mirror_of(target), target.base
    assert isinstance(buffer, np.ndarray)
    if mirror is None:  # another thread has dropped all that shared its storage
        return write(target)
    mirror.storage.check_store(mirror.path)
    mirror.storage.shorten()
    contents, writable = _contents_of(mirror, buffer), _writable(buffer, target.view)
    before = contents.copy()
    try:
        result = write(writable)
        mirror.storage.store(mirror.path, results.frozen(formulas.leaf(contents)))
    except BaseException:
        contents[...] = before
        raise
    return target if result is writable else result
