"""What the hooks ask about objects of pandas and xarray."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from nbdispatch import costs, reasons
from nbdispatch.ops.op import Kind
from nbdispatch.reasons import Reason, Refusal
from nbdispatch.runtime.labels import data_arrays, frames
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
    is_costly = dispatcher.adaptive and support is data_arrays
    return costs.XARRAY_SIZE if is_costly else dispatcher.min_size


def unwrap(
    dispatcher: hooks.Dispatcher, spelling: hooks.OpSpelling, operands: Sequence[Any]
) -> hooks.Unwrapped | Reason:
    """The same op on bare arrays, or why it is the library's to run."""
    kinds = (type(operand.labels if type(operand) is hooks.Deferred else operand) for operand in operands)
    support = next(filter(None, map(support_for, kinds)))
    is_ufunc = spelling.operator >= 0 or isinstance(spelling.function, np.ufunc)
    try:
        if not dispatcher.accelerates or spelling.op in pins.by_op:
            return reasons.PINNED
        if spelling.op.name == "where":
            return hooks.Unwrapped(spelling=spelling, operands=tuple(map(support.bare, operands)))
        if not is_ufunc or spelling.op.kind is not Kind.ELEMENTWISE:
            return reasons.LIBRARYS_OWN(support.LIBRARY)
        unwrapped: hooks.Unwrapped = support.unwrap(spelling, operands, _least(dispatcher, support))
    except Refusal as refusal:
        return refusal.reason
    return unwrapped


def call_method(
    dispatcher: hooks.Dispatcher, hook: Callable[..., Any], method: Any, /, *args: Any, **kwargs: Any
) -> hooks.Outcome | None:
    """None if it is the library's to run."""
    name, owner = method.__name__, method.__self__
    is_own = getattr(type(owner), name, None) is method.__func__ and type(owner).__name__ != "Dataset"
    if support_for(type(owner)) is not data_arrays or name not in data_arrays.REDUCTIONS or not is_own:
        return None
    if not dispatcher.accelerates or pins.by_op or len(args) + ("dim" in kwargs) > 1:
        return None
    try:
        return hooks.Outcome(
            result=data_arrays.reduced(hook, name, owner, _least(dispatcher, data_arrays), *args, **kwargs)
        )
    except Refusal:
        return None
