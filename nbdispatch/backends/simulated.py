"""A device in host memory. It takes and refuses what a GPU does, and computes with NumPy."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.base import Launch
from nbdispatch.backends.cupy import checks, plans
from nbdispatch.backends.cupy.allow_listed import AllowListed
from nbdispatch.backends.cupy.indexing import is_array
from nbdispatch.backends.cupy.rehearsal import dense_order, map_results
from nbdispatch.backends.device import POISON
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.reasons import Refusal


class SimulatedArray:
    """Not an ndarray, so that code which forgets to download fails as it would on a GPU."""

    def __init__(self, memory: NDArray[np.uint8], offset: int, value: Value) -> None:
        self._memory, self._offset = memory, offset
        self._plain: NDArray[Any] = np.ndarray(value.shape, value.dtype, memory, offset, value.strides)
        self.dtype, self.shape, self.strides = value.dtype, value.shape, value.strides
        self.nbytes = value.nbytes

    def __array__(self, *args: Any, **kwargs: Any) -> NDArray[Any]:
        raise TypeError("an array on the simulated device has to be downloaded first")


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

    def _count(self, nbytes: int) -> None:
        self.used += nbytes

    def _adopt(self, array: NDArray[Any]) -> SimulatedArray:
        """Take over a dense array that nothing else refers to. It counts while any view of it lives."""
        self._make_room(array.nbytes)
        memory = array.ravel("K").view(np.uint8)
        self._count(memory.nbytes)
        weakref.finalize(memory, self._count, -memory.nbytes)
        return SimulatedArray(memory, 0, Value.of(array))

    def allocate(self, nbytes: int) -> SimulatedArray:
        self._make_room(nbytes)
        return self._adopt(np.full(nbytes, POISON, np.uint8))

    def view(self, buffer: SimulatedArray, offset: int, value: Value) -> SimulatedArray:
        return SimulatedArray(buffer._memory, buffer._offset + offset, value)

    def upload(self, buffer: SimulatedArray, host: NDArray[np.uint8]) -> None:
        self._bytes(buffer, host)._plain[:] = host

    def download(self, buffer: SimulatedArray, host: NDArray[np.uint8]) -> None:
        host[:] = self._bytes(buffer, host)._plain

    def compute(self, kernel: Kernel) -> Launch:
        return FusedBackend(self.threads).prepare_kernel(kernel)

    def generate(self, kernel: Kernel) -> Launch:
        checks.check_kernel(kernel)
        has_conditions, compute = any(checks.conditions(kernel)), self.compute(kernel)

        def launch(*operands: Any) -> Any:
            plain = [getattr(operand, "_plain", operand) for operand in operands]
            checks.check_errstate()
            if has_conditions:
                checks.check_values(kernel, plain)
            if kernel.target:
                compute(*plain)
                return operands[-1]
            self._make_room(kernel.root.result.nbytes)
            result = compute(*plain)
            return self._adopt(result) if kernel.root.result.shape else result[()]

        return launch

    def perform(self, plan: plans.CallPlan, arrays: list[SimulatedArray]) -> Any:
        def filled(thing: Any) -> Any:
            return replace_arrays(self.fill_slots(thing, arrays), lambda array: array._plain, is_array)

        with np.errstate(all="ignore"):
            plan.check(np, filled(plan.given))
        for kernel, slots in plan.kernels:
            checks.check_values(kernel, filled(slots))
        op, (args, kwargs) = plan.op, filled(plan.arguments)
        if not op.writes_first:
            return map_results(self._keep, _call_quietly(op, args, kwargs))
        # NumPy reports an overflow only after it has stored, and a refusal must leave the array as it was.
        target = filled(plan.kernels[0].operands[-1]) if plan.kernels else args[0]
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
