"""Sums, means and variances that leave out NaNs, as kernels that need no cleaned copy."""

import math
from typing import Any

import numpy as np

from nbdispatch.backends.flags import warn_here
from nbdispatch.backends.fused.formulas import Formula, compute
from nbdispatch.backends.fused.operands import axes_of, is_dense, need
from nbdispatch.backends.fused.reductions import divided
from nbdispatch.program.ir import Shape

_SAMPLE = 64


def _checked(a: Any, axis: Any, keepdims: Any) -> Shape:
    need(is_dense(a, "fd") and type(keepdims) is bool)
    return axes_of(a, axis)


def _sum_and_count(threads: int, a: Any, axes: Shape, keepdims: bool) -> tuple[Any, Any]:
    """Without NaNs, the count is an int."""
    length = math.prod(a.shape[axis] for axis in axes)
    if not np.isnan(a.ravel()[:: a.size // _SAMPLE + 1]).any():
        total = compute(threads, ("sum", 0), a, axes=axes, keepdims=keepdims)
        if not np.isnan(total).any():
            return total, length
    missing = compute(threads, ("sum", ("isnan", 0)), a, axes=axes, keepdims=keepdims)
    return nansum(threads, a, axes, keepdims=keepdims), length - missing


def nansum(threads: int, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    axes = _checked(a, axis, keepdims)
    return compute(
        threads, ("sum", ("where", ("isnan", 0), 1, 0)), a, a.dtype.type(0), axes=axes, keepdims=keepdims
    )


def nanmean(threads: int, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    total, count = _sum_and_count(threads, a, _checked(a, axis, keepdims), keepdims)
    mean = divided(total, count, "ignore")
    if not np.all(count):
        warn_here("Mean of empty slice")
    return mean


def _variance(threads: int, a: Any, axis: Any, ddof: Any, keepdims: Any) -> tuple[Any, bool]:
    """And whether any slice has too few numbers."""
    axes = _checked(a, axis, keepdims)
    need(type(ddof) is int and 0 <= ddof < 2**31)
    total, count = _sum_and_count(threads, a, axes, True)
    inputs: tuple[Any, ...] = a, divided(total, count, "ignore")
    if type(count) is int:
        deviation: Formula = "subtract", 0, 1
    else:
        deviation, inputs = ("where", ("isnan", 0), 2, ("subtract", 0, 1)), (*inputs, a.dtype.type(0))
    squares = compute(threads, ("sum", ("square", deviation)), *inputs, axes=axes, keepdims=keepdims)
    freedom = (count if type(count) is int else count.reshape(squares.shape)) - ddof
    variance = divided(squares, freedom, "ignore")
    if not np.any(too_few := freedom <= 0):
        return variance, False
    return np.where(too_few, np.nan, variance) if variance.ndim else a.dtype.type(np.nan), True


def nanvar(threads: int, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    variance, has_too_few = _variance(threads, a, axis, ddof, keepdims)
    if has_too_few:
        warn_here("Degrees of freedom <= 0 for slice.")
    return variance


def nanstd(threads: int, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    variance, has_too_few = _variance(threads, a, axis, ddof, keepdims)
    if has_too_few:
        np.nanstd([np.nan])  # for its warning, which names NumPy's own source
    return np.sqrt(variance)
