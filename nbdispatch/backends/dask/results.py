"""What becomes of a formula: an ndarray, a store into one, or a Dask array for later."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.dask import formulas, graphs, grids, maps, memory, schedulers
from nbdispatch.backends.dask.formulas import Chunked, Formula, Snapshot, is_chunked
from nbdispatch.backends.dask.grids import Grid
from nbdispatch.program.ir import Shape, Value
from nbdispatch.program.views import checksum

DEEPEST_GRAPH = 12
"""In rounds of tasks."""
MOST_LAYERS = 256
MOST_CHUNKS_CROSSED = 16

_MAP = "_nbdispatch_map"


def fits(array: Any) -> bool:
    return bool(array.nbytes <= memory.largest_result())


def grid_for(formula: Formula) -> Grid:
    return grids.grid_for(formula, schedulers.current().threads)


def grid_in_c_order(value: Value, whole: int | None = None) -> Grid:
    return grids.in_c_order(value, schedulers.current().threads, whole)


def chunked(formula: Formula) -> Any:
    return graphs.build(formula, grid_for(formula))


def with_array(formula: Formula) -> Chunked:
    """The formula, which must be frozen, and the Dask array that computes it."""
    first = formula.leaves[0]
    if not formula.shape or not formula.value.size:
        return Chunked(first, formula, formula.depth)
    is_leaf = not formula.terms and is_chunked(first) and first.shape == formula.shape
    return Chunked(chunked(formula), formula, formula.depth + (not is_leaf))


def viewed(formula: Formula, view: Callable[[Any], Any], shape: Shape) -> Formula:
    """Where it can, it computes no more than the view."""
    return formulas.viewed(formula, view, shape) or formulas.leaf(view(chunked(formula)), formula.depth + 1)


def on_grid(formula: Formula, grid: Grid) -> Any:
    """To cut rows into columns Dask holds them all at once, so such a formula is computed and kept first."""

    def chunks_crossed(leaf: Any) -> int:
        pairs = zip(grids.of_operand(leaf.shape, grid), leaf.chunks, strict=True)
        return math.prod(-(-max(new) // max(old)) for new, old in pairs)

    leaves = [leaf for leaf in formula.leaves if is_chunked(leaf) and leaf.nbytes > memory.allowance()]
    is_crosswise = max(map(chunks_crossed, leaves), default=0) > MOST_CHUNKS_CROSSED
    return graphs.build(kept(chunked(formula)) if is_crosswise else formula, grid)


def in_memory(array: Any, layout: Value | None = None) -> Any:
    """Without a `layout`, in C order. A result without axes is a scalar."""
    layout = layout or Value(array.dtype, array.shape)
    result: NDArray[Any] = np.ndarray(layout.shape, layout.dtype, strides=layout.strides or None)
    if result.size:
        schedulers.current().write(array, result)
    return result if result.ndim else result[()]


def kept(array: Any) -> Formula:
    """A Dask array, computed now."""
    if fits(array):
        return formulas.leaf(in_memory(array).view(Snapshot))
    return formulas.leaf(schedulers.current().keep(array))


def is_too_long(value: Chunked) -> bool:
    """Whether we have built so much work on it that it should be kept, so that graphs stay bounded."""
    return (
        value.formula.depth > DEEPEST_GRAPH
        or len(value.array.dask.layers) > MOST_LAYERS
        or sum(piece.nbytes for _, piece in graphs.inputs(value.array)) > memory.allowance()
    )


def _as_block(function: Callable[[Any], int], block: Any) -> Any:
    return np.full((1,) * block.ndim, function(block), np.int64)


def per_chunk(function: Callable[[Any], int], array: Any) -> Any:
    """The function's number for each chunk, in an array of the grid's shape. It is computed now."""
    ones = tuple((1,) * count for count in array.numblocks)
    return in_memory(graphs.map_blocks(partial(_as_block, function), [array], np.dtype(np.int64), ones))


def _checked(leaf: NDArray[Any], grid: Grid) -> Any:
    """A memory map that is too large to copy, as a Dask array whose tasks fail if it has changed."""
    pieces, name = graphs.cut(leaf, grid), graphs.new_name("nbdispatch-checked")
    file = str(getattr(maps.map_of(leaf), "filename", ""))
    tasks = {
        (name, *at): (graphs.task(maps.unchanged, file, int(expected)), (pieces.name, *at))
        for at, expected in np.ndenumerate(per_chunk(checksum, pieces))
    }
    array = graphs.new_array(name, tasks, pieces.chunks, leaf.dtype, [pieces])
    setattr(array, _MAP, leaf)
    return array


def _checked_now(leaf: Any) -> Any:
    """The memory map behind a leaf from `_checked`, if it is unchanged. Any other leaf is itself."""
    if hasattr(leaf, _MAP):
        per_chunk(checksum, leaf)
    return getattr(leaf, _MAP, leaf)


def _is_copied(leaf: Any) -> bool:
    return formulas.is_writable_by_user(leaf) and (maps.map_of(leaf) is None or fits(leaf))


def frozen(formula: Formula) -> Formula:
    """The same values, which no later write to an input can change."""
    if sum(leaf.nbytes for leaf in filter(_is_copied, formula.leaves)) > memory.allowance():
        return kept(chunked(formula))

    def freeze(leaf: Any) -> Any:
        if _is_copied(leaf):
            return np.array(leaf).view(Snapshot)
        return _checked(leaf, grid_for(formula)) if formulas.is_writable_by_user(leaf) else leaf

    return formula._replace(leaves=tuple(map(freeze, formula.leaves)))


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """As in NumPy, Ctrl-C waits for a store that has begun. A second one does not."""
    handler, held = signal.getsignal(signal.SIGINT), []

    def hold(*args: Any) -> None:
        held.append(args)
        signal.signal(signal.SIGINT, handler)

    can_hold = callable(handler) and threading.current_thread() is threading.main_thread()
    if can_hold:
        signal.signal(signal.SIGINT, hold)
    try:
        yield
    except BaseException as error:
        error.add_note("The store did not finish, so its target may be partly written.")
        raise
    finally:
        if can_hold:
            signal.signal(signal.SIGINT, handler)
    if held:
        signal.raise_signal(signal.SIGINT)


def _may_read(formula: Formula, target: NDArray[Any]) -> bool:
    """Whether one chunk may read what another writes. The tasks of a Dask array could read anything."""
    return any(
        is_chunked(leaf)
        or (
            formulas.is_writable_by_user(leaf)
            and maps.identity(leaf) != maps.identity(target)
            and maps.may_share_storage(leaf, target)
        )
        for leaf in formula.leaves
    )


def store(formula: Formula, target: NDArray[Any]) -> None:
    """What may fail, or read the target, is computed whole before the first write."""
    formula = formula._replace(leaves=tuple(map(_checked_now, formula.leaves)))
    if _may_read(formula, target):
        formula = kept(chunked(formula))
    scheduler, (first, *_) = schedulers.current(), formula.leaves
    with all_or_nothing(), np.errstate(all="ignore"):
        if not formula.terms and isinstance(first, np.ndarray):
            target[...] = first
        else:
            scheduler.write(chunked(formula), target)
