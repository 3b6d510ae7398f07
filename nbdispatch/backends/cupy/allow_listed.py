"""What the GPU and its simulation share: which work they take, and how a call gets its arrays."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.base import Call, Launch, Names
from nbdispatch.backends.cupy import demand, plans
from nbdispatch.backends.cupy.allowed import ROWS
from nbdispatch.backends.cupy.expressions import Slot
from nbdispatch.backends.cupy.indexing import is_array
from nbdispatch.backends.cupy.rehearsal import Outcome, map_results
from nbdispatch.backends.device import (
    AsView,
    CallLaunch,
    Demand,
    Device,
    DeviceArray,
    KernelLaunch,
    check_errstate,
)
from nbdispatch.backends.nested import template
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.reasons import Refusal

Performer = Callable[[list[DeviceArray]], Any]
"""Makes a call that has been admitted, given the array for each of its slots."""


class AllowListed(Device):
    def __init__(self) -> None:
        self._performers = functools.lru_cache(plans.MOST_PLANS)(self.performer)

    @abstractmethod
    def generate(self, kernel: Kernel) -> KernelLaunch:
        """A launch of our own code for the kernel."""

    @abstractmethod
    def performer(self, plan: plans.CallPlan) -> Performer: ...

    def parameters(self, op: Op, names: Names) -> Names | None:
        if (row := ROWS.get(op.name)) is None:
            return None
        return (*op.kernel_parameters.split(), *row.operand_names, *row.options.split(), *names[:1])

    def demand(self, op: Op, operands: Sequence[Any], results: Sequence[Any]) -> Demand:
        return (demand.of_call if op.name in ROWS else super().demand)(op, operands, results)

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
        return _Launch(self, call.op)

    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return _Launch(self, op)(*args, **kwargs)

    def filler(self, thing: Any) -> Performer:
        """Gives `thing` with arrays in its slots."""

        def fill(slot: Slot, arrays: list[DeviceArray]) -> DeviceArray:
            array = arrays[slot.number]
            is_whole = (array.dtype, array.shape, array.strides) == (slot.dtype, slot.shape, slot.strides)
            return array if is_whole and not slot.offset else self.view(array.data + slot.offset, slot.value)

        return template(thing, lambda slot: functools.partial(fill, slot), is_array)

    def to_device(self, host: NDArray[Any]) -> DeviceArray:
        buffer = self.allocate(host.nbytes)
        self.upload(buffer, host.reshape(-1).view(np.uint8))
        return self.view(buffer, Value.of(host))


class _Launch(CallLaunch):
    def __init__(self, device: AllowListed, op: Op) -> None:
        self._device, self._op = device, op

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        check_errstate()
        self._plan, arrays = plans.plan_for(self._op, args, kwargs)
        return self.repeater()(arrays)

    def repeater(self) -> Performer:
        device, outcomes, constants = self._device, self._plan.outcomes, self._plan.constants
        perform = device._performers(self._plan)
        if isinstance(outcomes, Outcome) and outcomes.order and not outcomes.is_view and not constants:
            return perform
        return lambda arrays: map_results(
            _in_numpys_form, outcomes, perform([*arrays, *map(device.to_device, constants)])
        )


def _in_numpys_form(outcome: Outcome, result: Any) -> Any:
    if not outcome.order:
        return outcome.type(result)
    return AsView(result) if outcome.is_view else result
