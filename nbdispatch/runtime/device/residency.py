"""What the hooks tell a thread's table before code that they cannot see, and what comes home for each."""

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.nested import is_host_array
from nbdispatch.program.ir import Place
from nbdispatch.runtime.device import harmless, onlookers, reach
from nbdispatch.runtime.device.table import DeviceTable


class Residency(DeviceTable):
    def _before_reading(self, place: Place, arrays: harmless.Arrays | None) -> None:
        if arrays is None:
            self.barrier(place)
        else:
            self.bring_home(arrays, place, reasons.HOST_READS)

    def _before_writing(self, place: Place, arrays: harmless.Arrays | None, why: reasons.Reason) -> None:
        if arrays is None:
            self.barrier(place, why)
        else:
            self.send_home(arrays, place, why)

    def before_call(self, place: Place, callee: object, args: tuple[Any, ...]) -> None:
        if (arrays := harmless.read_by_call(callee, args)) is None:
            is_fft = reach.package_of(callee) in ("scipy.fft", "scipy.fftpack")
            why = reasons.SCIPY_FFT if is_fft else reasons.UNSEEN_CODE
            self._before_writing(place, reach.of_call(callee, args), why)
        elif harmless.is_clock(callee):
            self.wait()
        else:
            self.bring_home(arrays, place, reasons.HOST_READS)

    def before_manager(self, place: Place, manager: object) -> None:
        if type(manager) not in harmless.SWITCHES:
            self._before_writing(place, reach.of_manager(manager), reasons.UNSEEN_CODE)
            if self.is_active:  # most likely it is a timer
                self.wait()

    def after_manager(self, place: Place) -> None:
        if onlookers.has_warning_handler() or np.geterrcall() is not None:
            self.barrier(place)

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


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.residency = Residency()


_local = _PerThread()


def of_thread() -> Residency:
    return _local.residency


def holds_any(values: Iterable[Any]) -> bool:
    table = of_thread()
    return table.is_active and any(map(table.holds, filter(is_host_array, values)))


def knows_any(values: Iterable[Any]) -> bool:
    """Also new arrays that are on neither side yet."""
    table = of_thread()
    return table.is_active and any(map(table.find, filter(is_host_array, values)))
