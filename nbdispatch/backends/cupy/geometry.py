"""How the threads of a launch walk over a kernel's operands."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nbdispatch import costs
from nbdispatch.program.ir import Kernel, Shape, Value
from nbdispatch.program.layout import axis_order, broadcast_strides

_WARP = 32
# Leaves room for the last step of a loop to pass its end.
_NARROW_LIMIT = 2**31 - 2**24


class Axis(NamedTuple):
    length: int
    strides: Shape
    """In bytes, one for each operand."""


class Team(NamedTuple):
    """The threads that share one result of a reduction."""

    lanes: int
    """How many there are in a block: a power of two."""
    gap: int
    """The distance between their thread numbers."""
    splits: int
    """How many blocks take part, each leaving a partial result."""


def extent(value: Value) -> tuple[int, int]:
    """The bytes that an array spans, as offsets from its first element. The end is exclusive."""
    reaches = [(length - 1) * stride for length, stride in zip(value.shape, value.strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + value.dtype.itemsize


def is_narrow(shape: Shape, operands: Iterable[Value]) -> bool:
    """Whether 32 bits hold every index and offset. A GPU divides those several times faster."""
    return max(math.prod(shape), *(end - start for start, end in map(extent, operands))) < _NARROW_LIMIT


def coalesce(shape: Shape, order: Iterable[int], operands: Sequence[Value]) -> list[Axis]:
    """The axes in `order`, with neighbours joined wherever every operand steps over them evenly."""
    table = [broadcast_strides(operand, shape) for operand in operands]
    axes: list[Axis] = []
    for number in order:
        length, strides = shape[number], tuple(row[number] for row in table)
        if length == 1:
            continue
        if axes and axes[-1].strides == tuple(stride * length for stride in strides):
            length *= axes.pop().length
        axes.append(Axis(length, strides))
    return axes


def blocks_for(threads: int) -> int:
    return -(-threads // costs.GPU_BLOCK)


def read_order(kernel: Kernel) -> list[int]:
    order = axis_order(kernel.shape, [value for value in kernel.inputs if value.shape])
    return [axis for axis in order if kernel.shape[axis] > 1]


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def choose_team(kernel: Kernel, *, may_split: bool) -> Team:
    """Enough threads to fill a GPU, placed so that neighbouring threads read neighbouring memory."""
    results = kernel.root.result.size
    terms = kernel.domain.size // results
    to_fill = _power_of_two(min(costs.GPU_ENOUGH_THREADS // results, terms))
    if all(axis in kernel.axes for axis in read_order(kernel)[-1:]):  # along rows
        lanes, gap = min(max(to_fill, _power_of_two(terms // costs.GPU_TERMS_PER_THREAD)), costs.GPU_BLOCK), 1
    else:
        lanes = min(to_fill, costs.GPU_BLOCK // min(_power_of_two(results), _WARP))
        gap = costs.GPU_BLOCK // lanes
    useful = min(costs.GPU_ENOUGH_THREADS // (results * lanes), terms // (lanes * costs.GPU_TERMS_PER_THREAD))
    return Team(lanes, gap, min(max(useful, 1), costs.GPU_MOST_SPLITS) if may_split else 1)
