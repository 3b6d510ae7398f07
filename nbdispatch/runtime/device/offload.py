"""Running one kernel or one op on a device, and recovering when that fails."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Refusal
from nbdispatch.backends.device import Device, DeviceArray, DeviceLost
from nbdispatch.program.ir import Place
from nbdispatch.runtime import machine
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.device.residency import Array, Residency
from nbdispatch.runtime.errors import DataLostError
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule, rules
from nbdispatch.runtime.stats import counters

_LONGEST_MESSAGE = 120


class Failure(str):
    """The reason for falling back after a device's error. It becomes a rule once NumPy has succeeded."""

    rule: LearnedRule

    def confirm(self) -> None:
        machine.log.info("%s is kept off %s: %s", self.rule.op, self.rule.backend, self.rule.reason)
        rules._learn(self.rule)


def failure(device: Device, op: str, dtypes: tuple[str, ...], error: Exception) -> Failure:
    message = str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE]
    reason = Failure(f"{device.name} failed with {type(error).__name__}")
    reason.rule = LearnedRule(device.name, op, dtypes, f"{reason}: {message}")
    return reason


def replace_arrays(value: Any, change: Callable[[Any], Any], is_array: Callable[[Any], bool]) -> Any:
    if is_array(value):
        return change(value)
    if isinstance(value, dict):
        return {key: replace_arrays(item, change, is_array) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    return rebuilt(value, [replace_arrays(item, change, is_array) for item in value])


def rebuilt(model: Any, items: Iterable[Any]) -> Any:
    """A list, tuple or named tuple like `model`."""
    return getattr(type(model), "_make", list if isinstance(model, list) else tuple)(items)


def is_host_array(value: object) -> bool:
    return type(value) is np.ndarray


def _is_device_array(value: object) -> bool:
    return hasattr(value, "strides") and not isinstance(value, np.ndarray | np.generic)


class Work:
    """Something for a device to do, and what a rule about it would name."""

    def __init__(self, device: Device, op: str, dtypes: tuple[str, ...], place: Place) -> None:
        self.device, self.op, self.dtypes, self.place = device, op, dtypes, place

    def obstacle(self) -> str | None:
        if machine.missing(self.device):
            return reasons.NO_GPU
        return rules._reason(self.device.name, self.op, self.dtypes)

    def attempt(
        self,
        arrays: Sequence[Array],
        target: Array | None,
        run: Callable[[list[DeviceArray]], Any],
        shares: Callable[[Any], counters.Shares],
    ) -> tuple[Any, str] | str:
        """The result, in host arrays, or why the CPU must do the work. `target` is among `arrays`."""
        table = residency.of_thread()
        table.use(self.device, self.place)
        work = partial(self._run, table, arrays, target, run, shares)
        if not (onlooker := table.onlooker):
            return self._recovering(table, arrays, work)
        # A store goes home as a whole stretch of memory, over whatever else was written there meanwhile.
        outcome = self._recovering(table, arrays, work) if target is None else onlooker
        table.barrier(self.place)
        return outcome

    def _recovering(
        self, table: Residency, arrays: Sequence[Array], work: Callable[[], Any]
    ) -> tuple[Any, str] | str:
        try:
            try:
                return work(), self.device.name
            except MemoryError:
                table.evict(self.place, "needs its room on the device", keep=arrays)
            return work(), self.device.name
        except Refusal as refusal:
            return str(refusal)
        except MemoryError:
            return reasons.OUT_OF_MEMORY
        except DeviceLost as error:
            table.lose(error)
            return reasons.NO_GPU
        except DataLostError:
            raise
        except Exception as error:
            return failure(self.device, self.op, self.dtypes, error)

    def _run(
        self,
        table: Residency,
        arrays: Sequence[Array],
        target: Array | None,
        run: Callable[[list[DeviceArray]], Any],
        shares: Callable[[Any], counters.Shares],
    ) -> Any:
        entries = table.place(arrays, self.place)
        views = list(map(table.view, entries, arrays))
        written = dict(zip(map(id, arrays), entries, strict=True)).get(id(target))
        stop = self.device.start_timer()
        try:
            result = run(views)
            if written:
                table.written(written, self.place)
        except BaseException:
            if written:
                table.abandon(written)
            raise
        # From here on the op has happened, and must not be run again whatever else fails.
        result = (
            target
            if written
            else replace_arrays(result, lambda array: table.adopt(array, self.place), _is_device_array)
        )
        try:
            seconds = stop()
        except Exception as error:
            table.lose(error)
        else:
            table.count_when_done(seconds, shares(result))
        return result
