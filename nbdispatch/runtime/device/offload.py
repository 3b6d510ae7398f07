"""Running a launch on a device, from host arrays to host arrays, and recovering when that fails."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import costs, reasons
from nbdispatch.backends.base import Call, Launch
from nbdispatch.backends.device import AsView, CallLaunch, Demand, Device, DeviceLost, KernelLaunch
from nbdispatch.backends.nested import is_host_array, replace_arrays
from nbdispatch.program.ir import DType, Kernel, Place, Value
from nbdispatch.reasons import Refusal
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.device.table import Array, DeviceTable
from nbdispatch.runtime.errors import DataLostError
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule, rules
from nbdispatch.runtime.stats import counters
from nbdispatch.runtime.stats.counters import Shares

Booking = Callable[[Any], tuple[float, Callable[[float], None]]]
"""From a launch's result: the seconds that it is thought to gain, and what counts it once it is timed."""

_LONGEST_MESSAGE = 120


class Failure(Refusal):
    """A device's error, which becomes a rule once another backend has done the work."""

    rule: LearnedRule


def _is_device_array(value: object) -> bool:
    return type(value) is AsView or (
        hasattr(value, "strides") and not isinstance(value, np.ndarray | np.generic)
    )


class Offload:
    """One site on one device. Whatever goes wrong becomes a Refusal, unless data was lost."""

    def __init__(
        self, device: Device, op: str, dtypes: Sequence[DType], place: Place, may_retreat: bool
    ) -> None:
        self.device, self.op, self.place, self.may_retreat = device, op, place, may_retreat
        self.rule_key = device.name, op, tuple(dtype.name for dtype in dtypes)

    def prepare(self, work: Kernel | Call) -> Launch:
        launch: Launch = self._guarded(partial(self.device.prepare, work))
        return launch

    def check(self) -> None:
        if self.device.missing():
            raise Refusal(self.device.absence())
        if rule := rules._find(self.rule_key):
            raise Refusal(reasons.LEARNED(rule.reason))

    def run(
        self, launch: Launch, arguments: Any, arrays: Sequence[Array], written: Sequence[Array], book: Booking
    ) -> Any:
        """`arguments` are the launch's, positional and named. `arrays` are those in them, with `written`."""
        self.check()
        table = residency.of_thread()
        account, started = table.account(self.place, self.op), time.perf_counter() - table.spent
        if self.may_retreat:
            table.check_trip(account, arrays)
        account.visits += 1
        run = partial(self._run, table, account, launch, arguments, arrays, written, book)

        def attempt() -> Any:
            try:
                return run()
            except MemoryError:
                table.evict(self.place, reasons.NO_ROOM, keep=arrays)
            return run()

        table.operands.append(arrays)
        try:
            table.use(self.device, self.place)
            if table.onlooker and written:  # it would go home whole, over what else was written meanwhile
                raise Refusal(table.onlooker)
            return self._guarded(attempt)
        finally:
            table.operands.pop()
            if table.onlooker:
                table.barrier(self.place)
            table.spent = time.perf_counter() - started

    def _guarded(self, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (Refusal, DataLostError):
            raise
        except MemoryError:
            raise Refusal(reasons.OUT_OF_MEMORY) from None
        except DeviceLost as error:
            residency.of_thread().lose(self.device, error)
            raise Refusal(self.device.absence()) from None
        except Exception as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Failure:
        failure = Failure(reasons.FAILED(self.device.name, type(error).__name__))
        message = str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE]
        failure.rule = LearnedRule(*self.rule_key, f"{failure.reason}: {message}")
        return failure

    def _run(
        self,
        table: DeviceTable,
        account: "hooks.Account",
        launch: Launch,
        arguments: Any,
        arrays: Sequence[Array],
        written: Sequence[Array],
        book: Booking,
    ) -> Any:
        entries = dict(zip(map(id, arrays), table.place(arrays, account), strict=True))
        args, kwargs = replace_arrays(
            arguments, lambda array: table.view(entries[id(array)], array), lambda value: id(value) in entries
        )
        targets, stop = [entries[id(array)] for array in written], self.device.start_timer()
        try:
            result = launch(*args, **kwargs)
            for target in targets:
                table.written(target, account)
        except BaseException:
            for target in targets:
                table.abandon(target)
            raise
        # From here on the op has happened, and must not be run again whatever else fails.
        result = replace_arrays(result, partial(table.adopt, account), _is_device_array)
        gain, count = book(result)
        table.credit(account, gain)
        for entry in entries.values():
            entry.touches *= gain <= 0
        _count_when_done(table, stop, count)
        return result


def _count_when_done(table: DeviceTable, stop: Callable[[], Any], count: Callable[[float], None]) -> None:
    try:
        seconds = stop()
    except Exception as error:
        table.lose(table.device, error)
    else:
        table.count_when_done(seconds, count)


