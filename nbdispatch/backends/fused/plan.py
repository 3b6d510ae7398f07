"""Turn a kernel into what the engine runs: steps, walks over memory, blocks and tasks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nbdispatch.backends.base import Refusal
from nbdispatch.backends.costs import kernel_seconds
from nbdispatch.backends.flags import flag_reporter
from nbdispatch.backends.fused.folds import Fold, divide_by, plan_fold
from nbdispatch.backends.fused.steps import Code, Step, lower
from nbdispatch.ops.loops import depends_on_strides
from nbdispatch.program.ir import DType, Kernel, Shape, Value
from nbdispatch.program.layout import axis_order, broadcast_strides, may_overlap_itself

BLOCK_BYTES = 8192
"""Of each buffer, so that the few in use at a time share the first-level cache."""
LONG_ROW = 256
"""Shorter rows of a view are gathered into whole blocks; longer ones are read in place."""
LONGEST_TASK = 65_536
SECONDS_PER_THREAD = 15e-6
"""The least work that pays for handing it to another thread."""
MOST_THREADS = 256


class Walk(NamedTuple):
    itemsize: int
    shape: Shape
    strides: Shape


class Plan(NamedTuple):
    """`module.c` reads these fields in this order."""

    inputs: tuple[tuple[DType, int, Walk], ...]
    steps: tuple[Step, ...]
    buffers: int
    size: int
    block: int
    row: int
    task: int
    threads: int
    dtype: DType
    shape: Shape
    strides: Shape
    output: Walk
    stores: bool
    may_stop: bool
    refuses_overlap: bool
    fold: Fold | None
    report_flags: Callable[[bytes], None]
    finish: Callable[[Any], Any] | None


def _walk(value: Value, shape: Shape, order: list[int]) -> Walk:
    """Innermost axis first, with axes merged wherever one stride serves both."""
    strides = broadcast_strides(value, shape)
    lengths: list[int] = []
    steps: list[int] = []
    for axis in reversed(order):
        if lengths and strides[axis] == lengths[-1] * steps[-1]:
            lengths[-1] *= shape[axis]
        elif shape[axis] > 1:
            lengths.append(shape[axis])
            steps.append(strides[axis])
    itemsize = value.dtype.itemsize
    return Walk(itemsize, tuple(lengths) or (1,), tuple(steps) or (itemsize,))


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def make_plan(kernel: Kernel, threads: int | None) -> Plan:
    root, target, shape, size = kernel.root, kernel.target, kernel.shape, kernel.domain.size
    if target and may_overlap_itself(target):
        raise Refusal("elements of the target share memory")
    order = axis_order(shape, [kernel.domain])
    fold = plan_fold(kernel, order) if kernel.reduces else None
    steps, owners, buffers = lower(kernel)
    walks = [_walk(value, shape, order) for value in kernel.inputs]
    result = target or root.result
    output = Walk(result.dtype.itemsize, (1,), (0,)) if fold else _walk(result, shape, order)

    block = BLOCK_BYTES // max(2, *(step.itemsize for step in steps))
    row = min(walk.shape[0] for walk in (walks if fold else [*walks, output]))
    if row < LONG_ROW or row == size:
        row = 0
    elif row <= 2 * block:
        block = _round_up(row, 64)
    block = min(block, _round_up(size, 256))

    useful = max(1, min(MOST_THREADS, int(kernel_seconds(kernel) / SECONDS_PER_THREAD)))
    task = min(LONGEST_TASK, size // (4 * min(useful, threads or 4))) if useful > 1 else size
    return Plan(
        inputs=tuple(
            (value.dtype, -1 if value.shape else buffers + number, walk)
            for number, (value, walk) in enumerate(zip(kernel.inputs, walks, strict=True))
        ),
        steps=steps,
        buffers=buffers,
        size=size,
        block=block,
        row=row,
        task=_round_up(max(task, block), row if 0 < row <= block else block),
        threads=min(useful, threads or 1) if threads or useful == 1 else -useful,
        dtype=result.dtype,
        shape=result.shape,
        strides=result.strides,
        output=output,
        stores=target is not None,
        may_stop=any(step.code is Code.CHECK_RANGE for step in steps),
        refuses_overlap=root.ufunc is not None and depends_on_strides(root.ufunc, root.dtypes[0]),
        fold=fold,
        report_flags=flag_reporter(kernel, (*owners, len(kernel.instructions) - 1)),
        finish=divide_by(fold.length) if fold and root.op.name == "mean" else None,
    )
