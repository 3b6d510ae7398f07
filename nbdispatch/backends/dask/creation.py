"""New arrays that are too large for memory."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Call
from nbdispatch.backends.dask import graphs, large, results, tables
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.backends.dask.rehearsals import is_array, require
from nbdispatch.ops.loops import is_supported
from nbdispatch.program.ir import DType, Shape, Value
from nbdispatch.reasons import Refusal

Ramp = tuple[Value, Callable[[tuple[slice, ...]], Any]]
"""A vector, and what makes a chunk of it from its slices."""

_NUMBERS = (int, float, np.integer, np.floating)


def _shape(given: Any) -> Shape:
    shape = tuple(map(operator.index, given if isinstance(given, tuple | list) else [given]))
    require(min(shape, default=-1) >= 0)
    return shape


def filled(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Formula, bool]:
    """Also says whether it is in C order. NumPy makes a few elements, and so decides the dtype."""
    require(args or "shape" in kwargs)
    first, is_ordered = args[0] if args else kwargs.pop("shape"), True
    if function.__name__.endswith("_like"):
        require(is_array(first) and len(args) <= 3)
        chosen, is_ordered = kwargs.pop("shape", None), large.in_c_order(first)
        shape, first = _shape(first.shape if chosen is None else chosen), np.zeros((2, 2), first.dtype)
    else:
        shape, first = _shape(first), (2, 2)
    require(
        not any(isinstance(value, list | tuple) or is_array(value) for value in (*args[1:], *kwargs.values()))
    )
    with np.errstate(all="ignore"):
        model = function(first, *args[1:], **kwargs)
    return Formula(shape, model.dtype, (model[0, :1],)), is_ordered and model.flags.c_contiguous


def _arange_chunk(ends: Any, slices: tuple[slice, ...]) -> Any:
    """As NumPy does it: from the first two elements, in the array's own type or else in float32."""
    (cut,), (first, second) = slices, ends.astype("f") if ends.dtype == np.float16 else ends
    chunk = (first + np.arange(cut.start, cut.stop).astype(first.dtype) * (second - first)).astype(ends.dtype)
    chunk[: max(0, 2 - cut.start)] = ends[cut]
    return chunk


def _arange(*bounds: Any, step: Any = None, dtype: Any = None) -> Ramp:
    require(len(bounds) < 3 or step is None)
    if len(bounds) < 3:
        bounds = (*[0] * (len(bounds) == 1), *bounds, 1 if step is None else step)
    start, stop, step = bounds
    require(all(isinstance(x, _NUMBERS) for x in bounds))
    natural = np.result_type(np.intp, *map(np.asarray, bounds))
    dtype = natural if dtype is None else np.dtype(dtype)
    require(np.can_cast(natural, dtype, "same_kind") or (natural.kind, dtype.kind) == ("i", "u"))
    with np.errstate(all="raise"):
        length, ends = max(0, math.ceil((stop - start) / step)), np.array([start, start + step], dtype)
    return Value(dtype, (length,)), partial(_arange_chunk, ends)


def _linspace_chunk(ends: Any, count: int, steps: int, dtype: DType, slices: tuple[slice, ...]) -> Any:
    (cut,), (start, stop) = slices, ends
    ramp, step = np.arange(cut.start, cut.stop).astype(ends.dtype), (stop - start) / steps
    chunk = (ramp * step if step else ramp / steps * (stop - start)) + start
    if cut.stop == count > steps:
        chunk[-1] = stop
    return chunk.astype(dtype)


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Ramp:
    require(isinstance(start, _NUMBERS) and isinstance(stop, _NUMBERS))
    (count,), natural = _shape(num), np.linspace(start, stop, 0).dtype
    dtype = natural if dtype is None else np.dtype(dtype)
    require(dtype.kind == "f" and count > 1)
    make = partial(_linspace_chunk, np.array([start, stop], natural), count, count - bool(endpoint), dtype)
    return Value(dtype, (count,)), make


def _ramp(value: Value, make: Callable[..., Any]) -> Any:
    return large.of_dask(graphs.map_chunks(make, [], results.grid_in_c_order(value), value.dtype))


def create(call: Call) -> Any:
    """Whatever is wrong with the arguments is NumPy's to report."""
    args, kwargs = call.arguments or ((), {})
    try:
        if call.op.name in tables.FILLS:
            formula, in_c_order = filled(call.op.function, *args, **kwargs)
            value, build = formula.value, partial(large.of_formula, formula, in_c_order)
        else:
            value, make = (_arange if call.op.name == "arange" else _linspace)(*args, **kwargs)
            build = partial(_ramp, value, make)
    except (TypeError, ValueError, ArithmeticError):
        raise Refusal(reasons.FORM_NOT_TAKEN("Dask")) from None
    require(is_supported(value.dtype) and value.nbytes <= np.iinfo(np.intp).max)
    if results.fits(value):
        raise Refusal(reasons.FITS)
    return build()
