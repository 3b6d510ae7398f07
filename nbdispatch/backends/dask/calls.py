"""The ops that reach Dask one by one."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from nbdispatch.backends.base import Call, Refusal
from nbdispatch.backends.dask import (
    creation,
    formulas,
    graphs,
    maps,
    patches,
    products,
    rehearsals,
    results,
    tables,
)
from nbdispatch.backends.dask.as_written import AsWritten
from nbdispatch.backends.dask.chunks import Term
from nbdispatch.backends.dask.formulas import Formula, is_lazy
from nbdispatch.backends.dask.rehearsals import is_array
from nbdispatch.backends.dask.schedulers import Scheduler
from nbdispatch.ops import loops, registry
from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.tables import words
from nbdispatch.program.ir import Shape, Value

Work = Callable[[Scheduler], Any]

_NOT_TAKEN = "Dask does not take this op on arrays that fit in memory"
_NOT_IN_DASK = "Dask does not have this op"
_PYTHON_SCALARS = (int, float, complex)
# When Dask rejects the shapes or the index of one of these, NumPy does too, and before it allocates.
_FAIL_ALIKE = words("getitem setitem concatenate stack hstack vstack dstack take")


def _is_numeric_array(operand: Any) -> bool:
    is_exact = type(operand) in (np.ndarray, np.memmap, da.Array)
    return (
        is_exact
        and operand.ndim > 0
        and loops.is_supported(operand.dtype)
        and operand.size > 0
        and formulas.is_dense(operand)
    )


def _is_number(operand: Any) -> bool:
    return type(operand) in (*_PYTHON_SCALARS, bool) or (
        isinstance(operand, np.generic) and loops.is_supported(operand.dtype)
    )


def _is_view_index(index: Any) -> bool:
    return all(
        item is None or item is ... or type(item) in (int, slice) or isinstance(item, np.integer)
        for item in (index if type(index) is tuple else (index,))
    )


def _deliver(written: Any, formula: Formula, scheduler: Scheduler) -> Any:
    """For the user's own Dask array, `x += y` stays what Dask makes it: `x = x + y`."""
    if isinstance(written, np.ndarray):
        results.store(scheduler, formula, written)
    elif formulas.origin_of(written):
        results.become(written, results.for_later(scheduler, formulas.cast(formula, written.dtype)))
    else:
        return results.of_formula(scheduler, formula)
    return written


def _ufunc(op: Op, shape: Shape, operands: tuple[Any, ...], written: Any) -> Work | None:
    types = tuple(
        loops.Operand(
            type(x) if type(x) in _PYTHON_SCALARS else np.result_type(getattr(x, "dtype", x)), not is_array(x)
        )
        for x in operands
    )
    try:
        loop = loops.resolve(op, (), types, None, None)
        values = [
            x if is_array(x) else np.array(x, dtype)[()]
            for x, dtype in zip(operands, loop.dtypes, strict=True)
        ]
    except (loops.Unsupported, OverflowError):
        return None
    is_own = any(map(is_lazy, values)) or isinstance(written, np.memmap)
    if not is_own and (written is not None or results.fits(Value(loop.result, shape))):
        return None
    term = Term(op.name, loop.ufunc, tuple(range(len(values))), loop.dtypes, loop.result)
    return lambda scheduler: _deliver(written, formulas.compose(shape, values, [term]), scheduler)


def _elementwise(call: Call, as_written: AsWritten) -> Work | None:
    """Those that no site takes: an update of a Dask array or a memory map, or too large a result."""
    operands, options = call.arguments or ((), {})
    if options or len(operands) != getattr(call.op.function, "nin", -1):
        return None
    if not all(_is_numeric_array(operand) or _is_number(operand) for operand in operands):
        return None
    if call.written is not None and not _is_numeric_array(call.written):
        return None
    return _ufunc(call.op, rehearsals.broadcast_shape(as_written), operands, call.written)


def _two_arrays(call: Call) -> tuple[Any, ...] | None:
    operands, options = call.arguments or ((), {})
    is_plain = len(operands) == 2 and not options and call.written is None
    return operands if is_plain and all(map(_is_numeric_array, operands)) else None


