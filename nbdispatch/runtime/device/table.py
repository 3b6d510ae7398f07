"""Which arrays have a copy on a device, and which side is current.

A device's result is a real ndarray whose memory is stale, plus an entry here. An entry covers all the
memory of the array that owns it, and is found by address, since `.base` does not always lead to the
owner. A view on the device is the same offset and strides over the entry's buffer. While an entry
exists its buffer is current. Each thread has its own table, and no entry outlives its cell.
"""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbdispatch import costs, reasons
from nbdispatch.backends.device import POISON, AsView, Buffer, Device, DeviceArray, DeviceLost
from nbdispatch.backends.nested import is_host_array
from nbdispatch.program.ir import Place, Value
from nbdispatch.program.views import base_of
from nbdispatch.reasons import Reason, Refusal
from nbdispatch.runtime.device import onlookers
from nbdispatch.runtime.errors import DataLostError
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule, rules
from nbdispatch.runtime.stats import counters

if TYPE_CHECKING:
    from nbdispatch.runtime._hooks import Account, Allocation
    from nbdispatch.runtime._hooks import Residency as _Entries
else:
    _Entries = hooks.Residency if hooks else object

Array = NDArray[Any]
Repeat = Callable[[list[Array]], "hooks.Outcome | None"]

_TIMERS_KEPT, _CALLS_KEPT = 64, 1024
_ALIGNMENT = 16
_epochs = itertools.count(1)


class Blank(NamedTuple):
    """A new array with one value throughout, which is made on the side that first uses it."""

    on_device: Callable[[], DeviceArray]
    on_host: Callable[[Array], None]


