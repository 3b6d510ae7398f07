"""What a large result shares with its views, so that a store into one shows in all.

A view that fits in memory is handed out as a *mirror*: an ndarray that each store brings up to date. It is
read-only while anything else shares the storage, since we would not hear of a write to it. Some code writes
all the same, so each op on the storage first stores what has changed in any mirror whose checksum differs.
"""

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.dask import formulas, results, schedulers
from nbdispatch.backends.dask.formulas import Chunked, Formula
from nbdispatch.backends.dask.steps import Index, ReadOnly, Reshape, ViewStep, c_strides
from nbdispatch.program.ir import Shape, Value
from nbdispatch.program.layout import dense
from nbdispatch.program.views import as_bits, checksum

Path = tuple[ViewStep, ...]

_MAY_BE_COPY = (
    "NumPy's reshape or ravel gives a view or a copy here, by a memory order that a large result does not "
    "have, so it is unknown what this store should change. Call .copy() on the array before you reshape it"
)
_NO_ORDER = (
    "this op follows the order of the elements in memory, which is not known for this large result. "
    "Name the order 'C' or 'F' instead of 'K' or 'A', or call .copy() on the array first, for C order"
)
_TWO_WRITES = (
    "an element of a large result was changed through two of its views, and the second change is lost. "
    "Store into the large result itself, or do so in a cell dispatched to dask"
)

lock = threading.RLock()
"""Held by a store from its first read to its last write. One serves all, since a store reads other storages.
Whoever holds it must not wait for a task of the user's, which may need it."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@dataclass(eq=False)
class Mirror:
    storage: "LargeStorage"
    path: Path
    layout: Value
    offset: int
    buffer: "weakref.ref[NDArray[Any]]"
    """The base of the array that was handed out, and so of every view of that."""
    handed_out: "weakref.ref[NDArray[Any]]"
    memory: NDArray[np.uint8]
    """The buffer's bytes, which outlive it until they are known to be unchanged."""
    checksum: int

    @property
    def contents(self) -> NDArray[Any]:
        return _over(self.memory, self.layout, self.offset)

    def has_changed(self) -> bool:
        return checksum(self.memory) != self.checksum

    def accept(self) -> None:
        self.checksum = checksum(self.memory)


_mirrors: dict[int, Mirror] = {}
"""By the id of the buffer."""


def _over(buffer: NDArray[Any], layout: Value, offset: int) -> NDArray[Any]:
    return np.ndarray(layout.shape, layout.dtype, buffer, offset, layout.strides)


