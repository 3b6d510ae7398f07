"""A backend with memory of its own: a GPU, or the simulation of one."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.base import Backend, Launch
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel, Value

POISON = 0xFF
"""Fills memory that holds no values: NaN as any float, and -1 or the largest value as any integer."""

DeviceArray = Any
"""An array in device memory. It has `dtype`, `shape`, `strides` and `nbytes`."""


class DeviceLost(Exception):
    """The device has failed for good, and all that it held is gone."""


class Device(Backend):
    """Work is asynchronous, and no method takes or returns a host array unless it says so.

    Any method may raise MemoryError, or DeviceLost. Every other exception but those of `download`
    means that no existing array was written.
    """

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
    def prepare(self, kernel: Kernel) -> Launch:
        """The launch takes device arrays and host scalars, and copes with a target that overlaps them.

        Its result is the target, a new dense device array with the strides of the kernel's result,
        or a NumPy scalar where that result has no axes.
        """

    @abstractmethod
    def takes(self, op: Op) -> bool:
        """Whether `op` is on the allow-list for `call`."""

    @abstractmethod
    def writes(self, op: Op) -> bool:
        """Whether `call` of `op` writes to its first argument. It writes to no other."""

    @abstractmethod
    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """`op.function(*args, **kwargs)`, with device arrays for arrays, in lists and tuples too.

        The result has NumPy's types, with a new dense device array, laid out as NumPy's, for each
        array. Refuses what NumPy would raise or warn about, or would answer with a view.
        """

    @abstractmethod
    def views(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[bool]:
        """For each result of such a `call`, whether NumPy's is a view of a temporary of its own."""

    @abstractmethod
    def start_timer(self) -> Callable[[], Callable[[], float]]:
        """Start timing. Call the result to stop, without waiting; call that result for the seconds."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work, so that a late failure shows."""

    @abstractmethod
    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