def _outer(call: Call, as_written: AsWritten) -> Work | None:
    operands = _two_arrays(call)
    op = registry.find(call.op.name.rpartition(".")[0] or "multiply")
    if not operands or op.kind is not Kind.ELEMENTWISE or any(x.ndim != 1 for x in operands):
        return None
    rehearsals.in_miniature(as_written)
    left, right = operands
    return _ufunc(op, (len(left), len(right)), (left[:, None], right), None)


def _product(call: Call, as_written: AsWritten) -> Work | None:
    operands = _two_arrays(call)
    if not operands:
        return None
    left, right = operands
    # For stacks `dot` is another op, and the layout of NumPy's `matmul` follows its operands'.
    in_c_order = all(x.ndim < 3 or is_lazy(x) or x.flags.c_contiguous for x in operands)
    if max(left.ndim, right.ndim) > 2 and (call.op.name == "dot" or not in_c_order):
        return None
    if (result := products.result_of(left, right)) is None:
        rehearsals.at_full_size(as_written)
        return None
    is_small = max(left.size, right.size, result.size) < call.min_size and results.fits(result)
    if is_small and not any(map(is_lazy, operands)):
        return None
    return lambda scheduler: products.matmul(scheduler, left, right, result)


def _slice(call: Call, as_written: AsWritten) -> Work | None:
    array, index = as_written.args
    if not is_lazy(array) or not _is_numeric_array(array) or not _is_view_index(index):
        return None
    shape = rehearsals.hollow(array)[index].shape
    if not shape or 0 in shape:
        return None

    def work(scheduler: Scheduler) -> Any:
        formula = formulas.viewed(formulas.formula_of(array), operator.itemgetter(index), shape)
        return results.of_formula(scheduler, formula or formulas.formula_of(array[index]))

    return work


def _patch(container: Any, picked: patches.Selection, value: Any, scheduler: Scheduler) -> None:
    array = patches.patched(container, picked, value)
    formulas.mark(array, None, formulas.depth_of([container, value]) + 1)
    results.become(container, array)


def _store(call: Call, as_written: AsWritten) -> Work | None:
    """Of a Dask array, into a view of an array in memory, a memory map or a large result."""
    value = as_written.args[-1]
    container, index = (call.written, ...) if call.written is not None else as_written.args[:2]
    if not is_lazy(value) or not _is_numeric_array(value) or not _is_view_index(index):
        return None
    if is_lazy(container) and not (formulas.origin_of(container) and _is_numeric_array(container)):
        return None
    target = rehearsals.hollow(container)[index]
    if not _is_numeric_array(target):
        return None
    lengths = zip(reversed(value.shape), reversed(target.shape), strict=False)
    if not target.flags.writeable or any(given not in (1, needed) for given, needed in lengths):
        rehearsals.at_full_size(as_written)
    if value.ndim > target.ndim or (value.dtype.kind == "c" and target.dtype.kind not in "cb"):
        return None
    if is_lazy(container):
        picked = patches.selection(container.shape, index)
        return partial(_patch, container, picked, value) if picked else None
    return lambda scheduler: _deliver(
        target, formulas.formula_of(value)._replace(shape=target.shape), scheduler
    )


def _store_into_lazy(as_written: AsWritten, scheduler: Scheduler) -> None:
    depth, container = formulas.depth_of(as_written.operands), as_written.args[0]
    index, value = as_written.args[1:]
    if _is_numeric_array(index) and index.dtype == bool and index.shape == container.shape:
        index = graphs.build(
            formulas.frozen(formulas.formula_of(index)), container.chunks
        )  # as Dask wants it
    container[index] = _with_maps_chunked(scheduler, value)
    if formulas.origin_of(container):
        formulas.mark(container, None, depth + 1)


def _with_maps_chunked(scheduler: Scheduler, operand: Any) -> Any:
    """Dask itself would read a memory map whole."""
    is_map = _is_numeric_array(operand) and not is_lazy(operand) and maps.map_of(operand) is not None
    return results.chunked(scheduler, formulas.formula_of(operand)) if is_map else operand


