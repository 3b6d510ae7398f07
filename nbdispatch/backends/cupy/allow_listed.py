"""What the GPU and its simulation share: which work they take."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from nbdispatch import reasons
from nbdispatch.backends.base import Call, Launch, Names
from nbdispatch.backends.cupy import plans, rehearsal
from nbdispatch.backends.cupy.allowed import ROWS
from nbdispatch.backends.device import AsView, Device, DeviceArray
from nbdispatch.backends.nested import rebuilt
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel
from nbdispatch.reasons import Refusal


class AllowListed(Device):
    @abstractmethod
    def generate(self, kernel: Kernel) -> Launch:
        """A launch of our own code for the kernel."""

    @abstractmethod
    def perform(self, op: Op, plan: plans.CallPlan, arrays: list[DeviceArray], args: Any, kwargs: Any) -> Any:
        """A call that has been admitted."""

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
        plan, arrays = plans.admit(self, op, args, kwargs)
        return _marked(self.perform(op, plan, arrays, args, kwargs), plan.outcomes)


def _marked(result: Any, outcome: Any) -> Any:
    if isinstance(result, tuple | list):
        return rebuilt(result, map(_marked, result, outcome))
    return AsView(result) if isinstance(outcome, rehearsal.ArrayOutcome) and outcome.is_view else result
