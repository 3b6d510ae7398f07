"""Which arrays have a copy on a device, and which side is current.

A device's result is a real ndarray whose memory is stale, plus an entry here. An entry covers all the
memory of the array that owns it, and is found by address, since `.base` does not always lead to the
owner. A view on the device is the same offset and strides over the entry's buffer. While an entry
exists its buffer is current. Each thread has its own table, and no entry outlives its cell.
"""

import bisect
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import costs, reasons
from nbdispatch.backends.device import POISON, AsView, Device, DeviceArray, DeviceLost
from nbdispatch.backends.nested import is_host_array
from nbdispatch.program.ir import Place
from nbdispatch.program.views import base_of
from nbdispatch.reasons import Reason
from nbdispatch.runtime.device import harmless, onlookers
from nbdispatch.runtime.errors import DataLostError
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.sites import type_of
from nbdispatch.runtime.stats import counters

Array = NDArray[Any]

_TIMERS_KEPT = 512
_ALIGNMENT = 16


@dataclass(eq=False)
class Allocation:
    start: int
    end: int
    buffer: DeviceArray
    owner: Callable[[], Array | None] | None
    """None for memory that is on the device for one op only."""
    stale: bool = False
    written_at: set[Place] = field(default_factory=set)
    elements_fetched: int = 0