def _memory(start: int, end: int) -> NDArray[np.uint8]:
    """The caller keeps the owner alive."""
    interface = {"version": 3, "typestr": "|u1", "shape": (end - start,), "data": (start, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def owner_of(array: Array) -> Array | None:
    base = base_of(array)
    return base if type(base) is np.ndarray and base.flags.owndata else None


def _where(place: Place | None) -> str:
    return "the end of the cell" if not place else f"line {place.line}" if place.line else "a call"


class DeviceTable(_Entries):
    def __init__(self) -> None:
        self.device: Device
        """Set by `use`, before there is any entry."""
        self.entries, self.operands, self.lost, self.spent = [], [], [], 0.0
        self.timers: deque[tuple[Callable[[], float], Callable[[float], None]]] = deque()
        self.calls: dict[Any, Repeat] = {}
        """Those that may be repeated in this epoch."""
        self.is_active = False
        self.onlooker: Reason | None = None
        """While it is active: why nothing may stay on the device after its op."""
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.accounts: dict[tuple[Place, str], Account] = {}
        self.used: set[Device] = set()
        self.balance, self.most_credit = 0.0, costs.MOST_CREDIT
        self._rules: list[LearnedRule] = []
        self.renew()

    def insist_on_loss(self) -> None:
        """Again and again, in case the user's code has swallowed the error."""
        if self.lost:
            raise DataLostError(str(self.lost[-1]))

    def renew(self) -> None:
        """No site may repeat its launch unchecked."""
        self.epoch = next(_epochs)
        self.calls.clear()

    def remember(self, key: Any, repeat: Repeat) -> None:
        if len(self.calls) >= _CALLS_KEPT:
            self.calls.clear()
        self.calls[key] = repeat

    def use(self, device: Device, place: Place) -> None:
        self.insist_on_loss()
        if device is not getattr(self, "device", None):
            self.evict(place, reasons.UNSEEN_CODE)
            self.device, self.poisons = device, device.is_simulated
            self.renew()
        self.used.add(device)
        if not self.is_active:
            self.onlooker = onlookers.find()
            self.is_active = True
            if self.onlooker or self._rules != list(rules):
                self._rules = list(rules)
                self.renew()
            hooks.set_residency(self)

    def holds(self, array: Array) -> bool:
        return (entry := self.find(array)) is not None and entry.buffer is not None

    # Gains and losses

    def account(self, place: Place, op: str) -> "Account":
        return self.accounts.get((place, op)) or self.accounts.setdefault(
            (place, op), hooks.Account(place=place)
        )

    def is_losing(self, account: "Account") -> bool:
        return self.balance < -costs.MOST_DEBT and account.net < 0 and account.visits > costs.FREE_VISITS

    def check_trip(self, account: "Account", arrays: Sequence[Array]) -> None:
        """Refuses for a site that keeps losing by the device. Its data moves to the host."""
        nbytes = sum(array.nbytes for array in arrays)
        if self.is_losing(account):
            account.least_bytes, account.net = costs.TIMES_LARGER_TO_RETURN * nbytes, 0.0
            self.balance = -costs.MOST_DEBT
            self.renew()
        if nbytes < account.least_bytes:
            self.send_home(arrays, account.place, reasons.RETREATS)
            raise Refusal(reasons.NOT_WORTH_THE_TRIP)

    # Copies

    def _copy(
        self, op: str, entry: "Allocation", start: int, end: int, place: Place | None, why: Reason
    ) -> None:
        copy = self.device.upload if op == "to_device" else self.device.download
        started = time.perf_counter()
        copy(entry.buffer + (start - entry.start), _memory(start, end))
        seconds = time.perf_counter() - started
        self.spent += seconds
        counter = counters.shared_counter(place, op, self.device.name, why(_where(place)))
        counter.count(end - start, 0.0 if self.device.is_simulated else seconds)

    def _charge(self, account: "Account", nbytes: int) -> None:
        cost = costs.COPY_SECONDS + nbytes * costs.COPY_SECONDS_PER_BYTE
        self.most_credit = max(self.most_credit, 4 * cost)
        if account.visits > costs.FREE_VISITS:
            self.credit(account, -cost)

    def _download(self, entry: "Allocation", start: int, end: int, place: Place | None, why: Reason) -> None:
        owner = entry.owner and entry.owner()  # keeps the memory alive
        try:
            try:
                self._copy("to_host", entry, start, end, place, why)
            except (MemoryError, ImportError):  # the data is still there
                self._copy("to_host", entry, start, end, place, why)
        except Exception as error:
            self.lose(self.device, error, also=[entry])
        self._charge(entry.writers[-1], end - start)
        del owner

    def _refresh(self, entry: "Allocation", place: Place | None, why: Reason) -> None:
        if entry.blank:
            if entry.owner and (owner := entry.owner()) is not None:
                entry.blank.on_host(owner)
            entry.blank, entry.stale = None, False
            entry.forget()
        elif entry.stale and entry.buffer is not None:
            self._download(entry, entry.start, entry.end, place, why)
            entry.stale, entry.writers = False, ()

    def place(self, arrays: Sequence[Array], account: "Account") -> list["Allocation"]:
        """An entry for each array, uploading what is not there."""
        for array in arrays:
            if entry := self.find(array):
                self.starts_on_device(entry)
            if not self.holds(array) and (owner := owner_of(array)) is not None:
                _, low, high = hooks.extent(array)
                _, start, end = hooks.extent(owner)
                if high - low >= costs.VIEW_WORTH_ITS_OWNER * (end - start) and start % _ALIGNMENT == 0:
                    self.add(owner, self._uploaded(start, end, account).buffer)
        passing = cache(partial(self._uploaded, account=account))  # one copy of an array that is given twice
        return [self.find(array) or passing(*hooks.extent(array)[1:]) for array in arrays]

    def starts_on_device(self, entry: "Allocation") -> bool:
        """Whether it is there, once a blank has been made there. If that fails, it is made on the host."""
        if entry.blank:
            try:
                buffer: Buffer = entry.blank.on_device().data
            except Exception:
                self._refresh(entry, None, reasons.HOST_READS)
            else:
                entry.buffer, entry.address, entry.blank = buffer, buffer.ptr, None
        return entry.buffer is not None

    def _uploaded(self, start: int, end: int, account: "Account") -> "Allocation":
        entry = hooks.Allocation(start=start, end=end, buffer=self.device.allocate(end - start), writers=())
        self._copy("to_device", entry, start, end, account.place, reasons.UPLOAD)
        self._charge(account, end - start)
        return entry

    def view(self, entry: "Allocation", array: Array, value: Value | None = None) -> DeviceArray:
        offset = hooks.extent(array)[0] - entry.start
        return self.device.view(entry.buffer + offset if offset else entry.buffer, value or Value.of(array))

    def written(self, entry: "Allocation", account: "Account") -> None:
        """The device has newer data than the host."""
        self.mark_written(entry, account)
        if entry.owner is None:
            self._refresh(entry, account.place, reasons.PASSING_MEMORY)

    def abandon(self, entry: "Allocation") -> None:
        """After an op that may or may not have written: keep one side only."""
        if not entry.stale:
            entry.forget()

    def adopt(self, account: "Account", result: DeviceArray) -> Array:
        """The host's array for a device's result."""
        if type(result) is AsView:
            return self.adopt(account, result.array).view()
        array: Array = np.ndarray(result.shape, result.dtype, None, 0, result.strides or None)
        self.mark_written(self.add(array, result.data), account)
        return array

    def bring_home(self, arrays: Iterable[Array], place: Place | None, why: Reason) -> None:
        for entry in filter(None, map(self.find, arrays)):
            self._refresh(entry, place, why)

    def send_home(self, arrays: Iterable[Array], place: Place | None, why: Reason) -> None:
        """For good: the host may write to them."""
        for entry in filter(None, map(self.find, arrays)):
            self._refresh(entry, place, why)
            entry.forget()

    def before_host(self, read: Iterable[Any], written: Iterable[Any], place: Place, op: str) -> None:
        if self.entries or self.lost:
            why = reasons.HOST_RUNS("{}", op)
            self.bring_home(filter(is_host_array, read), place, why)
            self.send_home(filter(is_host_array, written), place, why)

    def evict(self, place: Place | None, why: Reason, keep: Iterable[Array] = ()) -> None:
        kept = set(map(self.find, keep))
        for entry in list(self.entries):
            if entry not in kept:
                self._refresh(entry, place, why)
                entry.forget()

    # Single elements. A few are cheaper than the whole array.

    def _stays_after_touch(self, element: Array, place: Place) -> "Allocation | None":
        if entry := self.find(element):
            entry.touches += 1
            if entry.blank or entry.touches > costs.ELEMENTS_TOUCHED_SINGLY:
                self.send_home([element], place, reasons.MANY_ELEMENTS)
                return None
        return entry

    def before_reading_element(self, element: Array, place: Place) -> None:
        """`element` is a view of it."""
        if (entry := self._stays_after_touch(element, place)) and entry.stale:
            self._download(entry, *hooks.extent(element)[1:], place, reasons.ONE_ELEMENT)

    def before_storing_element(self, element: Array, place: Place) -> Callable[[], None] | None:
        """Gives what to call once NumPy has stored it."""
        return (
            partial(self._upload_element, element, place) if self._stays_after_touch(element, place) else None
        )

    def _upload_element(self, element: Array, place: Place) -> None:
        if entry := self.find(element):
            try:
                self._copy("to_device", entry, *hooks.extent(element)[1:], place, reasons.ONE_STORE)
            except Exception:
                value = element.copy()
                self.send_home([element], place, reasons.MANY_ELEMENTS)
                element[...] = value

    # Time

    def count_when_done(self, seconds: Callable[[], float], count: Callable[[float], None]) -> None:
        """Asking for a time waits for the work, so only times long past are asked for."""
        self.timers.append((seconds, count))
        if len(self.timers) > _TIMERS_KEPT:
            self._count_oldest()

    def _count_oldest(self) -> None:
        seconds, count = self.timers.popleft()
        try:
            count(seconds())
        except DeviceLost as error:
            self.lose(self.device, error)

    def count_all(self) -> None:
        while self.timers:
            self._count_oldest()

    def wait(self) -> None:
        """So that the user's clock includes the device's work."""
        try:
            self.device.synchronize()
        except DeviceLost as error:
            self.lose(self.device, error)

    # Failure

    def lose(self, device: Device, error: Exception, also: Iterable["Allocation"] = ()) -> None:
        """Disable the device. Raises if it held the only copy of anything."""
        device.disable(error)
        self.renew()
        if device is not getattr(self, "device", None):
            return
        for entry in [entry for entry in self.entries if entry.blank]:
            self._refresh(entry, None, reasons.HOST_READS)
        stale = [entry for entry in {*self.entries, *also} if entry.stale]
        for entry in stale:
            if entry.owner is None or (owner := entry.owner()) is not None:
                _memory(entry.start, entry.end).fill(POISON)
            owner = None  # noqa: F841
        places = {account.place for entry in stale for account in entry.writers}
        makers = ", ".join(dict.fromkeys(map(_where, sorted(places, key=lambda place: place.line))))
        for entry in list(self.entries):
            entry.forget()
        self.timers.clear()
        if stale:
            self.lost.append(reasons.DATA_LOST(error.__cause__ or error, makers))
            raise DataLostError(str(self.lost[-1])) from None

    # Leaving the device

    def barrier(self, place: Place | None, why: Reason = reasons.UNSEEN_CODE) -> None:
        why = (
            reasons.CELL_ENDS
            if not place
            else reasons.ONLOOKER("{}", self.onlooker)
            if self.onlooker
            else why
        )
        operands = list(filter(is_host_array, itertools.chain(*self.operands)))
        self.bring_home(operands, place, why)
        self.evict(place, why, keep=operands)
        self.count_all()
        self.insist_on_loss()
        if not self.operands:
            self.is_active = False
            hooks.set_residency(None)

    def finish(self) -> None:
        """At the end of a cell, whose summary must tell of any data that was lost."""
        onlookers.forget_classes()
        try:
            self.barrier(None)
        except DataLostError:
            while self.lost:
                counters.note(None, self.lost.pop(0))
            self.barrier(None)
        for device in self.used:
            with contextlib.suppress(Exception):  # the cell's results are safe
                device.release()
        self._start_afresh()
