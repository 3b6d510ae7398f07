"""A backend with memory of its own: a GPU, or the simulation of one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbdispatch import costs, reasons
from nbdispatch.backends.base import Backend
from nbdispatch.ops.op import Op
from nbdispatch.program.estimates import additions_in, element_seconds
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.reasons import Reason, Refusal

POISON = 0xFF
"""Fills memory that holds no values: NaN as any float, and -1 or the largest value as any integer."""

Buffer = Any
"""A position in device memory, which it keeps allocated. It has an address, `ptr`, and adds bytes by `+`."""
DeviceArray = Any
"""An array in device memory. It has `dtype`, `shape`, `strides` and `nbytes`, and its Buffer is `data`."""


class Demand(NamedTuple):
    """What one launch asks of a device, roughly."""

    nbytes: float
    """Read and written in all."""
    single: float = 0
    """Operations on float32 and integers, counted as a card's published rate counts them."""
    double: float = 0
    cpu_seconds: float = 0
    """What it would take without the device."""
    launches: int = 1
    calls: int = 0
    """Of a library, which cost the host more than a launch of ours."""
    waits: int = 0

    @property
    def gain(self) -> float:
        """The CPU's time less the host's share of the device's."""
        spent = self.launches * costs.DEVICE_LAUNCH_SECONDS + self.calls * costs.DEVICE_CALL_SECONDS
        return self.cpu_seconds - spent - self.waits * costs.DEVICE_WAIT_SECONDS

    @classmethod
    def of(cls, kernel: Kernel) -> "Demand":
        result, size = kernel.target or kernel.root.result, kernel.domain.size
        nbytes = result.nbytes + sum(value.nbytes for value in kernel.inputs)
        operations, seconds = [0.0, 0.0], nbytes * costs.CPU_SECONDS_PER_BYTE
        for instruction in kernel.instructions:
            operations[instruction.dtypes[0].char in "dD"] += 2 * size * additions_in(instruction)
            seconds += size * element_seconds(instruction) + costs.CALL_SECONDS
        single, double = operations
        return cls(nbytes, single, double, seconds, 1 + kernel.reduces, waits=not result.shape)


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
    def allocate(self, nbytes: int) -> Buffer:
        """Uninitialised."""

    @abstractmethod
    def view(self, buffer: Buffer, value: Value) -> DeviceArray:
        """The array whose first element lies there."""

    @abstractmethod
    def upload(self, buffer: Buffer, host: NDArray[np.uint8]) -> None:
        """Copy flat bytes in, without waiting for the device. `host` may change as soon as this returns."""

    @abstractmethod
    def download(self, buffer: Buffer, host: NDArray[np.uint8]) -> None:
        """Copy flat bytes out, waiting for the work that makes them."""

    @abstractmethod
    def start_timer(self) -> Callable[[], Callable[[], float]]:
        """Start timing. Call the result to stop, without waiting; call that result for the seconds."""

    @abstractmethod
    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""

    def demand(self, op: Op, operands: Sequence[Any], results: Sequence[Any]) -> Demand:
        """Of a call, from the types of its arrays."""
        nbytes = sum(array.nbytes for array in (*operands, *results))
        return Demand(nbytes, cpu_seconds=nbytes * costs.CPU_SECONDS_PER_BYTE, calls=1)

    def synchronize(self) -> None:
        """Wait for the work so far."""

    def release(self) -> None:
        """Give back the memory that no array has, for other libraries to use."""


class KernelLaunch(ABC):
    """A device's launch that also works on bare addresses, which spares the hooks making device arrays."""

    def __init__(self, device: Device, kernel: Kernel) -> None:
        self.device, self.kernel = device, kernel

    @abstractmethod
    def at(self, *operands: Any) -> Any:
        """With each array's address in its place. Gives a new array's Buffer, a scalar, or None for a store.

        The caller has seen that `np.errstate` asks for no more than warnings.
        """

    def repeater(self) -> Callable[..., Any]:
        """`at` by the shortest way, once it has run. It may fail for any reason, having written nothing."""
        return self.at

    def __call__(self, *operands: Any) -> Any:
        check_errstate()
        kernel = self.kernel
        pairs = zip(operands, kernel.inputs, strict=False)
        inputs = [operand.data.ptr if value.shape else operand for operand, value in pairs]
        if kernel.target:
            self.at(*inputs, operands[-1].data.ptr)
            return operands[-1]
        result = self.at(*inputs)
        return self.device.view(result, kernel.root.result) if kernel.root.result.shape else result


class CallLaunch(ABC):
    """A device's launch of a call that can be repeated with less ado."""

    @abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def repeater(self) -> Callable[[list[DeviceArray]], Any]:
        """The call that it last made, for other arrays of the same types, in the order of the arguments.

        The caller has seen that `np.errstate` asks for no more than warnings.
        """


def check_errstate() -> None:
    if not {"ignore", "warn"}.issuperset(np.geterr().values()):
        raise Refusal(reasons.ERRSTATE)