def _memory(start: int, end: int) -> NDArray[np.uint8]:
    """The caller keeps the owner alive."""
    interface = {"version": 3, "typestr": "|u1", "shape": (end - start,), "data": (start, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def owner_of(array: Array) -> Array | None:
    base = base_of(array)
    return base if type(base) is np.ndarray and base.flags.owndata else None


def _where(place: Place | None) -> str:
    return "the end of the cell" if not place else f"line {place.line}" if place.line else "a call"


class Residency:
    def __init__(self) -> None:
        self.device: Device
        """Set by `use`, before there is any entry."""
        self.entries: dict[int, Allocation] = {}
        self.starts: list[int] = []
        self.timers: deque[tuple[Callable[[], float], counters.Shares]] = deque()
        self.lost: list[Reason] = []
        self.operands: list[Sequence[Array]] = []
        """Of the ops under way. A barrier can come even then, as when a generator is collected."""
        self.is_active = False
        self.onlooker: Reason | None = None
        """While it is active: why nothing may stay on the device after its op."""

    def _insist_on_loss(self) -> None:
        """Again and again, in case the user's code has swallowed the error."""
        if self.lost:
            raise DataLostError(str(self.lost[-1]))

    def use(self, device: Device, place: Place) -> None:
        self._insist_on_loss()
        if device is not getattr(self, "device", None):
            self.evict(place, reasons.UNSEEN_CODE)
            self.device = device
        if not self.is_active:
            self.onlooker = onlookers.find()
            self.is_active = True
            hooks.set_residency(self)

    # The table

    def find(self, array: Array) -> Allocation | None:
        self._insist_on_loss()
        _, low, high = hooks.extent(array)
        index = bisect.bisect_right(self.starts, low)
        entry = self.entries.get(self.starts[index - 1]) if index else None
        return entry if entry and low < high <= entry.end else None

    def holds(self, array: Array) -> bool:
        return self.find(array) is not None

    def _add(self, owner: Array, buffer: DeviceArray) -> Allocation:
        _, start, end = hooks.extent(owner)
        entry = self.entries[start] = Allocation(
            start, end, buffer, weakref.ref(owner, lambda _: self._forget(start))
        )
        bisect.insort(self.starts, start)
        return entry

    def _forget(self, start: int) -> None:
        if entry := self.entries.pop(start, None):
            self.starts.remove(start)
            entry.owner = entry.buffer = None

    # Copies

    def _copy(
        self, op: str, entry: Allocation, start: int, end: int, place: Place | None, why: Reason
    ) -> None:
        buffer = self.device.view(entry.buffer, start - entry.start, type_of(memory := _memory(start, end)))
        started = time.perf_counter()
        (self.device.upload if op == "to_device" else self.device.download)(buffer, memory)
        seconds = 0.0 if self.device.is_simulated else time.perf_counter() - started
        counters.shared_counter(place, op, self.device.name, why(_where(place))).count(end - start, seconds)

    def _download(self, entry: Allocation, start: int, end: int, place: Place | None, why: Reason) -> None:
        owner = entry.owner and entry.owner()  # keeps the memory alive
        try:
            try:
                self._copy("to_host", entry, start, end, place, why)
            except (MemoryError, ImportError):  # the data is still there
                self._copy("to_host", entry, start, end, place, why)
        except Exception as error:
            self.lose(self.device, error, also=[entry])
        del owner

    def _refresh(self, entry: Allocation, place: Place | None, why: Reason) -> None:
        if entry.stale and entry.buffer is not None:
            self._download(entry, entry.start, entry.end, place, why)
            entry.stale = False
            entry.written_at.clear()

    def place(self, arrays: Sequence[Array], where: Place) -> list[Allocation]:
        """An entry for each array, uploading what is not there."""
        for array in arrays:
            owner = owner_of(array)
            if owner is not None and not self.holds(array):
                _, low, high = hooks.extent(array)
                _, start, end = hooks.extent(owner)
                if high - low >= costs.VIEW_WORTH_ITS_OWNER * (end - start) and start % _ALIGNMENT == 0:
                    self._add(owner, self._uploaded(start, end, where).buffer)
        passing = cache(partial(self._uploaded, place=where))  # one copy of an array that is given twice
        return [self.find(array) or passing(*hooks.extent(array)[1:]) for array in arrays]

    def _uploaded(self, start: int, end: int, place: Place) -> Allocation:
        entry = Allocation(start, end, self.device.allocate(end - start), None)
        self._copy("to_device", entry, start, end, place, reasons.UPLOAD)
        return entry

    def view(self, entry: Allocation, array: Array) -> DeviceArray:
        return self.device.view(entry.buffer, hooks.extent(array)[0] - entry.start, type_of(array))

    def written(self, entry: Allocation, place: Place) -> None:
        """The device has newer data than the host."""
        was_stale, entry.stale, entry.elements_fetched = entry.stale, True, 0
        entry.written_at.add(place)
        if entry.owner is None:
            self._refresh(entry, place, reasons.PASSING_MEMORY)
        elif self.device.is_simulated and not was_stale:
            _memory(entry.start, entry.end).fill(POISON)

    def abandon(self, entry: Allocation) -> None:
        """After an op that may or may not have written: keep one side only."""
        if not entry.stale and entry.owner:
            self._forget(entry.start)

    def adopt(self, place: Place, result: DeviceArray) -> Array:
        """The host's array for a device's result."""
        if type(result) is AsView:
            return self.adopt(place, result.array).view()
        array: Array = np.ndarray(result.shape, result.dtype, strides=result.strides or None)
        self.written(self._add(array, result), place)
        return array

    def bring_home(self, arrays: Iterable[Array], place: Place | None, why: Reason) -> None:
        for entry in filter(None, map(self.find, arrays)):
            self._refresh(entry, place, why)

    def before_host(self, read: Iterable[Any], written: Iterable[Any], place: Place, op: str) -> None:
        why = reasons.HOST_RUNS("{}", op)
        self.bring_home(filter(is_host_array, read), place, why)
        for entry in filter(None, map(self.find, filter(is_host_array, written))):
            self._refresh(entry, place, why)
            self._forget(entry.start)

    def evict(self, place: Place | None, why: Reason, keep: Iterable[Array] = ()) -> None:
        kept = set(map(self.find, keep))
        for entry in list(self.entries.values()):
            if entry not in kept:
                self._refresh(entry, place, why)
                self._forget(entry.start)

    def read_element(self, element: Array, place: Place) -> None:
        """`element` is a view of it. A few are cheaper than the whole array."""
        if (entry := self.find(element)) and entry.stale:
            entry.elements_fetched += 1
            if entry.elements_fetched > costs.ELEMENTS_FETCHED_SINGLY:
                self._refresh(entry, place, reasons.MANY_ELEMENTS)
            else:
                self._download(entry, *hooks.extent(element)[1:], place, reasons.ONE_ELEMENT)

    # Time

    def count_when_done(self, seconds: Callable[[], float], shares: counters.Shares) -> None:
        """Asking for a time waits for the work, so only times long past are asked for."""
        self.timers.append((seconds, shares))
        if len(self.timers) > _TIMERS_KEPT:
            self._count_oldest()

    def _count_oldest(self) -> None:
        seconds, shares = self.timers.popleft()
        try:
            counters.count(shares, seconds())
        except DeviceLost as error:
            self.lose(self.device, error)

    # Failure

    def lose(self, device: Device, error: Exception, also: Iterable[Allocation] = ()) -> None:
        """Disable the device. Raises if it held the only copy of anything."""
        device.disable(error)
        if device is not getattr(self, "device", None):
            return
        stale = [entry for entry in {*self.entries.values(), *also} if entry.stale]
        for entry in stale:
            if entry.owner is None or (owner := entry.owner()) is not None:
                _memory(entry.start, entry.end).fill(POISON)
            owner = None  # noqa: F841
        places = sorted(
            {place for entry in stale for place in entry.written_at}, key=lambda place: place.line
        )
        makers = ", ".join(dict.fromkeys(map(_where, places)))
        for start in list(self.entries):
            self._forget(start)
        self.timers.clear()
        if stale:
            self.lost.append(reasons.DATA_LOST(error.__cause__ or error, makers))
            raise DataLostError(str(self.lost[-1])) from None

    # What the hooks call before code that they cannot see

    def barrier(self, place: Place | None) -> None:
        why = reasons.ONLOOKER("{}", self.onlooker) if self.onlooker else reasons.UNSEEN_CODE
        why, operands = why if place else reasons.CELL_ENDS, list(chain(*self.operands))
        self.bring_home(operands, place, why)
        self.evict(place, why, keep=operands)
        while self.timers:
            self._count_oldest()
        self._insist_on_loss()
        if not self.operands:
            self.is_active = False
            hooks.set_residency(None)

    def _before_reading(self, place: Place, arrays: harmless.Arrays | None) -> None:
        if arrays is None:
            self.barrier(place)
        else:
            self.bring_home(arrays, place, reasons.HOST_READS)

    def before_call(self, place: Place, callee: object, args: tuple[Any, ...]) -> None:
        self._before_reading(place, harmless.read_by_call(callee, args))

    def before_next(self, place: Place, iterator: object) -> None:
        self._before_reading(place, harmless.read_by_iterating(iterator))

    def before_use(self, place: Place, value: object) -> None:
        self._before_reading(place, harmless.arrays_in([value]))

    before_format = before_use

    def before_test(self, place: Place, value: object) -> None:
        if type(value) is np.ndarray and value.size > 1:  # has no truth, but can be unpacked
            self.before_next(place, value)
        elif type(value) not in harmless.CONTAINERS:
            self.before_use(place, value)

    def before_store(self, place: Place, container: object) -> None:
        if type(container) not in (list, dict):
            self.barrier(place)

    def finish(self) -> None:
        """At the end of a cell, whose summary must tell of any data that was lost."""
        onlookers.forget_classes()
        try:
            self.barrier(None)
        except DataLostError:
            while self.lost:
                counters.note(None, self.lost.pop(0))
            self.barrier(None)


_local = threading.local()


def of_thread() -> Residency:
    if not hasattr(_local, "residency"):
        _local.residency = Residency()
    residency: Residency = _local.residency
    return residency


def holds_any(values: Iterable[Any]) -> bool:
    table = of_thread()
    return table.is_active and any(map(table.holds, filter(is_host_array, values)))
