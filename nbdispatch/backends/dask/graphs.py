"""From a formula to a Dask array, with one task for each chunk."""

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from nbdispatch.backends.dask import grids, maps
from nbdispatch.backends.dask.chunks import ChunkWork, Reduction, run_chunk
from nbdispatch.backends.dask.formulas import Formula, is_chunked
from nbdispatch.backends.dask.grids import Grid, regions
from nbdispatch.program.ir import DType, Shape

_INPUT = "nbdispatch-input"
_MOST_PARTS = 16
"""That one task combines."""


def new_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex}"


def new_array(name: str, tasks: dict[Any, Any], grid: Grid, dtype: DType, sources: list[Any]) -> Any:
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=sources)
    return da.Array(graph, name, grid, meta=np.empty((0,) * len(grid), dtype))


def cut(leaf: Any, grid: Grid) -> Any:
    """The leaf as a Dask array that is cut like `grid` along the axes that it does not repeat along."""
    own = grids.of_operand(leaf.shape, grid)
    if is_chunked(leaf):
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


def _quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*args, **kwargs)


def task(function: Callable[..., Any], *constants: Any) -> Callable[..., Any]:
    """A task's function, with arguments that Dask must not take for keys."""
    return partial(_quietly, function, *constants)


def map_chunks(
    function: Callable[..., Any],
    sources: Sequence[Any],
    grid: Grid,
    dtype: DType,
    result_grid: Grid | None = None,
    prefix: str = "nbdispatch-chunk",
) -> Any:
    """`function` takes a chunk's slices and each source's piece. Sources are scalars, or cut for `grid`."""
    name, pieces = new_name(prefix), list(map(_piece, sources))
    tasks = {
        (name, *position): (task(function, slices), *(piece(position) for piece in pieces))
        for position, slices in regions(grid)
    }
    return new_array(name, tasks, result_grid or grid, dtype, list(filter(is_chunked, sources)))


def map_blocks(
    function: Callable[..., Any], sources: Sequence[Any], dtype: DType, grid: Grid | None = None
) -> Any:
    """`function` takes a chunk of each source, and these are all cut alike. `grid` is the result's."""
    name, grid = new_name("nbdispatch-chunk"), grid or sources[0].chunks
    tasks = {(name, *at): (task(function), *((x.name, *at) for x in sources)) for at, _ in regions(grid)}
    return new_array(name, tasks, grid, dtype, list(sources))


def _run_kernel(work: ChunkWork, slices: tuple[slice, ...], *pieces: Any) -> Any:
    return run_chunk(work, grids.shape_of(slices), *pieces)


def build(formula: Formula, grid: Grid, reduction: Reduction | None = None) -> Any:
    """With a `reduction`, each chunk is reduced by itself, and has the length 1 along its axes."""
    sources = [cut(leaf, grid) if leaf.ndim else leaf for leaf in formula.leaves]
    is_leaf = not formula.terms and is_chunked(formula.leaves[0]) and sources[0].shape == formula.shape
    if is_leaf and not reduction:
        return sources[0]
    work = ChunkWork(tuple(leaf.dtype for leaf in formula.leaves), formula.terms, reduction)
    reduced = tuple(
        (1,) * len(cuts) if reduction and axis in reduction.axes else cuts for axis, cuts in enumerate(grid)
    )
    dtype = reduction.dtype if reduction else formula.dtype
    return map_chunks(partial(_run_kernel, work), sources, grid, dtype, reduced, "nbdispatch-kernel")


def _chunk_by_chunk(array: Any, grid: Grid) -> Any:
    """The nth chunk of `grid` is the array's nth chunk in another shape."""
    name = new_name("nbdispatch-reshape")
    tasks = {
        (name, *position): (methodcaller("reshape", grids.shape_of(slices)), (array.name, *source))
        for (position, slices), (source, _) in zip(regions(grid), regions(array.chunks), strict=True)
    }
    return new_array(name, tasks, grid, array.dtype, [array])


def reshape(array: Any, grid: Grid) -> Any:
    """Both its grid and the new one must be in C order, so that each chunk is one run of elements."""

    def runs(of: Grid) -> Grid:
        return (tuple(math.prod(grids.shape_of(slices)) for _, slices in regions(of)),)

    flat = _chunk_by_chunk(array, runs(array.chunks))
    return _chunk_by_chunk(flat.rechunk(runs(grid), method="tasks"), grid)


def _boxed(value: Any) -> Any:
    box = np.empty(1, object)
    box[0] = value
    return box


def summary(summarise: Callable[..., Any], combine: Callable[..., Any], sources: Sequence[Any]) -> Any:
    """An array of one object: the summaries of the sources' chunks, combined a few at a time."""
    name = new_name("nbdispatch-summary")
    tasks: dict[Any, Any] = {
        (f"{name}-part", number): (task(summarise), *((source.name, *position) for source in sources))
        for number, (position, _) in enumerate(regions(sources[0].chunks))
    }
    keys = list(tasks)
    while len(keys) > 1:
        groups, keys = [keys[at : at + _MOST_PARTS] for at in range(0, len(keys), _MOST_PARTS)], []
        for group in groups:
            keys.append((f"{name}-part", len(tasks)))
            tasks[keys[-1]] = (task(combine), *group)
    return new_array(name, tasks | {(name, 0): (_boxed, keys[0])}, ((1,),), np.dtype(object), list(sources))


def _reduce(ufunc: np.ufunc, wide: DType, block: Any, axis: Shape, keepdims: bool) -> Any:
    return ufunc.reduce(block, axis=axis, dtype=wide, keepdims=keepdims)


def _divide(count: int, dtype: DType, block: Any) -> Any:
    return np.true_divide(block, np.intp(count)).astype(dtype)


def reduce(formula: Formula, grid: Grid, reduction: Reduction, keepdims: bool) -> Any:
    # Partial results in half precision would overflow, or stop growing.
    is_half = reduction.ufunc in (np.add, np.multiply) and reduction.dtype == np.float16
    wide = np.dtype(np.float32) if is_half else reduction.dtype
    op = "sum" if reduction.op == "mean" else reduction.op
    parts = build(formula, grid, reduction._replace(op=op, dtype=wide))
    combine = task(_reduce, reduction.ufunc, wide)
    meta = np.empty((0,) * (parts.ndim if keepdims else parts.ndim - len(reduction.axes)), wide)
    options = {"split_every": _MOST_PARTS, "name": "nbdispatch-reduction", "meta": meta}
    total = da.reduction(parts, combine, combine, reduction.axes, keepdims, wide, **options)
    if reduction.op != "mean" and wide == reduction.dtype:
        return total
    count = formula.value.size // total.size if reduction.op == "mean" else 1
    return map_blocks(partial(_divide, count, reduction.dtype), [total], reduction.dtype)


def regions_by_key(array: Any) -> dict[Any, tuple[slice, ...]]:
    return {(array.name, *position): slices for position, slices in regions(array.chunks)}


def inputs(array: Any) -> Iterator[tuple[Any, Any]]:
    """The pieces of arrays in this process's memory that its graph holds, by key."""
    for name, layer in array.dask.layers.items():
        if name.startswith(_INPUT):
            yield from ((key, piece) for key, piece in layer.items() if isinstance(piece, np.ndarray))
