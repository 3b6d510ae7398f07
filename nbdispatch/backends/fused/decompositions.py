"""Ops that are no kernel themselves, as the kernels that NumPy's own code amounts to, or as gathers.

A decomposition takes the arguments of the NumPy function. It refuses whatever it was not written for, and any
floating-point error that is not ignored, before it writes anything; NumPy then runs the op.
"""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.base import Launch, Names
from nbdispatch.backends.flags import refuse_flags
from nbdispatch.backends.fused.native import engine, launch_of
from nbdispatch.backends.fused.reductions import divided
from nbdispatch.backends.fused.schedule import Schedule
from nbdispatch.ops.loops import Loop, is_supported, scalar_limits
from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.registry import find
from nbdispatch.program import layout
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Shape, Value
from nbdispatch.reasons import Refusal

Array = NDArray[Any]


def _need(condition: object) -> None:
    if not condition:
        raise Refusal(reasons.NOT_PLAINEST)


def _is_plain(array: Any) -> bool:
    return (
        type(array) is np.ndarray
        and array.size > 0
        and 0 < array.ndim <= engine().MAX_DIMS
        and array.flags.aligned
        and is_supported(array.dtype)
        and not array.dtype.metadata
    )


def _is_dense(array: Any, dtypes: str = "") -> bool:
    return _is_plain(array) and array.flags.c_contiguous and array.dtype.char in (dtypes or array.dtype.char)


def _axes(array: Array, axis: Any) -> tuple[int, ...]:
    _need(axis is None or (type(axis) is int and -array.ndim <= axis < array.ndim))
    return tuple(range(array.ndim)) if axis is None else (axis % array.ndim,)


@lru_cache(maxsize=256)
def _prepare(
    threads: int,
    ops: str,
    inputs: tuple[Value, ...],
    target: Value | None,
    axes: Shape,
    keepdims: bool,
    _char: str,
) -> Launch:
    """The first op takes all the inputs, and each later one the result before it. All is in C order."""
    builder, dtype, args = KernelBuilder(inputs), inputs[-1].dtype, list(range(len(inputs)))
    shape = np.broadcast_shapes(*(value.shape for value in inputs))
    whole = layout.dense(dtype, shape, range(len(shape)))
    for op in map(find, ops.split()):
        dtypes = tuple(builder.values[arg].dtype for arg in args)
        if op.kind is Kind.REDUCTION:
            builder.reduce(op, Loop(np.add, dtypes, dtype), axes, keepdims)
        else:
            ufunc = op.function if isinstance(op.function, np.ufunc) else None
            args = [builder.apply(op, Loop(ufunc, dtypes, dtype), args, result=whole)]
    return launch_of(Schedule(builder.finish(target), threads), report_flags=refuse_flags)


def _run(
    threads: int, ops: str, *inputs: Any, into: Any = None, axes: Shape = (), keepdims: bool = False
) -> Any:
    types, target = tuple(map(Value.of, inputs)), None if into is None else Value.of(into)
    launch = _prepare(threads, ops, types, target, axes, keepdims, inputs[-1].dtype.char)
    return launch(*inputs) if into is None else launch(*inputs, into)


