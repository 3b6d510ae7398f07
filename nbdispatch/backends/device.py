"""A backend with memory of its own: a GPU, or the simulation of one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.base import Backend
from nbdispatch.program.ir import Value
from nbdispatch.reasons import Reason

POISON = 0xFF
"""Fills memory that holds no values: NaN as any float, and -1 or the largest value as any integer."""

DeviceArray = Any
"""An array in device memory. It has `dtype`, `shape`, `strides` and `nbytes`."""


class DeviceLost(Exception):
    """The device has failed for good, and all that it held is gone."""


@dataclass
class AsView:
    """A call's result that NumPy gives as a view of a temporary: it is never resized or computed into."""

    array: DeviceArray


class Device(Backend, ABC):
    """Its launches have a device array in each array's place, and are asynchronous.

    A kernel's copes with a target that overlaps its inputs. Each array that a launch makes is new and dense,
    and laid out as NumPy's would be; a result with no axes is a NumPy scalar. A call writes to no argument
    but its first, and is refused where NumPy would raise, warn or give a view of an operand.

    Any method may raise MemoryError, or DeviceLost. Every other exception but those of `download`
    means that no existing array was written.
    """

    is_simulated = False
    """Then its copies are not timed, and stale memory is poisoned, so that a missed barrier shows."""
    _failure: str | None = None

    def disable(self, error: Exception) -> None:
        self._failure = f"the device failed ({error.__cause__ or error}). Restart the kernel to use it again"
        logging.getLogger("nbdispatch").warning("%s is disabled: %s", self.name, error)

    def missing(self) -> str | None:
        return self._failure

    def absence(self) -> Reason:
        return reasons.NO_GPU

    @abstractmethod
    def allocate(self, nbytes: int) -> DeviceArray:
        """A buffer: a flat array of uninitialised bytes."""

    @abstractmethod
    def view(self, buffer: DeviceArray, offset: int, value: Value) -> DeviceArray:
        """An array whose first element lies `offset` bytes after that of `buffer`, which may be any array."""

    @abstractmethod
    def upload(self, buffer: DeviceArray, host: NDArray[np.uint8]) -> None:
        """Copy flat bytes in. `host` may change as soon as this returns."""

    @abstractmethod
    def download(self, buffer: DeviceArray, host: NDArray[np.uint8]) -> None:
        """Copy flat bytes out, waiting for the work that makes them."""

    @abstractmethod
    def start_timer(self) -> Callable[[], Callable[[], float]]:
        """Start timing. Call the result to stop, without waiting; call that result for the seconds."""

    @abstractmethod
    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
