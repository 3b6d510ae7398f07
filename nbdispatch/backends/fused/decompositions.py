"""Functions that are no kernel themselves, as the kernels that NumPy's own code amounts to."""

import math
from typing import Any

import numpy as np

from nbdispatch.backends.fused.formulas import COPY, compute
from nbdispatch.backends.fused.operands import along, axes_of, axis_of, is_dense, is_plain, need
from nbdispatch.backends.fused.reductions import divided


def var(threads: int, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    need(is_dense(a, "fd") and type(ddof) is int and type(keepdims) is bool)
    axes = axes_of(a, axis)
    count = math.prod(a.shape[each] for each in axes)
    need(0 <= ddof < count)
    mean = compute(threads, ("mean", 0), a, axes=axes, keepdims=True)
    total = compute(threads, ("sum", ("square", ("subtract", 0, 1))), a, mean, axes=axes, keepdims=keepdims)
    return divided(total, count - ddof)


def std(threads: int, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(var(threads, a, axis, ddof=ddof, keepdims=keepdims))


def norm(threads: int, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    """Without an axis NumPy uses BLAS."""
    need(is_dense(x, "fd") and ord is None and keepdims is False)
    return np.sqrt(compute(threads, ("sum", ("square", 0)), x, axes=(axis_of(x, axis),)))


def diff(threads: int, a: Any, n: Any = 1, axis: Any = -1) -> Any:
    need(is_dense(a) and a.dtype != bool and type(n) is int and n == 1)
    axis = axis_of(a, axis)
    need(min(a.shape) > 1 and a.shape[axis] > 2)
    return compute(threads, ("subtract", 0, 1), a[along(axis, slice(1, None))], a[along(axis, slice(-1))])


def gradient(threads: int, f: Any, *varargs: Any, axis: Any = None) -> Any:
    need(is_dense(f, "fd") and min(f.shape) > 3)
    axes = axes_of(f, axis)
    spacings = varargs if len(varargs) == len(axes) else (varargs or (1.0,)) * len(axes)
    need(len(spacings) == len(axes))
    need(all(type(step) in (int, float, f.dtype.type) and 1e-15 < abs(step) < 1e15 for step in spacings))
    results = []
    for axis, step in zip(axes, spacings, strict=True):
        results.append(result := np.empty_like(f))
        for ends, later, earlier, steps in (
            (slice(1, -1), slice(2, None), slice(-2), 2.0),
            (
                slice(None, None, f.shape[axis] - 1),
                slice(1, None, f.shape[axis] - 2),
                slice(0, -1, f.shape[axis] - 2),
                1,
            ),
        ):
            operands = f[along(axis, later)], f[along(axis, earlier)], f.dtype.type(steps * step)
            compute(threads, ("divide", ("subtract", 0, 1), 2), *operands, into=result[along(axis, ends)])
    return tuple(results) if len(results) > 1 else results[0]


def ufunc_outer(op: str, threads: int, a: Any, b: Any) -> Any:
    """Of two vectors."""
    need(is_plain(a) and is_plain(b) and a.ndim == b.ndim == 1 and a.size > 1 and b.size > 1)
    need(a.dtype.char == b.dtype.char and a.dtype.type in (np.int32, np.int64, np.float32, np.float64))
    return compute(threads, (op, 0, 1), a[:, None], b)


def outer(threads: int, a: Any, b: Any) -> Any:
    need(is_dense(a, "fd") and is_dense(b))
    return ufunc_outer("multiply", threads, a.ravel(), b.ravel())


def copy(threads: int, a: Any, order: Any = "K") -> Any:
    need(is_plain(a) and type(order) is str and (order == "C" or (order == "K" and a.flags.c_contiguous)))
    return compute(threads, COPY, a)


def roll(threads: int, a: Any, shift: Any, axis: Any = None) -> Any:
    need(is_dense(a) and type(shift) is int)
    if axis is None:
        return roll(threads, a.ravel(), shift, 0).reshape(a.shape)
    axis, result = axis_of(a, axis), np.empty_like(a)
    shift %= a.shape[axis]
    need(shift)
    for source, target in ((slice(-shift), slice(shift, None)), (slice(-shift, None), slice(shift))):
        compute(threads, COPY, a[along(axis, source)], into=result[along(axis, target)])
    return result
