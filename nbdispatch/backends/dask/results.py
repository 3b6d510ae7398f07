"""What becomes of a computation: an ndarray, a store, or a Dask array for later."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from dask.array.core import handle_out
from numpy.typing import NDArray

from nbdispatch.backends.dask import formulas, graphs, grids, maps, memory
from nbdispatch.backends.dask.formulas import Formula, is_lazy
from nbdispatch.backends.dask.schedulers import Scheduler
from nbdispatch.program.ir import Value

DEEPEST_GRAPH = 12
"""In rounds of tasks."""
MOST_LAYERS = 256


def fits(array: Any) -> bool:
    return bool(array.nbytes <= memory.largest_result())


def chunked(scheduler: Scheduler, formula: Formula) -> Any:
    return graphs.build(formula, grids.grid_for(formula, scheduler.threads))


def in_memory(scheduler: Scheduler, array: Any, layout: Value | None = None) -> Any:
    """Without a `layout`, in C order. A result without axes is a scalar."""
    layout = layout or Value(array.dtype, array.shape)
    result: NDArray[Any] = np.ndarray(layout.shape, layout.dtype, strides=layout.strides or None)
    if result.size:
        scheduler.write(array, result)
    return result if result.ndim else result[()]


def _marked(array: Any, formula: Formula | None, depth: int) -> Any:
    formulas.mark(array, formula, depth)
    return array


def _kept(scheduler: Scheduler, array: Any) -> Any:
    kept = scheduler.keep(array)
    return _marked(kept, None, 0) if is_lazy(kept) else for_later(scheduler, formulas.formula_of(kept))


def shorten(scheduler: Scheduler, operands: Iterable[Any]) -> None:
    """Computes and keeps each operand that we have built too much work on, so that graphs stay bounded."""
    for array in filter(is_lazy, operands):
        if not formulas.depth_of([array]) or not formulas.is_dense(array) or math.isnan(array.size):
            continue
        if (
            formulas.formula_of(array).depth > DEEPEST_GRAPH
            or len(array.dask.layers) > MOST_LAYERS
            or sum(piece.nbytes for _, piece in graphs.inputs(array)) > memory.allowance()
        ):
            become(array, _kept(scheduler, array))


def for_later(scheduler: Scheduler, formula: Formula) -> Any:
    if sum(leaf.nbytes for leaf in formula.leaves if formulas.is_writable_by_user(leaf)) > memory.allowance():
        return _kept(scheduler, chunked(scheduler, formula))  # copies of its inputs would not fit
    formula = formulas.frozen(formula)
    return _marked(chunked(scheduler, formula), formula, formula.depth + 1)


def of_formula(scheduler: Scheduler, formula: Formula, layout: Value | None = None) -> Any:
    if fits(formula.value):
        return in_memory(scheduler, chunked(scheduler, formula), layout)
    return for_later(scheduler, formula)


def of_array(scheduler: Scheduler, array: Any, depth: int, layout: Value | None = None) -> Any:
    """If it is too large for memory, its graph must hold no array that the user can write to."""
    if not formulas.is_dense(array):
        return array
    if math.isnan(array.size):  # as after a mask
        array = array.copy().compute_chunk_sizes()
    if not array.ndim or fits(array):
        return in_memory(scheduler, array, layout)
    return _marked(array.copy(), None, depth + 1)


def _may_read(formula: Formula, target: NDArray[Any]) -> bool:
    """Whether one chunk may read what another writes. The tasks of a Dask array could read anything."""
    return any(
        is_lazy(leaf)
        or (
            leaf.ndim
            and maps.identity(leaf) != maps.identity(target)
            and maps.may_share_storage(leaf, target)
        )
        for leaf in formula.leaves
    )


def store(scheduler: Scheduler, formula: Formula, target: NDArray[Any]) -> None:
    array = chunked(scheduler, formula)
    if not _may_read(formula, target):
        scheduler.write(array, target)
        return
    staged = in_memory(scheduler, array) if fits(array) else scheduler.keep(array)
    if is_lazy(staged):
        scheduler.write(staged, target)
    else:
        with np.errstate(all="ignore"):
            target[...] = staged


def become(array: Any, value: Any) -> None:
    """Changes a Dask array in place, so that every name for it sees the change."""
    origin = formulas.origin_of(value)
    assert origin is not None
    handle_out(array, value)
    formulas.mark(array, origin.formula, origin.depth)
