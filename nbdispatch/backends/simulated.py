"""A device in host memory. It takes and refuses what a GPU does, and computes with NumPy."""

import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.base import Launch
from nbdispatch.backends.cupy import checks, plans
from nbdispatch.backends.cupy.allow_listed import AllowListed, Performer
from nbdispatch.backends.cupy.forecast import Tally
from nbdispatch.backends.cupy.indexing import is_array
from nbdispatch.backends.cupy.rehearsal import dense_order, map_results
from nbdispatch.backends.device import Demand, KernelLaunch
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.reasons import Refusal

_NOTHING = np.empty(0)


class SimulatedBuffer:
    def __init__(self, memory: NDArray[np.uint8], start: int, offset: int = 0) -> None:
        self.memory, self.offset, self.ptr = memory, offset, start + offset

    def __add__(self, nbytes: int) -> "SimulatedBuffer":
        return SimulatedBuffer(self.memory, self.ptr - self.offset, self.offset + nbytes)

    def bytes_for(self, host: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if self.offset + host.nbytes > self.memory.nbytes:
            raise ValueError("the copy is larger than its device buffer")
        return self.memory[self.offset : self.offset + host.nbytes]


class SimulatedArray:
    """Not an ndarray, so that code which forgets to download fails as it would on a GPU."""

    def __init__(self, data: SimulatedBuffer, value: Value) -> None:
        self._plain: NDArray[Any] = np.ndarray(
            value.shape, value.dtype, data.memory, data.offset, value.strides
        )
        self.data, self.dtype, self.shape, self.strides = data, value.dtype, value.shape, value.strides
        self.nbytes = self._plain.nbytes

    def __array__(self, *args: Any, **kwargs: Any) -> NDArray[Any]:
        raise TypeError("an array on the simulated device has to be downloaded first")


_ADDRESS_SPACE = np.asarray(
    SimpleNamespace(
        __array_interface__={"version": 3, "typestr": "|u1", "shape": (2**62,), "data": (1, False)}
    )
)
"""From address 1. A view of it is the quickest way from an address to an array."""


class _SimulatedLaunch(KernelLaunch):
    device: "SimulatedDevice"

    def __init__(self, device: "SimulatedDevice", kernel: Kernel) -> None:
        checks.check_kernel(kernel)
        super().__init__(device, kernel)
        self._has_conditions, self._compute = any(checks.conditions(kernel)), device.compute(kernel)
        self._values = [value if value.shape else None for value in kernel.inputs]
        self._values += [kernel.target] if kernel.target else []
        demand = Demand.of(kernel)
        self._demand = demand._replace(waits=demand.waits + bool(checks.conditions(kernel)[1]))
        self._nbytes = kernel.root.result.nbytes

    def at(self, *operands: Any) -> Any:
        kernel, device = self.kernel, self.device
        plain = [
            np.ndarray(value.shape, value.dtype, _ADDRESS_SPACE, operand - 1, value.strides)
            if value
            else operand
            for operand, value in zip(operands, self._values, strict=True)
        ]
        if self._has_conditions:
            checks.check_values(kernel, plain)
        if not kernel.target:
            device._make_room(self._nbytes)
        started = time.perf_counter()
        result = self._compute(*plain)
        device.tally.add(self._demand, time.perf_counter() - started)
        if kernel.target:
            return None
        return device._adopt(result) if kernel.root.result.shape else result[()]


def _call_quietly(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Refuse where NumPy would warn, so that its own run of the op warns at the user's line."""
    modes: dict[str, Any] = {
        kind: "ignore" if mode == "ignore" else "raise" for kind, mode in np.geterr().items()
    }
    try:
        with np.errstate(**modes):
            return op.function(*args, **kwargs)
    except FloatingPointError:
        raise Refusal(reasons.FLOAT_ERROR("op")) from None
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise Refusal(reasons.BAD_VALUES) from error


class SimulatedDevice(AllowListed):
    name = "simulated"
    is_exact = is_simulated = True

    def __init__(self, threads: int | None = None, capacity: int = 16 * 2**30) -> None:
        super().__init__()
        self.threads, self.capacity, self.used, self.tally = threads, capacity, 0, Tally()

    def describe(self) -> str:
        return "a simulated device in host memory, not a GPU"

    def start_tally(self) -> Tally:
        self.tally = Tally(peak=self.used)
        return self.tally

    def _make_room(self, nbytes: int) -> None:
        if self.used + nbytes > self.capacity:
            raise MemoryError("the simulated device is out of memory")

    def _count(self, nbytes: int) -> None:
        self.used += nbytes
        self.tally.peak = max(self.tally.peak, self.used)

    def _adopt(self, array: NDArray[Any]) -> SimulatedBuffer:
        """Take over a dense array that nothing else refers to. It counts while any view of it lives."""
        self._make_room(array.nbytes)
        memory = array.ravel("K").view(np.uint8)
        self._count(memory.nbytes)
        weakref.finalize(memory, self._count, -memory.nbytes)
        return SimulatedBuffer(memory, memory.ctypes.data)

    def allocate(self, nbytes: int) -> SimulatedBuffer:
        self._make_room(nbytes)
        return self._adopt(np.empty(nbytes, np.uint8))

    def view(self, buffer: SimulatedBuffer, value: Value) -> SimulatedArray:
        return SimulatedArray(buffer, value)

    def upload(self, buffer: SimulatedBuffer, host: NDArray[np.uint8]) -> None:
        buffer.bytes_for(host)[:] = host
        self.tally.uploads += 1
        self.tally.uploaded += host.nbytes

    def download(self, buffer: SimulatedBuffer, host: NDArray[np.uint8]) -> None:
        host[:] = buffer.bytes_for(host)
        self.tally.downloads += 1
        self.tally.downloaded += host.nbytes

    def synchronize(self) -> None:
        self.tally.add(Demand(0, launches=0, waits=1), 0.0)

    def compute(self, kernel: Kernel) -> Launch:
        if kernel.is_plain_store:
            return lambda source, target: target.__setitem__(..., source)
        return FusedBackend(self.threads).prepare_kernel(kernel)

    def generate(self, kernel: Kernel) -> KernelLaunch:
        return _SimulatedLaunch(self, kernel)

    def performer(self, plan: plans.CallPlan) -> Performer:
        def filler(thing: Any) -> Performer:
            fill = self.filler(thing)
            return lambda arrays: replace_arrays(fill(arrays), lambda array: array._plain, is_array)

        given, arguments = filler(plan.given), filler(plan.arguments)
        checked = [
            (kernel, filler(slots)) for kernel, slots in plan.kernels if any(checks.conditions(kernel))
        ]
        stored = filler(plan.kernels[0].operands[-1]) if plan.kernels else None
        lowered = [Demand.of(kernel) for kernel, _ in plan.kernels]

        def perform(arrays: list[SimulatedArray]) -> Any:
            if plan.guards:
                with np.errstate(all="ignore"):
                    plan.check(np, given(arrays))
            for kernel, operands in checked:
                checks.check_values(kernel, operands(arrays))
            op, (args, kwargs) = plan.op, arguments(arrays)
            # NumPy reports an overflow only after it has stored, and a refusal must leave no trace.
            target = (stored(arrays) if stored else args[0]) if op.writes_first else _NOTHING
            before, started = target.copy("K"), time.perf_counter()
            try:
                result = _call_quietly(op, args, kwargs)
            except Refusal:
                target[...] = before
                raise
            seconds, results = time.perf_counter() - started, list[Any]()
            map_results(lambda part: results.append(np.asarray(part)), result)
            for demand in lowered or [self.demand(op, arrays, results)]:
                self.tally.add(demand, seconds / (len(lowered) or 1))
            return result if op.writes_first else map_results(self._keep, result)

        return perform

    def _keep(self, result: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        if not result.size:
            raise Refusal(reasons.EMPTY)
        dense_order(result)
        return SimulatedArray(self._adopt(result), Value.of(result))

    def start_timer(self) -> Callable[[], Callable[[], float]]:
        return lambda: lambda: 0.0

    def memory(self) -> tuple[int, int]:
        return self.capacity - self.used, self.capacity
