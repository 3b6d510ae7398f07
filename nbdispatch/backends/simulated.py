"""A device in host memory. It takes and refuses what a GPU does, and computes with NumPy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.base import Launch
from nbdispatch.backends.cupy import checks, plans
from nbdispatch.backends.cupy.allow_listed import AllowListed
from nbdispatch.backends.cupy.rehearsal import dense_order, map_results
from nbdispatch.backends.device import POISON
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.reasons import Refusal


class _Block:
    """One allocation, counted against its device for as long as any view of it lives."""

    __slots__ = ("bytes", "device")

    def __init__(self, device: "SimulatedDevice", memory: NDArray[np.uint8]) -> None:
        self.device, self.bytes = device, memory
        device.used += memory.nbytes

    def __del__(self) -> None:
        self.device.used -= self.bytes.nbytes


class SimulatedArray:
    """Not an ndarray, so that code which forgets to download fails as it would on a GPU."""

    __slots__ = ("_block", "_offset", "_plain", "dtype", "nbytes", "shape", "strides")

    def __init__(self, block: _Block, offset: int, value: Value) -> None:
        self._block, self._offset = block, offset
        self._plain: NDArray[Any] = np.ndarray(value.shape, value.dtype, block.bytes, offset, value.strides)
        self.dtype, self.shape, self.strides, self.nbytes = (
            value.dtype,
            value.shape,
            value.strides,
            value.nbytes,
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NDArray[Any]:
        raise TypeError("an array on the simulated device has to be downloaded first")


def _plain(thing: Any) -> Any:
    return plans.substitute(thing, lambda array: array._plain)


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
        self.threads, self.capacity, self.used = threads, capacity, 0

    def describe(self) -> str:
        return "a simulated device in host memory, not a GPU"

    def _make_room(self, nbytes: int) -> None:
        if self.used + nbytes > self.capacity:
            raise MemoryError("the simulated device is out of memory")

    def _adopt(self, array: NDArray[Any]) -> SimulatedArray:
        """Take over a dense array that nothing else refers to."""
        self._make_room(array.nbytes)
        block = _Block(self, array.ravel("K").view(np.uint8))
        return SimulatedArray(block, 0, Value(array.dtype, array.shape, array.strides))

    def allocate(self, nbytes: int) -> SimulatedArray:
        self._make_room(nbytes)
        return self._adopt(np.full(nbytes, POISON, np.uint8))

    def view(self, buffer: SimulatedArray, offset: int, value: Value) -> SimulatedArray:
        return SimulatedArray(buffer._block, buffer._offset + offset, value)

    def _bytes(self, buffer: SimulatedArray, host: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if host.nbytes > buffer.nbytes:
            raise ValueError("the copy is larger than its device buffer")
        return buffer._block.bytes[buffer._offset : buffer._offset + host.nbytes]

    def upload(self, buffer: SimulatedArray, host: NDArray[np.uint8]) -> None:
        self._bytes(buffer, host)[:] = host

    def download(self, buffer: SimulatedArray, host: NDArray[np.uint8]) -> None:
        host[:] = self._bytes(buffer, host)

    def compute(self, kernel: Kernel) -> Launch:
        return FusedBackend(self.threads).prepare_kernel(kernel)

    def generate(self, kernel: Kernel) -> Launch:
        checks.check_kernel(kernel)
        conditions, compute = checks.conditions(kernel), self.compute(kernel)

        def launch(*operands: Any) -> Any:
            plain = [getattr(operand, "_plain", operand) for operand in operands]
            checks.check_errstate()
            if conditions:
                checks.check_values(kernel, conditions, plain[: len(kernel.inputs)])
            if kernel.target:
                compute(*plain)
                return operands[-1]
            self._make_room(kernel.root.result.nbytes)
            result = compute(*plain)
            return self._adopt(result) if kernel.root.result.shape else result[()]

        return launch

    def perform(
        self, op: Op, plan: plans.CallPlan, arrays: list[SimulatedArray], args: Any, kwargs: Any
    ) -> Any:
        with np.errstate(all="ignore"):
            plan.check(np, _plain(plans.fill_slots(self, plan.given, arrays)))
        for kernel, slots in plan.kernels:
            if conditions := checks.conditions(kernel):
                inputs = plans.fill_slots(self, slots[: len(kernel.inputs)], arrays)
                checks.check_values(kernel, conditions, _plain(inputs))
        args, kwargs = _plain((list(args), dict(kwargs)))
        if not op.writes_first:
            return map_results(self._keep, _call_quietly(op, args, kwargs))
        # NumPy reports an overflow only after it has stored, and a refusal must leave the array as it was.
        target = (
            _plain(plans.fill_slots(self, plan.kernels[0].operands[-1], arrays)) if plan.kernels else args[0]
        )
        before = target.copy("K")
        try:
            return _call_quietly(op, args, kwargs)
        except Refusal:
            target[...] = before
            raise

    def _keep(self, result: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        if not result.size:
            raise Refusal(reasons.EMPTY)
        dense_order(result)
        return self._adopt(result)

    def start_timer(self) -> Callable[[], Callable[[], float]]:
        return lambda: lambda: 0.0

    def memory(self) -> tuple[int, int]:
        return self.capacity - self.used, self.capacity
