"""New arrays that are too large for memory."""

import math
import operator
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from nbdispatch.backends.base import Call, Refusal
from nbdispatch.backends.dask import formulas, grids, results, tables
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.backends.dask.rehearsals import is_array
from nbdispatch.backends.dask.schedulers import Scheduler
from nbdispatch.ops.loops import is_supported
from nbdispatch.program.ir import Shape, Value

Plan = tuple[Value, Callable[[Scheduler], Any]]

_FITS = "NumPy creates an array that fits in memory"
_UNUSUAL = "Dask does not take the op in this form"
_NUMBERS = (int, float, np.integer, np.floating)


def _shape(given: Any) -> Shape:
    shape = tuple(map(operator.index, given if isinstance(given, tuple | list) else [given]))
    if min(shape, default=-1) < 0:
        raise Refusal(_UNUSUAL)
    return shape


def _fill(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """NumPy makes one element, and so decides the dtype."""
    first = args[0] if args else kwargs.pop("shape")
    if function.__name__.endswith("_like"):
        if not is_array(first) or len(args) > 3:
            raise Refusal(_UNUSUAL)
        chosen = kwargs.pop("shape", None)
        shape, first = _shape(first.shape if chosen is None else chosen), np.zeros(1, first.dtype)
    else:
        shape, first = _shape(first), 1
    if any(map(is_array, (*args[1:], *kwargs.values()))):
        raise Refusal(_UNUSUAL)
    with np.errstate(all="ignore"):
        element = function(first, *args[1:], **kwargs)
    formula = Formula(shape, element.dtype, (element,))
    return formula.value, lambda scheduler: results.of_formula(scheduler, formula)


def _ramp(make: Callable[..., Any], length: int, dtype: Any) -> Plan:
    value = Value(np.dtype(dtype), (length,))

    def create(scheduler: Scheduler) -> Any:
        step = grids.chunk_elements(length, value.dtype.itemsize, scheduler.threads)
        grids.tiled(value.shape, (step,))  # refuses too many chunks
        return results.of_array(scheduler, make(chunks=step, dtype=value.dtype), 0)

    return value, create


def _arange(*bounds: Any, step: Any = None, dtype: Any = None) -> Plan:
    if len(bounds) < 3:
        bounds = (*[0] * (len(bounds) == 1), *bounds, 1 if step is None else step)
    elif step is not None:
        raise Refusal(_UNUSUAL)
    start, stop, step = bounds
    natural = np.result_type(np.intp, start, stop, step)
    # With fractional bounds and an integer dtype, NumPy's values depend on how it rounds the first two.
    if not all(isinstance(x, _NUMBERS) for x in (start, stop, step)) or not np.can_cast(
        natural, natural if dtype is None else dtype, "same_kind"
    ):
        raise Refusal(_UNUSUAL)
    length = max(0, math.ceil((float(stop) - float(start)) / float(step)))
    return _ramp(lambda **options: da.arange(start, stop, step, **options), length, dtype or natural)


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Plan:
    if not isinstance(start, _NUMBERS) or not isinstance(stop, _NUMBERS):
        raise Refusal(_UNUSUAL)
    dtype = np.result_type(start, stop, 1.0) if dtype is None else np.dtype(dtype)
    if dtype.kind != "f":
        raise Refusal(_UNUSUAL)
    (length,) = _shape(num)
    return _ramp(
        lambda **options: da.linspace(float(start), float(stop), length, endpoint, **options), length, dtype
    )


def plan(call: Call) -> Callable[[Scheduler], Any]:
    """Whatever is wrong with the arguments is NumPy's to report."""
    args, kwargs = call.arguments or ((), {})
    try:
        if call.op.name in tables.FILLS:
            value, create = _fill(call.op.function, *args, **kwargs)
        else:
            value, create = (_arange if call.op.name == "arange" else _linspace)(*args, **kwargs)
    except (TypeError, ValueError, KeyError, ArithmeticError):
        raise Refusal(_UNUSUAL) from None
    if not is_supported(value.dtype) or value.nbytes > np.iinfo(np.intp).max:
        raise Refusal(_UNUSUAL)
    if results.fits(value) and not any(map(formulas.is_lazy, args)):
        raise Refusal(_FITS)
    return create
