"""From a formula to a Dask array, with one task for each chunk."""

import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from nbdispatch.backends.dask import maps
from nbdispatch.backends.dask.chunks import ChunkWork, Fold, run_chunk
from nbdispatch.backends.dask.formulas import KERNEL_LAYER, Formula, is_lazy
from nbdispatch.backends.dask.grids import Grid, regions
from nbdispatch.program.ir import DType, Shape

_INPUT = "nbdispatch-input"


def new_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex}"


def new_array(name: str, tasks: dict[Any, Any], grid: Grid, dtype: DType, sources: list[Any]) -> Any:
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=sources)
    return da.Array(graph, name, grid, meta=np.empty((0,) * len(grid), dtype))


def _chunked(leaf: Any, grid: Grid) -> Any:
    """The leaf as a Dask array that is cut like `grid` along the axes that it does not repeat along."""
    own = tuple(
        (1,) if length == 1 else cuts for length, cuts in zip(leaf.shape, grid[-leaf.ndim :], strict=True)
    )
    if is_lazy(leaf):
        return leaf.rechunk(own, method="tasks")
    is_mapped = maps.map_of(leaf) is not None
    name = new_name("nbdispatch-map" if is_mapped else _INPUT)
    pieces = {
        (name, *position): (maps.Window(leaf[slices]),) if is_mapped else np.asarray(leaf[slices])
        for position, slices in regions(own)
    }
    return new_array(name, pieces, own, leaf.dtype, [])


def _piece(source: Any) -> Callable[[Shape], Any]:
    """Gives a task's argument for the chunk at a position."""
    if not source.ndim:
        return lambda position: source
    name, counts = source.name, source.numblocks
    return lambda position: (name, *(at % n for at, n in zip(position[-len(counts) :], counts, strict=True)))


def build(formula: Formula, grid: Grid, fold: Fold | None = None) -> Any:
    """With a `fold`, each chunk is reduced by itself, and has the length 1 along the fold's axes."""
    sources = [_chunked(leaf, grid) if leaf.ndim else leaf for leaf in formula.leaves]
    if not formula.terms and not fold and is_lazy(formula.leaves[0]) and sources[0].shape == formula.shape:
        return sources[0].copy()
    work = ChunkWork(tuple(leaf.dtype for leaf in formula.leaves), formula.terms, fold)
    name, pieces = new_name(KERNEL_LAYER), list(map(_piece, sources))
    tasks = {
        (name, *position): (
            partial(run_chunk, work, tuple(cut.stop - cut.start for cut in slices)),
            *(piece(position) for piece in pieces),
        )
        for position, slices in regions(grid)
    }
    if fold:
        grid = tuple((1,) * len(cuts) if axis in fold.axes else cuts for axis, cuts in enumerate(grid))
    return new_array(name, tasks, grid, fold.dtype if fold else formula.dtype, list(filter(is_lazy, sources)))


def _fold(ufunc: np.ufunc, wide: DType, block: Any, axis: Shape, keepdims: bool) -> Any:
    with np.errstate(all="ignore"):
        return ufunc.reduce(block, axis=axis, dtype=wide, keepdims=keepdims)


def _divide(count: int, dtype: DType, block: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.true_divide(block, np.intp(count)).astype(dtype)


def reduce(formula: Formula, grid: Grid, fold: Fold, keepdims: bool) -> Any:
    # Partial sums in half precision would overflow, or stop growing.
    is_half = fold.ufunc is np.add and fold.dtype == np.float16
    wide = np.dtype(np.float32) if is_half else fold.dtype
    parts = build(formula, grid, fold._replace(op="sum" if fold.op == "mean" else fold.op, dtype=wide))
    combine = partial(_fold, fold.ufunc, wide)
    meta = np.empty((0,) * (parts.ndim if keepdims else parts.ndim - len(fold.axes)), wide)
    total = da.reduction(
        parts, combine, combine, fold.axes, keepdims, wide, split_every=16, name="nbdispatch-fold", meta=meta
    )
    if fold.op != "mean":
        return total.astype(fold.dtype)
    count = formula.value.size // total.size
    divide = partial(_divide, count, fold.dtype)
    return total.map_blocks(divide, token="nbdispatch-mean", meta=meta.astype(fold.dtype))


def inputs(array: Any) -> Iterator[tuple[Any, Any]]:
    """The pieces of arrays in this process's memory that its graph holds, by key."""
    for name, layer in array.dask.layers.items():
        if name.startswith(_INPUT):
            yield from ((key, piece) for key, piece in layer.items() if isinstance(piece, np.ndarray))
