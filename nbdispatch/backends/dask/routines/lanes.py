"""Ops along one axis. A lane is all the elements along that axis, at one position of the others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbdispatch.backends.dask import graphs, grids, large, memory, results
from nbdispatch.backends.dask.rehearsals import in_miniature, require
from nbdispatch.backends.dask.routines.reductions import without_nan
from nbdispatch.backends.dask.routines.views import with_axis
from nbdispatch.program.ir import DType, Value

_LANES_IN_ALLOWANCE = 16
"""Every thread holds a few lanes at once."""


def by_lanes(function: Callable[[Any], Any], a: Any, axis: int, length: int, dtype: DType) -> Any:
    """`function` gets blocks of whole lanes, and gives lanes of `length`."""
    wider = max(a.dtype, dtype, key=lambda each: each.itemsize)
    require(max(a.shape[axis], length) * wider.itemsize <= memory.allowance() // _LANES_IN_ALLOWANCE)
    grid = results.grid_in_c_order(Value(wider, a.shape), whole=axis)
    made = (*grid[:axis], (length,), *grid[axis + 1 :])
    return large.of_dask(graphs.map_blocks(function, [large.cut(a, grid)], dtype, made), [a])


def _sort(function: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    sort = partial(function, axis=axis, kind=kind, stable=stable)
    return by_lanes(sort, a, axis, a.shape[axis], in_miniature(sort, a).dtype)


def _transform(function: Any, a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    require(axis is not None)
    a, axis = with_axis(a, axis)
    is_from_half = function is np.fft.irfft
    points = n if n is not None else 2 * (a.shape[axis] - 1) if is_from_half else a.shape[axis]
    dtype = in_miniature(function, a, min(points, 2 + points % 2), axis, norm).dtype
    length = points // 2 + 1 if function is np.fft.rfft else points
    return by_lanes(partial(function, n=n, axis=axis, norm=norm), a, axis, length, dtype)


def _transform_all(last: Any, default: Any, a: Any, s: None = None, axes: Any = ..., norm: Any = None) -> Any:
    """`last` is for the last of the axes."""
    axes = default if axes is ... else axes
    axes = range(a.ndim) if axes is None else axes
    *others, final = normalize_axis_tuple(axes, a.ndim, allow_duplicate=True)
    require(s is None and len({*others, final}) == len(others) + 1)  # no axis twice
    other = np.fft.fft if last in (np.fft.fft, np.fft.rfft) else np.fft.ifft
    steps = [(last, final), *((other, axis) for axis in reversed(others))]
    for function, axis in reversed(steps) if last is np.fft.irfft else steps:
        a = _transform(function, a, None, axis, norm)
    return a


def _continued(ufunc: np.ufunc, axis: int, dtype: DType, block: Any, *carry: Any) -> Any:
    joined = np.concatenate([*carry, block], axis, dtype=dtype, casting="unsafe")
    return np.split(ufunc.accumulate(joined, axis, dtype), [len(carry)], axis)[1]


def accumulate(ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None) -> Any:
    """Each chunk goes on from the last slice of the one before it, so the terms keep NumPy's order."""
    require(isinstance(axis, int | np.integer))
    (a, axis), dtype = with_axis(a, axis), in_miniature(ufunc.accumulate, a, axis, dtype).dtype
    array, name = large.plain(a), graphs.new_name("nbdispatch-scan")
    tasks: dict[Any, Any] = {}
    step, last = graphs.task(_continued, ufunc, axis, dtype), partial(np.take, indices=[-1], axis=axis)
    for at, _ in grids.regions(array.chunks):
        before = (*at[:axis], at[axis] - 1, *at[axis + 1 :])
        carry = [(f"{name}-carry", *before)] * (at[axis] > 0)
        tasks |= dict.fromkeys(carry, (last, (name, *before)))
        tasks[(name, *at)] = (step, (array.name, *at), *carry)
    return large.of_dask(graphs.new_array(name, tasks, array.chunks, dtype, [array]), [a])


def _running(ufunc: np.ufunc, skips_nan: bool, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    a, axis = with_axis(without_nan(a, ufunc.identity) if skips_nan else a, axis)
    return accumulate(ufunc, a, axis, dtype)


_TRANSFORMS = {name: getattr(np.fft, name) for name in ("fft", "ifft", "rfft", "irfft")}

ROUTINES: dict[str, Callable[..., Any]] = {
    "sort": partial(_sort, np.sort),
    "argsort": partial(_sort, np.argsort),
    "cumsum": partial(_running, np.add, False),
    "cumprod": partial(_running, np.multiply, False),
    "nancumsum": partial(_running, np.add, True),
    "nancumprod": partial(_running, np.multiply, True),
    **{f"fft.{name}": partial(_transform, function) for name, function in _TRANSFORMS.items()},
    **{f"fft.{name}2": partial(_transform_all, function, (-2, -1)) for name, function in _TRANSFORMS.items()},
    **{f"fft.{name}n": partial(_transform_all, function, None) for name, function in _TRANSFORMS.items()},
}
