"""Turn a kernel into what the engine runs.

The engine reads lengths and strides at each launch. So where all arrays are in C order and no axis of the
kernel has length 1, the schedule also serves arrays that differ only in those.
"""

from nbdispatch import reasons
from nbdispatch.backends.flags import flag_reporter
from nbdispatch.backends.fused.chains import chain_of
from nbdispatch.backends.fused.reductions import ReductionSchedule, divided
from nbdispatch.backends.fused.steps import lower
from nbdispatch.costs import BLOCK_BYTES
from nbdispatch.ops.loops import depends_on_strides
from nbdispatch.program.estimates import element_seconds
from nbdispatch.program.ir import Kernel
from nbdispatch.program.layout import axis_order, may_overlap_itself
from nbdispatch.reasons import Refusal


class Schedule:
    """`module.c` reads the members by name, and `engine.h` explains them."""

    def __init__(self, kernel: Kernel, threads: int | None) -> None:
        root, target = kernel.root, kernel.target
        if target and may_overlap_itself(target):
            raise Refusal(reasons.SHARED_ELEMENTS)
        self.inputs, self.shape = kernel.inputs, kernel.shape
        self.order = tuple(axis_order(kernel.shape, [kernel.domain]))
        self.reduction = ReductionSchedule(kernel, self.order) if kernel.reduces else None
        self.steps, self.buffers = lower(kernel)
        self.chain = chain_of(kernel)
        self.block = BLOCK_BYTES // max(2, *(step.dtype.itemsize for step in self.steps))
        self.seconds = sum(map(element_seconds, kernel.instructions))
        self.threads = threads or 0
        result = target or root.result
        self.dtype, self.result_strides = result.dtype, result.strides
        self.stores = target is not None
        self.may_stop = any(step.kind == "CHECK_RANGE" for step in self.steps)
        self.refuses_overlap = root.ufunc is not None and depends_on_strides(root.ufunc, root.dtypes[0])
        owners = [step.owners for step in self.steps]
        self.report_flags = flag_reporter(kernel, [*owners, [len(kernel.instructions) - 1]])
        self.finish = divided if root.op.name == "mean" else None