def _writable(buffer: Any, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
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
        if mirror.has_changed():
            mirror.storage.dropped.append(mirror)
        mirror.storage.leave(key)


def is_read_only(path: Path) -> bool:
    return any(isinstance(step, ReadOnly) for step in path)


def _last_doubt(path: Path) -> ViewStep | None:
    return next((step for step in reversed(path) if isinstance(step, Reshape) and step.may_be_copy), None)


def lies_in(inner: Path, outer: Path) -> bool:
    """Whether it is known to."""
    rest = inner[len(outer) :]
    return inner[: len(outer)] == outer and not is_read_only(rest) and _last_doubt(rest) is None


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


class LargeStorage:
    def __init__(self, value: Chunked, in_c_order: bool) -> None:
        self.value = value
        self.in_c_order = in_c_order or len(value.formula.shape) < 2
        """Whether NumPy's array is known to be."""
        self.users: dict[int, Path] = {}
        """The views and the mirrors that are alive, by id."""
        self.dropped: list[Mirror] = []
        """Mirrors that went out of use with a change that is yet to be stored."""
        self.last_copy: tuple[Path, Path] | None = None
        """From which view to which, if that was the latest store."""

    def leave(self, key: int) -> None:
        """A mirror that is left alone becomes an array like any other."""
        self.users.pop(key, None)
        if len(users := list(self.users.items())) != 1:
            return
        last, path = users[0]
        if not is_read_only(path) and (mirror := _mirrors.pop(last, None)):
            for array in (mirror.buffer(), mirror.handed_out()):
                if array is not None:
                    array.flags.writeable = True

    def _live_mirrors(self) -> list[Mirror]:
        return list(filter(None, map(_mirrors.get, list(self.users))))

    def is_mirrored(self, path: Path) -> bool:
        return not all(_are_apart(path, mirror.path) for mirror in self._live_mirrors())

    def _read(self, path: Path, whole: Formula) -> Any:
        return results.in_memory(results.chunked(_along(path, whole)[-1]))

    def catch_up(self) -> None:
        """Stores what has been written to mirrors behind our back."""
        if not any(map(Mirror.has_changed, self._live_mirrors())) and not self.dropped:
            return
        with lock:
            before, dropped = self.value.formula, list(self.dropped)
            mirrors = dict.fromkeys(filter(Mirror.has_changed, (*self._live_mirrors(), *dropped)))
            changes = [(each, each.contents.copy(), self._read(each.path, before)) for each in mirrors]
            with results.all_or_nothing():
                del self.dropped[: len(dropped)]
                for mirror, _, old in changes:
                    mirror.contents[...] = old
                    mirror.accept()
                for mirror, new, old in changes:
                    self._merge(mirror.path, new, old)

    def _merge(self, path: Path, new: NDArray[Any], old: NDArray[Any]) -> None:
        """Bit by bit, so that a NaN is the same as itself."""
        written, now = as_bits(new) != as_bits(old), self._read(path, self.value.formula)
        if (as_bits(now) != as_bits(old))[written].any():
            raise ValueError(_TWO_WRITES)
        if written.any():
            self.store(path, results.frozen(formulas.leaf(np.where(written, new, now))))

    def shorten(self) -> None:
        value = self.value
        if value.array.ndim and value.array.size and results.is_too_long(value):
            with lock:
                if results.is_too_long(self.value):
                    self.value = results.with_array(results.kept(self.value.array))

    def check_store(self, path: Path) -> None:
        if is_read_only(path):
            raise ValueError("assignment destination is read-only")
        if len(set(map(_last_doubt, list(self.users.values())))) > 1:
            raise ValueError(_MAY_BE_COPY)

    def store(self, path: Path, value: Formula) -> None:
        """`value` is frozen, and has the view's shape and dtype. Nothing changes until all is computed."""
        with lock:
            self.check_store(path)
            parents = _along(path[:-1], self.value.formula)[: len(path)]
            for step, parent in reversed(list(zip(path, parents, strict=True))):
                value = step.put(parent, value)
            changed, updates = results.with_array(value), []
            for mirror in self._live_mirrors():
                if (buffer := mirror.buffer()) is not None and not _are_apart(path, mirror.path):
                    # `buffer` keeps the mirror in use.
                    updates.append((mirror, buffer, self._read(mirror.path, value)))
            with results.all_or_nothing():
                self.value, self.last_copy = changed, None
                for mirror, _, contents in updates:
                    mirror.contents[...] = contents
                    mirror.accept()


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

    def __init__(
        self, storage: LargeStorage, path: Path = (), seen: tuple[Chunked, Chunked] | None = None
    ) -> None:
        self.storage, self.path = storage, path
        self._seen = seen or (storage.value, storage.value)
        """A value of the storage and the view's value then: one pair, so that threads cannot mix them."""
        storage.users[id(self)] = path
        weakref.finalize(self, storage.leave, id(self))

    def _look(self) -> tuple[Chunked, Chunked]:
        seen, source = self._seen, self.storage.value
        if seen[0] is not source:
            value = results.with_array(_along(self.path, source.formula)[-1]) if self.path else source
            self._seen = seen = source, value
        return seen

    @property
    def value(self) -> Chunked:
        return self._look()[1]

    def check_store(self) -> None:
        self.storage.check_store(self.path)

    def then(self, step: ViewStep) -> "View":
        source, value = self._look()
        return View(self.storage, (*self.path, step), (source, results.with_array(step.get(value.formula))))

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
        return results.in_memory(self.value.array, dense(value.dtype, value.shape, axes))

    def mirror(self, writable: bool = False) -> NDArray[Any]:
        with lock:
            array = self._mirror()
        if writable and not is_read_only(self.path):
            _writable(array.base, lambda: array)
        return array

    def _mirror(self) -> NDArray[Any]:
        value = self.value.formula.value
        layout, offset, length = _packed(value, self._assumed_strides() or c_strides(value.shape))
        memory = np.zeros(length * value.dtype.itemsize, np.uint8)
        buffer = np.frombuffer(memory.data, value.dtype)  # by a memoryview, to be the base of its views
        schedulers.current().write(self.value.array, _over(buffer, layout, offset))
        buffer.flags.writeable = False
        array, key = _over(buffer, layout, offset), id(buffer)
        references = weakref.ref(buffer), weakref.ref(array)
        _mirrors[key] = Mirror(self.storage, self.path, layout, offset, *references, memory, checksum(memory))
        self.storage.users[key] = self.path
        weakref.finalize(buffer, _forget, key).atexit = False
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
    mirror.storage.catch_up()
    mirror.storage.shorten()
    contents, writable = mirror.contents, _writable(buffer, target.view)
    before = contents.copy()
    try:
        result = write(writable)
        mirror.storage.store(mirror.path, results.frozen(formulas.leaf(contents)))
    except BaseException:
        contents[...] = before
        raise
    return target if result is writable else result