def _settled(scheduler: Scheduler, result: Any, as_written: AsWritten) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_settled(scheduler, item, as_written) for item in result)
    if not is_lazy(result) or result is as_written.kwargs.get("out"):
        return result
    if formulas.origin_of(as_written.written):
        formula = formulas.formula_of(result)._replace(depth=formulas.depth_of(as_written.operands))
        return _deliver(as_written.written, formula, scheduler)
    return results.of_array(scheduler, result, formulas.depth_of(as_written.operands))


def _as_dask_does(call: Call, as_written: AsWritten, scheduler: Scheduler) -> Any:
    is_store = call.op.name == "setitem"
    if is_store and (call.written is not None or not is_lazy(as_written.args[0])):
        return as_written()
    try:
        if is_store:
            return _store_into_lazy(as_written, scheduler)
        result = as_written.on(partial(_with_maps_chunked, scheduler))
    except (ValueError, IndexError) as error:
        failure = error
    else:
        return _settled(scheduler, result, as_written)
    if (call.op.name in _FAIL_ALIKE or call.op.kind is Kind.VIEW) and rehearsals.has_known_shapes(as_written):
        rehearsals.at_full_size(as_written)
    raise failure


def _statistic(call: Call, as_written: AsWritten) -> Work | None:
    """Of an array in memory or a memory map, for which NumPy might make temporaries of its size."""
    args, options = call.arguments or ((None,), {})
    if not args or not _is_numeric_array(args[0]) or is_lazy(args[0]) or results.fits(args[0]):
        return None
    if len(args) > 2 or not options.keys() <= {"axis", "keepdims", "ddof"}:
        return None
    if call.op.name == "count_nonzero" and "keepdims" in options:
        return None
    sample = rehearsals.in_miniature(as_written)
    if np.ndim(sample) > 1 and not args[0].flags.c_contiguous:  # NumPy's result has its operand's order
        return None

    def work(scheduler: Scheduler) -> Any:
        array = results.chunked(scheduler, formulas.formula_of(args[0]))
        result = results.in_memory(scheduler, getattr(da, call.op.name)(array, *args[1:], **options))
        return result if result.ndim else type(sample)(result)

    return work


_PLANNERS: dict[str, Callable[[Call, AsWritten], Work | None]] = {
    "getitem": _slice,
    "setitem": _store,
    "matmul": _product,
    "dot": _product,
    "outer": _outer,
    **dict.fromkeys(tables.STATISTICS, _statistic),
}


def _dask_has(op: Op) -> bool:
    try:
        operator.attrgetter(op.name)(da)
    except AttributeError:
        return op.kind is Kind.ELEMENTWISE or op.name == "getitem"
    return True


def _plan(call: Call, as_written: AsWritten) -> Work:
    op = call.op
    if op.name in tables.CREATIONS:
        return creation.plan(call)
    planner = _PLANNERS.get(op.name) or (_outer if op.name.endswith(".outer") else _elementwise)
    if (planner is not _elementwise or op.kind is Kind.ELEMENTWISE) and (work := planner(call, as_written)):
        return work
    if not any(map(is_lazy, as_written.operands)):
        raise Refusal(_NOT_TAKEN)
    if not as_written.is_method and not _dask_has(op):
        raise Refusal(_NOT_IN_DASK)
    if rehearsals.has_known_shapes(as_written) and all(map(formulas.is_dense, as_written.operands)):
        is_plain = all(is_array(arg) or _is_number(arg) for arg in as_written.args)
        if op.kind is Kind.ELEMENTWISE and op.name != "setitem" and is_plain:
            rehearsals.broadcast_shape(as_written)
        elif op.kind is Kind.REDUCTION or op.name in tables.STATISTICS:
            rehearsals.in_miniature(as_written)
    return partial(_as_dask_does, call, as_written)


def run(find_scheduler: Callable[[], Scheduler], call: Call) -> Any:
    """The scheduler is sought only once the call is taken, since that asks the cluster."""
    as_written = call.as_written
    assert isinstance(as_written, AsWritten)
    work = _plan(call, as_written)
    scheduler = find_scheduler()
    results.shorten(scheduler, as_written.operands)
    return work(scheduler)
