"""A kernel over one array of small integers has few distinct results: compute those, and look the rest up."""

from typing import Any

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.backends.flags import refuse_flags
from nbdispatch.backends.fused.native import launch_of
from nbdispatch.backends.fused.schedule import Schedule
from nbdispatch.backends.fused.steps import LOOK_UP
from nbdispatch.costs import ELEMENTS_PER_ENTRY, LOOKUP_SECONDS
from nbdispatch.ops.loops import Loop
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.estimates import element_seconds
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.program.layout import dense
from nbdispatch.reasons import Refusal


def _tabulation(kernel: Kernel, every_value: Value, table: Value) -> Kernel:
    builder = KernelBuilder(every_value if value.shape else value for value in kernel.inputs)
    for instruction in kernel.body:
        builder.apply(instruction.op, instruction.loop, instruction.args, shape=table.shape)
    return builder.finish(table)


def _lookup(kernel: Kernel, source: Value, table: Value) -> Kernel:
    builder, last, root = KernelBuilder((source, table)), kernel.body[-1], kernel.root
    result = kernel.target or last.result
    builder.apply(LOOK_UP, Loop(None, (source.dtype,), table.dtype), [0], result=result, place=last.place)
    if kernel.reduces:
        builder.reduce(root.op, root.loop, **dict(root.attrs), result=root.result, place=root.place)
    return builder.finish(kernel.target)


def with_lookup(kernel: Kernel, threads: int | None, direct: Launch) -> Launch:
    """`direct` itself where a table would not pay."""
    arrays = [number for number, value in enumerate(kernel.inputs) if value.shape]
    if len(arrays) != 1:
        return direct
    source = kernel.inputs[arrays[0]]
    if source.dtype.kind not in "iu" or source.dtype.itemsize not in LOOKUP_SECONDS:
        return direct
    entries, position = 256**source.dtype.itemsize, arrays[0]
    is_cheap = sum(map(element_seconds, kernel.body)) < 2 * LOOKUP_SECONDS[source.dtype.itemsize]
    if is_cheap or source.size < ELEMENTS_PER_ENTRY * entries or source.shape != kernel.shape:
        return direct

    every_value = np.arange(entries, dtype=f"u{source.dtype.itemsize}").view(source.dtype)
    table = dense((kernel.target or kernel.body[-1].result).dtype, (entries,), [0])
    tabulation = _tabulation(kernel, Value.of(every_value), table)
    tabulate = launch_of(Schedule(tabulation, threads), report_flags=refuse_flags)
    launch = launch_of(Schedule(_lookup(kernel, source, table), threads))
    count = len(kernel.inputs)

    def run(*operands: Any) -> Any:
        values = np.empty(entries, table.dtype)
        try:
            tabulate(*operands[:position], every_value, *operands[position + 1 : count], values)
        except Refusal:
            return direct(*operands)
        return launch(operands[position], values, *operands[count:])

    return run
