"""How an array is cut into chunks."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product

import dask
from dask.utils import parse_bytes

from nbdispatch.backends.dask.formulas import Formula, is_chunked
from nbdispatch.program import layout
from nbdispatch.program.ir import Shape, Value

Grid = tuple[Shape, ...]
"""For each axis, the lengths of the chunks along it."""

LARGEST_CHUNK_BYTES = 32 << 20
"""Below Dask's default, since every thread holds a few chunks, and a fused chunk needs few tasks."""
LEAST_ELEMENTS_TO_SHARE = 1 << 16
MOST_CHUNKS = 1_000_000


def chunk_elements(size: int, itemsize: int, threads: int) -> int:
    most_bytes = min(LARGEST_CHUNK_BYTES, parse_bytes(dask.config.get("array.chunk-size")))
    return max(1, min(most_bytes // itemsize, max(LEAST_ELEMENTS_TO_SHARE, -(-size // threads))))


def tile(shape: Shape, order: Sequence[int], elements: int) -> Shape:
    """The shape of a chunk that is whole along the axes that are innermost in `order`."""
    lengths = [1] * len(shape)
    for axis in reversed(order):
        lengths[axis] = max(1, min(shape[axis], elements))
        elements //= lengths[axis]
    return tuple(lengths)


def too_large(shape: Shape) -> MemoryError:
    return MemoryError(f"an array of shape {shape} takes over {MOST_CHUNKS:,} tasks, too many for Dask")


def tiled(shape: Shape, lengths: Shape) -> Grid:
    counts = [max(1, -(-whole // length)) for whole, length in zip(shape, lengths, strict=True)]
    if math.prod(counts) > MOST_CHUNKS:
        raise too_large(shape)
    return tuple(
        (length,) * (count - 1) + (whole - length * (count - 1),)
        for whole, length, count in zip(shape, lengths, counts, strict=True)
    )


def grid_for(formula: Formula, threads: int) -> Grid:
    """That of a Dask array among the leaves, or else one that follows the leaves' memory."""
    shape, arrays = formula.shape, [leaf for leaf in formula.leaves if leaf.ndim]
    for leaf in arrays:
        if is_chunked(leaf) and leaf.shape == shape:
            return tuple(tuple(filter(None, lengths)) or (0,) for lengths in leaf.chunks)
    order = layout.axis_order(
        shape, [Value(x.dtype, x.shape, x.strides) for x in arrays if not is_chunked(x)]
    )
    itemsize = max(value.dtype.itemsize for value in (formula, *arrays))
    return tiled(shape, tile(shape, order, chunk_elements(formula.value.size, itemsize, threads)))


def in_c_order(value: Value, threads: int, whole: int | None = None) -> Grid:
    """Each chunk is one run of elements in C order, or would be if the axis `whole` were the last."""
    order = sorted(range(len(value.shape)), key=lambda axis: axis == whole)
    elements = chunk_elements(value.size, value.dtype.itemsize, threads)
    return tiled(
        value.shape, tile(value.shape, order, max(elements, 0 if whole is None else value.shape[whole]))
    )


def of_operand(shape: Shape, grid: Grid) -> Grid:
    """For an array that is broadcast to the grid's shape."""
    return tuple(
        (1,) if length == 1 else cuts for length, cuts in zip(shape, grid[-len(shape) :], strict=True)
    )


def shape_of(slices: Sequence[slice]) -> Shape:
    return tuple(cut.stop - cut.start for cut in slices)


def product_grids(left: Shape, right: Shape, itemsize: int, threads: int) -> tuple[Grid, Grid]:
    """For two matrices, or stacks of them, such that the chunks of their product are no larger."""
    (rows, inner), columns = left[-2:], right[-1]
    elements = chunk_elements(max(math.prod(left), math.prod(right), rows * columns), itemsize, threads)
    height, width = min(rows, math.isqrt(elements)), min(columns, math.isqrt(elements))
    depth = min(inner, elements // max(height, width))
    height = min(rows, elements // max(depth, width))
    width = min(columns, elements // max(depth, height))
    axes = max(len(left), len(right))
    padded = [(1,) * (axes - len(shape)) + shape[:-2] for shape in (left, right)]
    spare = elements // max(height * depth, depth * width, height * width)
    stack = tile(tuple(map(max, *padded)), range(axes - 2), spare)
    return (
        tiled(left, (*stack[axes - len(left) :], height, depth)),
        tiled(right, (*stack[axes - len(right) :], depth, width)),
    )


def regions(grid: Grid) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
    """Each chunk's position in the grid, and its slices."""
    slices = [[slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))] for lengths in grid]
    return zip(product(*(range(len(lengths)) for lengths in grid)), product(*slices), strict=True)
