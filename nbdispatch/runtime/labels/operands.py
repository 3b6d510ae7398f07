"""What the hooks ask about objects of pandas and xarray."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from nbdispatch import costs, reasons
from nbdispatch.ops.op import Kind
from nbdispatch.program.ir import Place
from nbdispatch.reasons import Reason, Refusal
from nbdispatch.runtime import spellings
from nbdispatch.runtime.labels import data_arrays, filters, frames
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy import pins

_CLASSES = {
    ("pandas", "Series"): frames,
    ("pandas", "DataFrame"): frames,
    ("xarray", "DataArray"): data_arrays,
    ("xarray", "Dataset"): data_arrays,
    ("xarray.core.groupby", "DataArrayGroupBy"): data_arrays,
}
_elements = 0


@lru_cache(maxsize=64)
def support_for(kind: Any) -> ModuleType | None:
    """A subclass has none."""
    found = (
        each for (home, name), each in _CLASSES.items() if getattr(sys.modules.get(home), name, 0) is kind
    )
    return (
        frames
        if kind is frames.FrameLabels
        else data_arrays
        if kind is data_arrays.ShadowLabels
        else next(found, None)
    )


def _least_for_xarray(dispatcher: hooks.Dispatcher) -> int:
    return costs.XARRAY_SIZE if dispatcher.adaptive else dispatcher.min_size


def _why_not_pandas(dispatcher: hooks.Dispatcher, size: int) -> Reason | None:
    global _elements
    if size < (costs.PANDAS_SIZE if dispatcher.adaptive else dispatcher.min_size):
        return reasons.SMALL
    _elements += size
    is_early = dispatcher.adaptive and _elements < costs.ELEMENTS_BEFORE_TRIALS
    return reasons.NOT_WORTH_PLANNING if is_early else None


def unwrap(
    dispatcher: hooks.Dispatcher, spelling: hooks.OpSpelling, operands: Sequence[Any]
) -> hooks.Unwrapped | Reason:
    """The same op on bare arrays, or why it is the library's to run."""
    kinds: Any = (
        type(operand.labels if type(operand) is hooks.Deferred else operand) for operand in operands
    )
    support: ModuleType = next(filter(None, map(support_for, kinds)))
    is_ufunc = spelling.operator >= 0 or isinstance(spelling.function, np.ufunc)
    if support is frames and (why := _why_not_pandas(dispatcher, frames.size_of(operands))):
        return why
    try:
        if not dispatcher.accelerates or spelling.op in pins.by_op:
            return reasons.PINNED
        if spelling.op.name == "where":
            return hooks.Unwrapped(spelling=spelling, operands=tuple(map(support.bare, operands)))
        if not is_ufunc or spelling.op.kind is not Kind.ELEMENTWISE:
            return reasons.LIBRARYS_OWN(support.LIBRARY)
        if support is frames:
            return frames.unwrap(spelling, operands)
        return data_arrays.unwrap(spelling, operands, _least_for_xarray(dispatcher))
    except Refusal as refusal:
        return refusal.reason


def _call(dispatcher: Any, place: Place, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A function of NumPy's, as a hook would call it."""
    spelling: Any = spellings.by_callee[function]
    is_large = max(getattr(arg, "size", 0) for arg in args) >= dispatcher.decomposed.get(
        spelling.op, math.inf
    )
    values, reason = (*args, *kwargs.values()), spelling.reason if is_large else reasons.NOT_WORTH_SHARING
    outcome = dispatcher.run_call(place, spelling, values, tuple(kwargs), None, reason, is_large)
    if not outcome.reason:
        return outcome.result
    started, result = time.perf_counter(), function(*args, **kwargs)
    dispatcher.counter(place, spelling, outcome.reason).count(args[0].nbytes, time.perf_counter() - started)
    return result


def call_method(
    dispatcher: hooks.Dispatcher, place: Place, method: Any, /, *args: Any, **kwargs: Any
) -> hooks.Outcome | None:
    """None if it is the library's to run."""
    name, owner, call = method.__name__, method.__self__, partial(_call, dispatcher, place)
    kind: Any = type(owner)
    is_own = method.__module__.startswith(("pandas.", "xarray.")) and kind.__name__ != "Dataset"
    if not is_own or not dispatcher.accelerates or pins.by_op or len(args) + ("dim" in kwargs) > 1:
        return None
    with suppress(Refusal):
        if kind.__name__ == "DataFrame" and not _why_not_pandas(dispatcher, len(owner)):
            return hooks.Outcome(result=filters.rows_where(call, owner, args[0]))
        if support_for(kind) is data_arrays and name in data_arrays.REDUCTIONS:
            least = _least_for_xarray(dispatcher)
            return hooks.Outcome(result=data_arrays.reduced(call, name, owner, least, *args, **kwargs))
    return None
