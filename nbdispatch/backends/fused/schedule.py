"""Turn a kernel into what the engine runs.

The engine reads lengths and strides at each launch. So where all arrays are in C order and no axis of the
kernel has length 1, the schedule also serves arrays that differ only in those.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nbdispatch import reasons
from nbdispatch.backends.flags import flag_reporter
from nbdispatch.backends.fused.chains import Chain, chain_of
from nbdispatch.backends.fused.reductions import ReductionSchedule, divided, schedule_reduction
from nbdispatch.backends.fused.steps import BlockStep, lower
from nbdispatch.costs import BLOCK_BYTES
from nbdispatch.ops.loops import depends_on_strides
from nbdispatch.program.estimates import element_seconds
from nbdispatch.program.ir import DType, Kernel, Shape, Value
from nbdispatch.program.layout import axis_order, may_overlap_itself
from nbdispatch.reasons import Refusal


class Schedule(NamedTuple):
    """`module.c` reads these by name."""

    inputs: tuple[Value, ...]
    steps: tuple[BlockStep, ...]
    buffers: int
    chain: Chain
    block: int
    seconds: float
    threads: int
    order: tuple[int, ...]
    shape: Shape
    dtype: DType
    result_strides: Shape
    stores: bool
    may_stop: bool
    refuses_overlap: bool
    reduction: ReductionSchedule | None
    report_flags: Callable[[bytes], None]
    finish: Callable[[Any, int], Any] | None


def make_schedule(kernel: Kernel, threads: int | None) -> Schedule:
    root, target = kernel.root, kernel.target
    if target and may_overlap_itself(target):
        raise Refusal(reasons.SHARED_ELEMENTS)
    order = axis_order(kernel.shape, [kernel.domain])
    reduction = schedule_reduction(kernel, order) if kernel.reduces else None
    steps, owners, buffers = lower(kernel)
    result = target or root.result
    return Schedule(
        inputs=kernel.inputs,
        steps=steps,
        buffers=buffers,
        chain=chain_of(kernel),
        block=BLOCK_BYTES // max(2, *(step.dtype.itemsize for step in steps)),
        seconds=sum(map(element_seconds, kernel.instructions)),
        threads=threads or 0,
        order=tuple(order),
        shape=kernel.shape,
        dtype=result.dtype,
        result_strides=result.strides,
        stores=target is not None,
        may_stop=any(step.kind == "CHECK_RANGE" for step in steps),
        refuses_overlap=root.ufunc is not None and depends_on_strides(root.ufunc, root.dtypes[0]),
        reduction=reduction,
        report_flags=flag_reporter(kernel, (*owners, [len(kernel.instructions) - 1])),
        finish=divided if reduction and root.op.name == "mean" else None,
    )
