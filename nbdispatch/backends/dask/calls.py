"""The ops that a dispatched cell hands to Dask one by one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.base import Call
from nbdispatch.backends.dask import creation, formulas, large, protocols, results, storage, tables
from nbdispatch.backends.dask.large import is_large, is_own
from nbdispatch.backends.dask.rehearsals import broadcast_shape, in_miniature
from nbdispatch.backends.dask.routines import elementwise, products
from nbdispatch.ops import loops
from nbdispatch.ops.op import Kind, Op
from nbdispatch.reasons import Refusal

_TAKE_AN_NDARRAY_FIRST = ("dot", "searchsorted", "take")
"""NumPy's protocols do not bring us these when only a later operand is large."""


def _take_if(condition: object) -> None:
    if not condition:
        raise Refusal(reasons.FITS)


def _is_numeric_array(operand: Any) -> bool:
    is_exact = type(operand) in (np.ndarray, np.memmap)
    return is_exact and operand.ndim > 0 and loops.is_supported(operand.dtype) and operand.size > 0


def _operands(call: Call) -> tuple[Any, ...]:
    operands, options = call.arguments or ((), {})
    _take_if(operands and not options)
    return operands


def _two_arrays(call: Call) -> tuple[Any, ...]:
    operands = _operands(call)
    _take_if(len(operands) == 2 and call.written is None and all(map(_is_numeric_array, operands)))
    return operands


def _elementwise(call: Call) -> Any:
    """Those that no site takes: an update of a memory map, or too large a result."""
    operands, target = _operands(call), call.written
    _take_if(call.op.kind is Kind.ELEMENTWISE and len(operands) == getattr(call.op.function, "nin", -1))
    _take_if(all(_is_numeric_array(operand) or np.isscalar(operand) for operand in operands))
    shape = broadcast_shape(*operands, target)
    formula = elementwise.fused(call.op, shape, operands) if shape else None
    _take_if(formula and (target is None or (type(target) is np.memmap and _is_numeric_array(target))))
    assert formula is not None
    _take_if(not results.fits(formula.value) if target is None else target.shape == shape)
    in_miniature(call.as_written)
    if target is None:
        return large.of_formula(formula, all(map(large.in_c_order, operands)))
    results.store(formula, target)
    return target


def _outer(call: Call) -> Any:
    left, right = _two_arrays(call)
    _take_if(left.ndim == right.ndim == 1)
    op = tables.ufunc_of_outer(call.op)
    formula = elementwise.fused(op, (len(left), len(right)), (left[:, None], right))
    _take_if(formula and not results.fits(formula.value))
    assert formula is not None
    return large.of_formula(formula)


def _product(call: Call) -> Any:
    left, right = _two_arrays(call)
    # For stacks `dot` is another op, and the layout of NumPy's `matmul` follows its operands'.
    in_c_order = all(x.ndim < 3 or x.flags.c_contiguous for x in (left, right))
    _take_if(max(left.ndim, right.ndim) <= 2 or (call.op.name == "matmul" and in_c_order))
    result = products.result_of(left, right)
    is_big = result and (max(left.size, right.size, result.size) >= call.min_size or not results.fits(result))
    _take_if(is_big)
    return products.matmul(left, right)


def _statistic(call: Call) -> Any:
    """Of an array in memory or a memory map, for which NumPy might make temporaries of its size."""
    args, options = call.arguments or ((), {})
    _take_if(0 < len(args) <= 2 and _is_numeric_array(args[0]) and not results.fits(args[0]))
    _take_if(options.keys() <= tables.STATISTICS_OPTIONS)
    _take_if(
        np.ndim(in_miniature(call.as_written)) < 2 or args[0].flags.c_contiguous
    )  # NumPy keeps the order
    array = large.of_dask(results.chunked(formulas.leaf(args[0])))  # no copy, since all is computed now
    return large.computed(call.op.function(array, *args[1:], **options))


def _store_of_own(call: Call) -> Any:
    """Into a memory map, for which NumPy would load the array whole."""
    if call.op.name != "setitem" or type(call.as_written.args[0]) is not np.memmap:
        raise Refusal(reasons.USERS_DASK_ARRAY)
    target, index, value = call.as_written.args
    if not is_own(value) or not loops.is_supported(value.dtype) or not value.nbytes > 0 or not value.ndim:
        raise Refusal(reasons.USERS_DASK_ARRAY)
    return protocols.setitem(target, index, large.of_dask(value.copy()))


_OF_NDARRAYS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(tables.PRODUCTS, _product),
    **dict.fromkeys(tables.STATISTICS, _statistic),
    **dict.fromkeys(tables.CREATIONS, creation.create),
}


def _with(as_written: AsWritten, operand: Any, replacement: Any) -> Any:
    """Runs the call with another array in an operand's place."""
    return as_written.converted(lambda each: replacement if each is operand else each)()


def _shuffle(as_written: AsWritten) -> None:
    """NumPy draws the same numbers for any array of that length."""
    (array,) = filter(is_large, as_written.operands)
    if as_written.kwargs.get("axis", 0) != 0 or len(as_written.args) > 2:
        raise Refusal(reasons.NOT_ON_DASK)
    order = np.arange(len(array))
    _with(as_written, array, order)
    with storage.lock:
        array[...] = array[order]


def _of_large(call: Call) -> Any:
    name, as_written = call.op.name, call.as_written
    if name == "random.shuffle":
        return _shuffle(as_written)
    if call.op.kind is Kind.RANDOM:
        if is_large(as_written.kwargs.get("out")):
            raise TypeError(
                "a random draw cannot fill a large result. Drop `out`, and write x[...] = the draw"
            )
        raise Refusal(reasons.NOT_ON_DASK)
    if name in ("getitem", "setitem"):
        return getattr(protocols, name)(*as_written.args)
    if name in _TAKE_AN_NDARRAY_FIRST and call.arguments:
        return protocols.function(call.op.function, *call.arguments[0], **call.arguments[1])
    return as_written()


def mirror_written_to(op: Op, as_written: AsWritten) -> Any:
    """A view of a large result that fits in memory, if the call stores into one."""
    targets = protocols.targets(f"ndarray.{op.name}" if as_written.is_method else op.name, as_written)
    outputs = as_written.args[op.function.nin :] if isinstance(op.function, np.ufunc) else ()
    return next(filter(storage.mirror_of, (*targets, *outputs)), None)


def run(threads: int | None, call: Call) -> Any:
    as_written, name = call.as_written, call.op.name
    if (target := mirror_written_to(call.op, as_written)) is not None:
        as_written = as_written.converted(lambda x: np.asarray(x) if is_own(x) else x)
        with storage.lock:
            return storage.write_through(target, lambda writable: _with(as_written, target, writable))
    operands = as_written.operands
    with large.for_op(protocols.LargeResult, threads, operands):
        if any(map(is_large, operands)):
            result = _of_large(call)
            given = set(map(id, operands))
            return protocols.each(lambda x: x if id(x) in given else large.settled(x), result)
        if any(map(is_own, operands)):
            return _store_of_own(call)
        otherwise = _outer if tables.ufunc_of_outer(call.op) else _elementwise
        return _OF_NDARRAYS.get(name, otherwise)(call)
