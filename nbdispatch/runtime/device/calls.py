"""What a call needs while data may be on a device: to go there, or to find its data current on the host."""

from dataclasses import replace

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Call, NumpyBackend
from nbdispatch.backends.nested import is_host_array
from nbdispatch.ops.op import Kind
from nbdispatch.ops.registry import registry
from nbdispatch.program.ir import Place
from nbdispatch.reasons import Refusal
from nbdispatch.runtime import spellings
from nbdispatch.runtime.device import harmless, residency
from nbdispatch.runtime.device.harmless import Arrays
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy.policies import Site


def _arrays_of(call: Call) -> Arrays | None:
    """None if it may run code that no hook sees."""
    return harmless.arrays_in((*call.as_written.args, *call.as_written.kwargs.values(), call.written))


def shortcut(call: Call, spelling: hooks.OpSpelling, place: Place) -> hooks.Outcome | None:
    """Neither a view nor an element is worth bringing an array home for."""
    is_small = spelling.is_view or call.reason is reasons.ELEMENTS
    if not is_small or not residency.of_thread().is_active or (arrays := _arrays_of(call)) is None:
        return None
    return _view(call, spelling, arrays) if spelling.is_view else _element(call, place)


def _view(call: Call, spelling: hooks.OpSpelling, arrays: Arrays) -> hooks.Outcome | None:
    """Where the op turns out to copy, it has read stale memory for nothing."""
    table, args, kwargs = residency.of_thread(), call.as_written.args, call.as_written.kwargs
    entry = table.find(arrays[0]) if len(arrays) == 1 else None
    may_cast = kwargs.get("dtype") or (call.op.name.startswith("as") and len(args) > 1)
    if not entry or not entry.stale or not spelling.function or may_cast:
        return None
    try:
        result = spelling.function(*args, **kwargs)
    except Exception:
        return None
    is_view = is_host_array(result) and table.find(result) is entry
    return hooks.Outcome(result=result, backend=NumpyBackend.name) if is_view else None


def _element(call: Call, place: Place) -> hooks.Outcome:
    """NumPy reads or stores it in the host's memory, and those few bytes are copied."""
    table, (array, index, *value) = residency.of_thread(), call.as_written.args
    outcome = hooks.Outcome(reason=call.reason)
    try:
        element = array[(*(index if type(index) is tuple else [index]), None)]
    except (IndexError, OverflowError):
        return outcome
    if value:
        table.bring_home(harmless.arrays_in(value) or [], place, reasons.ONE_ELEMENT)
        outcome.on_success = table.before_storing_element(element, place)
    else:
        table.before_reading_element(element, place)
    return outcome


def to_host(call: Call, spelling: hooks.OpSpelling, place: Place) -> None:
    table, op, args = residency.of_thread(), call.op, call.as_written.args
    if not table.is_active:
        return
    if (arrays := _arrays_of(call)) is None:
        return table.barrier(place)
    if op.reads_no_values and args:
        arrays = [array for array in arrays if array is not args[0]]
    only_reads = spelling.operator >= 0 or spelling is spellings.getitem or spelling.is_view
    only_reads |= (
        not call.as_written.kwargs
        and len(args) <= max(1, spelling.arity)
        and op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION)
    )
    written = args[:1] if spelling is spellings.setitem else [call.written] if only_reads else arrays
    table.before_host(arrays, written, place, op.name)


def for_device(call: Call, site: Site) -> tuple[Call, Arrays]:
    """The call that a device is to make, and its arrays. Raises Refusal."""
    if (arrays := _arrays_of(call)) is None:
        raise Refusal(reasons.NOT_PLAIN if call.reason is reasons.NO_KERNEL else call.reason)
    if call.op.kind is Kind.VIEW:  # it follows the data
        is_worth_it = any(entry and entry.stale for entry in map(residency.of_thread().find, arrays))
    else:
        is_worth_it = site.resident or site.size >= max(call.min_size, 1)
    if not is_worth_it:
        raise Refusal(call.reason)
    if call.op.reads_no_values and (made := _without_model(call)):
        return made, []
    return call, arrays


def check_memory(call: Call, arrays: Arrays) -> None:
    if not all(array.size and array.flags.aligned and array.dtype.isnative for array in arrays):
        raise Refusal(reasons.UNUSUAL_MEMORY)
    if call.op.writes_first and not (is_host_array(call.target) and call.target.flags.writeable):
        raise Refusal(reasons.NUMPY_RAISES)
    if hooks.may_alias(call.target, *arrays):
        raise Refusal(reasons.TWO_MAPS)


def _without_model(call: Call) -> Call | None:
    """`zeros_like(x)` as `zeros(x.shape, x.dtype)`, so that `x` need not be uploaded."""
    args, kwargs = call.arguments or ((), {})
    if not call.op.fills or len(args) != 1 + (call.op.name == "full_like") or kwargs.keys() - {"dtype"}:
        return None
    (model, *value), dtype = args, kwargs.get("dtype")
    if not is_host_array(model) or not model.flags.c_contiguous or not all(map(np.isscalar, value)):
        return None
    arguments = (model.shape, *value), {"dtype": model.dtype if dtype is None else dtype}
    return replace(call, op=registry[call.op.name.removesuffix("_like")], arguments=arguments)
