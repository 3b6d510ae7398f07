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


def _least(dispatcher: hooks.Dispatcher, support: ModuleType) -> int:
    own = costs.XARRAY_SIZE if support is data_arrays else costs.PANDAS_SIZE
    return own if dispatcher.adaptive else dispatcher.min_size


def unwrap(
    dispatcher: hooks.Dispatcher, spelling: hooks.OpSpelling, operands: Sequence[Any]
) -> hooks.Unwrapped | Reason:
    """The same op on bare arrays, or why it is the library's to run."""
    kinds: Any = (
        type(operand.labels if type(operand) is hooks.Deferred else operand) for operand in operands
    )
    support: ModuleType = next(filter(None, map(support_for, kinds)))
    least, is_ufunc = _least(dispatcher, support), spelling.operator >= 0 or isinstance(spelling.function, np.ufunc)
    if support is frames and frames.size_of(operands) < least:
        return reasons.SMALL
    try:
        if not dispatcher.accelerates or spelling.op in pins.by_op:
            return reasons.PINNED
        if spelling.op.name == "where":
            return hooks.Unwrapped(spelling=spelling, operands=tuple(map(support.bare, operands)))
        if not is_ufunc or spelling.op.kind is not Kind.ELEMENTWISE:
            return reasons.LIBRARYS_OWN(support.LIBRARY)
        unwrapped: hooks.Unwrapped = frames.unwrap(spelling, operands) if support is frames else support.unwrap(spelling, operands, least)
    except Refusal as refusal:
        return refusal.reason
    return unwrapped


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
        if support_for(kind) is frames and name == "__getitem__":
            least = costs.CALL_SIZE if dispatcher.min_size else 0
            return hooks.Outcome(result=filters.rows_where(call, owner, args[0], least))
        if support_for(kind) is data_arrays and name in data_arrays.REDUCTIONS:
            least = _least(dispatcher, data_arrays)
            return hooks.Outcome(result=data_arrays.reduced(call, name, owner, least, *args, **kwargs))
    return None
