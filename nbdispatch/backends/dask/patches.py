"""Stores into parts of a Dask array. Dask's own store copies the value's graph for every chunk."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from operator import contains, getitem
from typing import Any

import numpy as np

from nbdispatch.backends.dask import graphs, grids
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.program.ir import Shape

Edit = tuple[Any, ...]
"""A function that writes to the chunk that it gets first, then the keys of its other arguments."""


def _on_copy(write: Callable[..., Any], block: Any, *args: Any) -> Any:
    block = np.array(block)
    write(block, *args)
    return block


def edited(array: Any, edit_at: Callable[[Shape, tuple[slice, ...]], Edit | None], *sources: Any) -> Any:
    """`edit_at` takes a chunk's position and slices, and gives None for a chunk that stays as it is."""
    name, tasks = graphs.new_name("nbdispatch-store"), {}
    for position, slices in grids.regions(array.chunks):
        write, *keys = edit_at(position, slices) or (None,)
        work = graphs.task(_on_copy, write) if write else np.asarray
        tasks[(name, *position)] = (work, (array.name, *position), *keys)
    return graphs.new_array(name, tasks, array.chunks, array.dtype, [array, *sources])


def _hits(positions: range, lengths: Shape) -> dict[int, range]:
    """For each chunk along an axis that has picked positions: those, counted from its start."""
    return {
        number: range(inside.start - start, inside.stop - start, inside.step)
        for number, (start, stop) in enumerate(pairwise(accumulate(lengths, initial=0)))
        if (inside := positions[bisect_left(positions, start) : bisect_left(positions, stop)])
    }


def _patch(cuts: list[range], block: Any, piece: Any) -> None:
    block[tuple(slice(cut.start, cut.stop, cut.step) for cut in cuts)] = piece


def patched(array: Any, picked: list[range], value: Formula) -> Any:
    """`picked` has rising positions for each axis, and `value` has its shape and the array's dtype."""
    hits = list(map(_hits, picked, array.chunks))
    grid = tuple(tuple(map(len, chunks.values())) for chunks in hits)
    pieces = graphs.build(value, grid)
    ranks = [{number: rank for rank, number in enumerate(chunks)} for chunks in hits]

    def edit_at(at: Shape, slices: object) -> Edit | None:
        if not all(map(contains, hits, at)):
            return None
        return partial(_patch, list(map(getitem, hits, at))), (pieces.name, *map(getitem, ranks, at))

    return edited(array, edit_at, pieces)
