"""A kernel over one array of small integers has few distinct results: compute those, and look the rest up."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.backends.flags import refuse_flags
from nbdispatch.backends.fused.plan import Plan, make_plan
from nbdispatch.backends.fused.steps import LOOK_UP
from nbdispatch.program.estimates import element_seconds
from nbdispatch.program.ir import DType, Instruction, Kernel, Value
from nbdispatch.reasons import Refusal

_LOOKUP_SECONDS = {1: 0.7e-9, 2: 2e-9}
"""Per element, by the size of the index. A larger table misses the first-level cache."""
_ELEMENTS_PER_ENTRY = 32


def _flat(dtype: DType, length: int) -> Value:
    return Value(dtype, (length,), (dtype.itemsize,))


def with_lookup(
    kernel: Kernel, threads: int | None, build: Callable[[Plan], Launch], direct: Launch
) -> Launch:
    """`direct` itself where a table would not pay."""
    arrays = [number for number, value in enumerate(kernel.inputs) if value.shape]
    body = kernel.instructions[:-1] if kernel.reduces else kernel.instructions
    if len(arrays) != 1:
        return direct
    source = kernel.inputs[arrays[0]]
    if source.dtype.kind not in "iu" or source.dtype.itemsize not in _LOOKUP_SECONDS:
        return direct
    entries, position = 256**source.dtype.itemsize, arrays[0]
    is_cheap = sum(map(element_seconds, body)) < 2 * _LOOKUP_SECONDS[source.dtype.itemsize]
    if is_cheap or source.size < _ELEMENTS_PER_ENTRY * entries or source.shape != kernel.shape:
        return direct

    every_value = np.arange(entries, dtype=f"u{source.dtype.itemsize}").view(source.dtype)
    looked_up = replace(body[-1].result, dtype=(kernel.target or body[-1].result).dtype)
    table = _flat(looked_up.dtype, entries)
    tabulation = Kernel(
        tuple(_flat(value.dtype, entries) if value.shape else value for value in kernel.inputs),
        tuple(replace(instruction, result=_flat(instruction.result.dtype, entries)) for instruction in body),
        target=table,
    )
    tabulate = build(make_plan(tabulation, threads)._replace(report_flags=refuse_flags))
    look_up = Instruction(LOOK_UP, None, (0,), (source.dtype,), looked_up, place=body[-1].place)
    ending = (replace(kernel.root, args=(2,)),) if kernel.reduces else ()
    lookup = Kernel((source, table), (look_up, *ending), kernel.target)
    launch = build(make_plan(lookup, threads))
    count = len(kernel.inputs)

    def run(*operands: Any) -> Any:
        values = np.empty(entries, table.dtype)
        try:
            tabulate(*operands[:position], every_value, *operands[position + 1 : count], values)
        except Refusal:
            return direct(*operands)
        return launch(operands[position], values, *operands[count:])

    return run