def var(threads: int, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    _need(_is_dense(a, "fd") and type(ddof) is int and type(keepdims) is bool)
    axes = _axes(a, axis)
    count = a.size if axis is None else a.shape[axes[0]]
    _need(0 <= ddof < count)
    mean = _run(threads, "mean", a, axes=axes, keepdims=True)
    return divided(_run(threads, "subtract square sum", a, mean, axes=axes, keepdims=keepdims), count - ddof)


def std(threads: int, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(var(threads, a, axis, ddof=ddof, keepdims=keepdims))


def norm(threads: int, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    """Without an axis NumPy uses BLAS."""
    _need(_is_dense(x, "fd") and ord is None and axis is not None and keepdims is False)
    return np.sqrt(_run(threads, "square sum", x, axes=_axes(x, axis)))


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


def diff(threads: int, a: Any, n: Any = 1, axis: Any = -1) -> Any:
    _need(_is_dense(a) and a.dtype != bool and type(n) is int and n == 1 and axis is not None)
    [axis] = _axes(a, axis)
    _need(min(a.shape) > 1 and a.shape[axis] > 2)
    return _run(threads, "subtract", a[_along(axis, slice(1, None))], a[_along(axis, slice(-1))])


def _outer(op: str, threads: int, a: Any, b: Any) -> Any:
    """A ufunc's `outer`, of two vectors."""
    _need(_is_plain(a) and _is_plain(b) and a.ndim == b.ndim == 1 and a.size > 1 and b.size > 1)
    _need(a.dtype.char == b.dtype.char and a.dtype.char in "ilfd")
    return _run(threads, op, a[:, None], b)


def outer(threads: int, a: Any, b: Any) -> Any:
    _need(_is_dense(a, "fd") and _is_dense(b))
    return _outer("multiply", threads, a.ravel(), b.ravel())


def copy(threads: int, a: Any, order: Any = "K") -> Any:
    _need(_is_plain(a) and type(order) is str and (order == "C" or (order == "K" and a.flags.c_contiguous)))
    return _run(threads, "astype", a)


def roll(threads: int, a: Any, shift: Any, axis: Any = None) -> Any:
    _need(_is_dense(a) and type(shift) is int)
    if axis is None:
        return roll(threads, a.ravel(), shift, 0).reshape(a.shape)
    [axis], result = _axes(a, axis), np.empty_like(a)
    shift %= a.shape[axis]
    _need(shift)
    for source, target in ((slice(-shift), slice(shift, None)), (slice(-shift, None), slice(shift))):
        _run(threads, "astype", a[_along(axis, source)], into=result[_along(axis, target)])
    return result


def _as_item(value: Any, array: Array) -> Any:
    """A scalar that NumPy stores with no error and no warning."""
    if type(value) is array.dtype.type:
        return value
    _need(type(value) in (bool, int) or (type(value) is float and array.dtype.kind in "fc"))
    limits = scalar_limits(array.dtype, type(value))
    _need(not limits or limits[0] <= value <= limits[1])
    return array.dtype.type(value)


def _is_mask(index: Any, array: Array) -> bool:
    return _is_dense(index, "?") and index.shape == array.shape[: index.ndim]


def getitem(threads: int, array: Any, index: Any) -> Any:
    _need(_is_dense(array) and min(array.shape) > 1)
    if _is_mask(index, array):
        return engine().by_mask(threads, array, index)
    return take(threads, array, index, 0)


def take(threads: int, a: Any, indices: Any, axis: Any = None) -> Any:
    _need(
        _is_dense(a) and _is_dense(indices, np.dtype(np.intp).char) and indices.ndim == 1 and indices.size > 1
    )
    _need(axis is None or _axes(a, axis) == (0,))
    return engine().by_integers(threads, a.ravel() if axis is None else a, indices)


def setitem(threads: int, array: Any, index: Any, value: Any) -> None:
    _need(_is_plain(array) and array.flags.writeable)
    has_values = _is_plain(value) and value.dtype == array.dtype and not np.may_share_memory(array, value)
    if index is ...:
        _need(has_values and value.shape == array.shape)
        _run(threads, "astype", value, into=array)
        return
    _need(_is_dense(array) and _is_mask(index, array) and not np.may_share_memory(array, index))
    if has_values:
        _need(_is_dense(value) and value.shape[1:] == array.shape[index.ndim :])
        engine().by_mask(threads, array, index, value)
    else:
        _need(index.shape == array.shape)
        _run(threads, "where", index, _as_item(value, array), array, into=array)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "linalg.norm": norm,
    **{each.__name__: each for each in (var, std, diff, outer, copy, roll, getitem, take, setitem)},
    **{f"{op}.outer": partial(_outer, op) for op in ("add", "subtract", "multiply")},
}


def run(op: Op, threads: int, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return DECOMPOSITIONS[op.name](threads, *args, **kwargs)
    except TypeError:  # an argument that the decomposition lacks
        raise Refusal(reasons.NOT_PLAINEST) from None


def parameters(op: Op, names: Names) -> Names | None:
    """Those that a decomposition has, by position or by name."""
    if op.name not in DECOMPOSITIONS:
        return None
    own = list(inspect.signature(DECOMPOSITIONS[op.name]).parameters.values())[1:]
    required = sum(parameter.default is parameter.empty for parameter in own)
    return (*names[:required], *(parameter.name for parameter in own[required:]))
