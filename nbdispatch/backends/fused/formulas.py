"""Kernels that the engine writes for itself. One refuses at any floating-point error that is not ignored."""

from functools import lru_cache
from typing import Any

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.backends.flags import refuse_flags
from nbdispatch.backends.fused.native import launch_of
from nbdispatch.backends.fused.schedule import Schedule
from nbdispatch.ops import loops
from nbdispatch.ops.op import Kind
from nbdispatch.ops.registry import find
from nbdispatch.program import layout
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Shape, Value

Formula = int | tuple[Any, ...]
"""The number of an input, or an op's name and then its operands' formulas."""
COPY = ("astype", 0)


@lru_cache(maxsize=256)
def _prepare(
    threads: int,
    formula: Formula,
    inputs: tuple[Value, ...],
    target: Value | None,
    axes: Shape,
    keepdims: bool,
    _char: str,
) -> Launch:
    builder, shape = KernelBuilder(inputs), np.broadcast_shapes(*(value.shape for value in inputs))

    def add(part: Formula) -> int:
        if isinstance(part, int):
            return part
        op, args = find(part[0]), list(map(add, part[1:]))
        operands = tuple(loops.Operand(builder.values[n].dtype, not builder.values[n].shape) for n in args)
        loop = loops.resolve(op, (("dtype", operands[0].type),), operands, None, None)
        if op.kind is Kind.REDUCTION:
            builder.reduce(op, loop, axes, keepdims)
            return -1
        return builder.apply(op, loop, args, result=layout.dense(loop.result, shape, range(len(shape))))

    add(formula)
    return launch_of(Schedule(builder.finish(target), threads), report_flags=refuse_flags)


def compute(
    threads: int, formula: Formula, *inputs: Any, into: Any = None, axes: Shape = (), keepdims: bool = False
) -> Any:
    """The result is in C order. A scalar must be NumPy's."""
    types, target = tuple(map(Value.of, inputs)), None if into is None else Value.of(into)
    launch = _prepare(threads, formula, types, target, axes, keepdims, inputs[-1].dtype.char)
    return launch(*inputs) if into is None else launch(*inputs, into)
