"""A store into a slice of a Dask array. Dask's own store copies the value's graph for every chunk."""

from bisect import bisect_left
from functools import partial
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any

import numpy as np

from nbdispatch.backends.dask import graphs, grids
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.program.ir import Shape


def _hits(positions: range, lengths: Shape) -> dict[int, range]:
    """For each chunk along an axis that has picked positions: those, counted from its start."""
    return {
        number: range(inside.start - start, inside.stop - start, inside.step)
        for number, (start, stop) in enumerate(pairwise(accumulate(lengths, initial=0)))
        if (inside := positions[bisect_left(positions, start) : bisect_left(positions, stop)])
    }


def _patch(cuts: list[range], block: Any, piece: Any) -> Any:
    block = np.array(block)
    block[tuple(slice(cut.start, cut.stop, cut.step) for cut in cuts)] = piece
    return block


def patched(array: Any, picked: list[range], value: Formula) -> Any:
    """`picked` has rising positions for each axis, and `value` has its shape and the array's dtype."""
    hits = list(map(_hits, picked, array.chunks))
    grid = tuple(tuple(map(len, chunks.values())) for chunks in hits)
    pieces, name = graphs.build(value, grid), graphs.new_name("nbdispatch-store")
    ranks = [{number: rank for rank, number in enumerate(chunks)} for chunks in hits]
    tasks = {}
    for position, _ in grids.regions(array.chunks):
        block = (array.name, *position)
        task: Any = (np.asarray, block)
        if all(at in chunks for at, chunks in zip(position, hits, strict=True)):
            cuts = [chunks[at] for at, chunks in zip(position, hits, strict=True)]
            task = (partial(_patch, cuts), block, (pieces.name, *map(getitem, ranks, position)))
        tasks[(name, *position)] = task
    return graphs.new_array(name, tasks, array.chunks, array.dtype, [array, pieces])
