"""What the GPU and its simulation share: which work they take, and how a call gets its arrays."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.base import Call, Launch, Names
from nbdispatch.backends.cupy import checks, plans
from nbdispatch.backends.cupy.allowed import ROWS
from nbdispatch.backends.cupy.expressions import Slot
from nbdispatch.backends.cupy.indexing import is_array
from nbdispatch.backends.cupy.rehearsal import Outcome, map_results
from nbdispatch.backends.device import AsView, Device, DeviceArray
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.reasons import Refusal


class AllowListed(Device):
    @abstractmethod
    def generate(self, kernel: Kernel) -> Launch:
        """A launch of our own code for the kernel."""

    @abstractmethod
    def perform(self, plan: plans.CallPlan, arrays: list[DeviceArray]) -> Any:
        """A call that has been admitted, with the array for each of its slots."""

    def parameters(self, op: Op, names: Names) -> Names | None:
        if (row := ROWS.get(op.name)) is None:
            return None
        return (*op.kernel_parameters.split(), *row.operand_names, *row.options.split(), *names[:1])

    def prepare_kernel(self, kernel: Kernel) -> Launch:
        root = kernel.root
        if root.op.in_cupy and len(kernel.instructions) == 1 and not kernel.target:
            return lambda *inputs: self.call(root.op, [inputs[number] for number in root.args], {})
        return self.generate(kernel)

    def prepare_call(self, call: Call) -> Launch:
        if call.op.name not in ROWS:
            raise Refusal(reasons.NOT_ON_GPU)
        if call.arguments is None or call.written is not None:
            raise Refusal(reasons.FORM_NOT_TAKEN("the GPU"))
        return lambda *args, **kwargs: self.call(call.op, args, kwargs)

    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        checks.check_errstate()
        plan, arrays = plans.plan_for(op, args, kwargs)
        arrays += map(self.to_device, plan.constants)
        return map_results(_in_numpys_form, plan.outcomes, self.perform(plan, arrays))

    def fill_slots(self, thing: Any, arrays: list[DeviceArray]) -> Any:
        def fill(slot: Slot) -> DeviceArray:
            array = arrays[slot.number]
            is_whole = (array.dtype, array.shape, array.strides) == (slot.dtype, slot.shape, slot.strides)
            return array if is_whole and not slot.offset else self.view(array, slot.offset, slot.value)

        return replace_arrays(thing, fill, is_array)

    def to_device(self, host: NDArray[Any]) -> DeviceArray:
        buffer = self.allocate(host.nbytes)
        self.upload(buffer, host.reshape(-1).view(np.uint8))
        return self.view(buffer, 0, Value.of(host))

    def _bytes(self, buffer: DeviceArray, host: NDArray[np.uint8]) -> DeviceArray:
        if host.nbytes > buffer.nbytes:
            raise ValueError("the copy is larger than its device buffer")
        return self.view(buffer, 0, Value(host.dtype, host.shape, (1,)))


def _in_numpys_form(outcome: Outcome, result: Any) -> Any:
    if not outcome.order:
        return outcome.type(result)
    return AsView(result) if outcome.is_view else result