def _longer(countdown: int) -> int:
    """Timing a launch costs more than making it, so ever fewer are timed, and stand for the rest."""
    return min(4 * countdown + 3, costs.MOST_UNTIMED_LAUNCHES)


def kernel_launch(offload: Offload, kernel: Kernel, shares: Shares) -> Launch:
    """Once it has run, the hooks repeat it themselves."""
    launch, result, gain = offload.prepare(kernel), kernel.root.result, Demand.of(kernel).gain
    countdown = -1  # the first launch may compile, so its time stands for no other

    def store(*operands: Any) -> None:
        launch(*operands)

    def count(repeat: "hooks.Repeat | None", seconds: float) -> None:
        untimed = 0
        if repeat:
            untimed, repeat.untimed, repeat.seconds = repeat.untimed, 0, seconds
        counters.count(shares, seconds * (1 + untimed))

    def first(repeat: "hooks.Repeat", operands: tuple[Any, ...]) -> Any:
        nonlocal countdown
        arrays = [operand for operand in operands if is_host_array(operand) and operand.ndim]
        written = operands[-1:] if kernel.target else ()
        booked = gain, partial(count, repeat if countdown >= 0 else None)
        made = offload.run(store if written else launch, (operands, {}), arrays, written, lambda _: booked)
        table, countdown = residency.of_thread(), _longer(countdown) if countdown >= 0 else 0
        if countdown and not repeat.at and isinstance(launch, KernelLaunch):
            with suppress(Exception):  # it leans on more of its library than a launch does
                repeat.at = launch.repeater()
        if repeat.at and not table.onlooker:
            repeat.account, repeat.epoch = table.account(offload.place, offload.op), table.epoch
            repeat.countdown = countdown
        return written[0] if written else made

    return hooks.Repeat(
        first=first,
        shares=shares,
        dtype=result.dtype,
        shape=result.shape,
        strides=result.strides,
        stores=kernel.target is not None,
        may_retreat=offload.may_retreat,
        gain=gain,
    )


class RepeatedCall:
    """A call that a device has made, for other arrays of the same types that it has."""

    def __init__(
        self,
        offload: Offload,
        launch: CallLaunch,
        call: Call,
        arrays: Sequence[Array],
        gain: float,
        counter: "hooks.Counter",
    ) -> None:
        """Raises KeyError unless `arrays` are all that the call has."""
        numbers = {id(array): number for number, array in enumerate(arrays)}
        self.order: list[int] = []
        replace_arrays(call.arguments, lambda array: self.order.append(numbers[id(array)]), is_host_array)
        self.target = numbers[id(call.target)] if call.op.writes_first else None
        self.values, self.nbytes = list(map(Value.of, arrays)), sum(array.nbytes for array in arrays)
        self.offload, self.perform, self.gain, self.counter = offload, launch.repeater(), gain, counter
        self.table = residency.of_thread()
        self.account = self.table.account(offload.place, offload.op)
        self.seconds, self.untimed, self.countdown, self.stretch = 0.0, 0, 0, 0

    def __call__(self, arrays: list[Array]) -> "hooks.Outcome | None":
        """None leaves it to the long way, which is the one that knows what to do about failures."""
        table, account, device = self.table, self.account, self.offload.device
        entries: list[Any] = list(map(table.find, arrays))
        for entry in entries:
            if entry is None or entry.buffer is None:
                return None
            entry.touches *= self.gain <= 0
        if hooks.check_warnings() or (self.offload.may_retreat and table.is_losing(account)):
            return None
        started = time.perf_counter() - table.spent
        table.operands.append(arrays)
        try:
            views = list(map(table.view, entries, arrays, self.values))
            stop = None if self.countdown else device.start_timer()
            result = self.perform([views[number] for number in self.order])
            if self.target is not None:
                table.mark_written(entries[self.target], account)
        except Exception:
            return None
        except BaseException:
            if self.target is not None:
                table.mark_written(entries[self.target], account)
            raise
        finally:
            table.operands.pop()
        if type(result) is type(views[0]):
            result = table.adopt(account, result)
            nbytes = self.nbytes + result.nbytes
        else:
            result = replace_arrays(result, partial(table.adopt, account), _is_device_array)
            nbytes = self.nbytes + sum(part.nbytes for part in arrays_of(result))
        account.visits += 1
        table.credit(account, self.gain)
        if stop:
            self.countdown = self.stretch = _longer(self.stretch)
            _count_when_done(table, stop, partial(self._count, nbytes))
        else:
            self.countdown -= 1
            self.untimed += not self.seconds
            self.counter.count(nbytes, self.seconds)
        table.spent = time.perf_counter() - started
        return hooks.Outcome(result=result, backend=device.name)

    def _count(self, nbytes: int, seconds: float) -> None:
        self.counter.count(nbytes, seconds * (1 + self.untimed))
        self.seconds, self.untimed = seconds, 0


def arrays_of(result: Any) -> list[Any]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [part for part in parts if isinstance(part, (np.ndarray, np.generic))]
