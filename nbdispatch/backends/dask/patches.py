"""A Dask array stored into a slice of another. Dask's own store copies the value's graph for every chunk."""

from bisect import bisect_left
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nbdispatch.backends.dask import formulas, graphs, grids
from nbdispatch.program.ir import Shape

Selection = list[range | int]
"""For each axis, the positions that a slice picks, or the one that an integer does."""


def selection(shape: Shape, index: Any) -> Selection | None:
    """Of a valid index that gives a view. None if it adds an axis or runs backwards."""
    items = list(index) if type(index) is tuple else [index]
    if any(item is None for item in items):
        return None
    gap = items.index(...) if ... in items else len(items)
    items[gap : gap + 1] = [slice(None)] * (len(shape) - len(items) + (gap < len(items)))
    picked = [range(length)[item] for length, item in zip(shape, items, strict=True)]
    return None if any(type(axis) is range and axis.step < 0 for axis in picked) else picked


def _hits(picked: range | int, lengths: Shape) -> dict[int, range]:
    """For each chunk along an axis that has picked positions: those, counted from its start."""
    positions = picked if isinstance(picked, range) else range(picked, picked + 1)
    return {
        number: range(inside.start - start, inside.stop - start, inside.step)
        for number, (start, stop) in enumerate(pairwise(accumulate(lengths, initial=0)))
        if (inside := positions[bisect_left(positions, start) : bisect_left(positions, stop)])
    }


def _patch(cuts: list[range], block: Any, piece: Any) -> Any:
    block = np.array(block)
    block[tuple(slice(cut.start, cut.stop, cut.step) for cut in cuts)] = piece.reshape(list(map(len, cuts)))
    return block


def patched(array: Any, picked: Selection, value: Any) -> Any:
    """`value` broadcasts to the selection, which is not empty."""
    hits = list(map(_hits, picked, array.chunks))
    kept = [axis for axis in range(array.ndim) if isinstance(picked[axis], range)]
    grid = tuple(tuple(map(len, hits[axis].values())) for axis in kept)
    formula = formulas.cast(formulas.formula_of(value), array.dtype)._replace(shape=tuple(map(sum, grid)))
    pieces, name = graphs.build(formula, grid), graphs.new_name("nbdispatch-store")
    ranks = [{number: rank for rank, number in enumerate(chunks)} for chunks in hits]
    tasks = {}
    for position, _ in grids.regions(array.chunks):
        block = (array.name, *position)
        task: Any = (np.asarray, block)
        if all(at in chunks for at, chunks in zip(position, hits, strict=True)):
            cuts = [chunks[at] for at, chunks in zip(position, hits, strict=True)]
            task = (partial(_patch, cuts), block, (pieces.name, *(ranks[a][position[a]] for a in kept)))
        tasks[(name, *position)] = task
    return graphs.new_array(name, tasks, array.chunks, array.dtype, [array, pieces])
