"""Running a launch on a device, from host arrays to host arrays, and recovering when that fails."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Call, Launch
from nbdispatch.backends.device import AsView, Device, DeviceLost
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.program.ir import DType, Kernel, Place
from nbdispatch.reasons import Refusal
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.device.residency import Array, Residency
from nbdispatch.runtime.errors import DataLostError
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule, rules
from nbdispatch.runtime.stats.counters import Shares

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

    def __init__(self, device: Device, op: str, dtypes: Sequence[DType], place: Place) -> None:
        self.device, self.place = device, place
        self.rule_key = device.name, op, tuple(dtype.name for dtype in dtypes)

    def prepare(self, work: Kernel | Call) -> Launch:
        launch: Launch = self._guarded(partial(self.device.prepare, work))
        return launch

    def run(
        self,
        launch: Launch,
        arguments: Any,
        arrays: Sequence[Array],
        written: Sequence[Array],
        shares: Callable[[Any], Shares],
    ) -> Any:
        """`arguments` are the launch's, positional and named. `arrays` are those in them, with `written`."""
        if self.device.missing():
            raise Refusal(self.device.absence())
        if rule := rules._find(self.rule_key):
            raise Refusal(reasons.LEARNED(rule.reason))
        table = residency.of_thread()
        run = partial(self._run, table, launch, arguments, arrays, written, shares)

        def attempt() -> Any:
            try:
                return run()
            except MemoryError:
                table.evict(self.place, reasons.NO_ROOM, keep=arrays)
            return run()

        table.operands.append(arrays)
        try:
            table.use(self.device, self.place)
            if (
                table.onlooker and written
            ):  # a store goes home whole, over whatever else was written meanwhile
                raise Refusal(table.onlooker)
            return self._guarded(attempt)
        finally:
            table.operands.pop()
            if table.onlooker:
                table.barrier(self.place)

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
        table: Residency,
        launch: Launch,
        arguments: Any,
        arrays: Sequence[Array],
        written: Sequence[Array],
        shares: Callable[[Any], Shares],
    ) -> Any:
        entries = dict(zip(map(id, arrays), table.place(arrays, self.place), strict=True))
        args, kwargs = replace_arrays(
            arguments, lambda array: table.view(entries[id(array)], array), lambda value: id(value) in entries
        )
        targets, stop = [entries[id(array)] for array in written], self.device.start_timer()
        try:
            result = launch(*args, **kwargs)
            for target in targets:
                table.written(target, self.place)
        except BaseException:
            for target in targets:
                table.abandon(target)
            raise
        # From here on the op has happened, and must not be run again whatever else fails.
        result = replace_arrays(result, partial(table.adopt, self.place), _is_device_array)
        try:
            seconds = stop()
        except Exception as error:
            table.lose(self.device, error)
        else:
            table.count_when_done(seconds, shares(result))
        return result
