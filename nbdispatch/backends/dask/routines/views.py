"""Ops for which NumPy gives a view, or may."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbdispatch.backends.dask import formulas, large, results
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.backends.dask.rehearsals import hollow, is_array, require
from nbdispatch.backends.dask.steps import Index, Part, ReadOnly, Reshape, Transpose
from nbdispatch.ops.tables import words
from nbdispatch.program.ir import Shape


def along(a: Any, axis: int, index: Any) -> Any:
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), index)]


def with_axis(a: Any, axis: int | None) -> tuple[Any, int]:
    """For an op that takes None for the flattened array."""
    require(large.is_large(a))
    return (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def _rearranged(function: Callable[..., Any], a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For an op that only reorders, reverses, adds or drops axes. The strides of a small array show how."""
    require(large.is_large(a) and not any(map(is_array, (*args, *kwargs.values()))))
    model = np.empty([min(length, 2) for length in a.shape], np.uint8)
    seen = function(model, *args, **kwargs)
    if seen is model:
        return a
    require(isinstance(seen, np.ndarray) and seen.ndim)
    axis_of = {stride: axis for axis, stride in enumerate(model.strides) if a.shape[axis] > 1}
    strides = [stride for stride, length in zip(seen.strides, seen.shape, strict=True) if length > 1]
    if not strides:
        return _with_ones(a, seen.shape)
    steps = {axis_of[abs(stride)]: 1 if stride > 0 else -1 for stride in strides}
    items = tuple(range(n)[:: steps[axis]] if n > 1 else 0 for axis, n in enumerate(a.shape))
    if items != tuple(map(range, a.shape)):
        a = large.viewed(a, Index(items))
    a = large.viewed(a, Transpose(tuple(map(sorted(steps).index, steps))))
    return a if a.ndim == seen.ndim else _with_ones(a, seen.shape)


def _with_ones(a: Any, shape: Shape) -> Any:
    """Only axes of length 1 are added or dropped, so that it has those of `shape`."""
    items: list[range | int | None] = []
    lengths = list(a.shape)
    for length in shape:
        while length > 1 and lengths[0] == 1:
            items.append(lengths.pop(0) - 1)
        items.append(range(lengths.pop(0)) if length > 1 else None)
    return large.viewed(a, Index((*items, *[0] * len(lengths))))


def _is_one_run(axes: list[tuple[int, int]]) -> bool:
    return all(outer == length * inner for (_, outer), (length, inner) in pairwise(axes))


def _reshaped(a: Any, shape: Shape, is_ravel: bool = False) -> Any:
    require(shape)
    axes = large.view_of(a).axes_in_memory()
    is_contiguous = axes is not None and _is_one_run(axes) and all(stride == 1 for _, stride in axes[-1:])
    lengths, wanted = ([length for length in lengths if length > 1] for lengths in (a.shape, shape))
    if lengths == wanted and (is_contiguous or not is_ravel):
        return _with_ones(a, shape)
    view = large.viewed(a, Reshape(shape, may_be_copy=not is_contiguous))
    is_flattened = axes is not None and len(wanted) == 1 and (is_ravel or not _is_one_run(axes))
    return large.copied(view, in_c_order=True) if is_flattened and not is_contiguous else view


def _in_order(a: Any, order: str, reshape: Callable[[Any, int], Any]) -> Any:
    """`reshape` takes an array, and -1 if the axes are reversed."""
    require(order in ("C", "F"))
    return reshape(a, 1) if order == "C" else reshape(a.T, -1).T


def _reshape(a: Any, shape: Any, order: str = "C") -> Any:
    wanted = hollow(a).reshape(shape).shape
    return _in_order(a, order, lambda x, step: _reshaped(x, wanted[::step]))


def _reshape_method(a: Any, *shape: Any, order: str = "C") -> Any:
    return _reshape(a, hollow(a).reshape(*shape).shape, order)


def _ravel(a: Any, order: str = "C") -> Any:
    return _in_order(a, order, lambda x, step: _reshaped(x, (a.size,), is_ravel=True))


def _broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    shape = np.broadcast_to(hollow(array), shape).shape
    require(0 not in shape)
    return large.viewed(array, ReadOnly(partial(Formula._replace, shape=shape)))


def _diagonal_of(arguments: tuple[int, int, int], parent: Formula) -> Formula:
    return formulas.leaf(da.diagonal(results.chunked(parent), *arguments), parent.depth + 1)


def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if not (model := hollow(a).diagonal(offset, axis1, axis2)).size:
        return model
    arguments = operator.index(offset), axis1 % a.ndim, axis2 % a.ndim
    return large.viewed(a, ReadOnly(partial(_diagonal_of, arguments)))


def _windows_of(lengths: Any, axes: Any, parent: Formula) -> Formula:
    windows = da.lib.stride_tricks.sliding_window_view(results.chunked(parent), lengths, axes)
    return formulas.leaf(windows, parent.depth + 1)


def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    require(np.lib.stride_tricks.sliding_window_view(hollow(x), window_shape, axis).size)
    lengths, axes = (None if v is None else tuple(np.atleast_1d(v).tolist()) for v in (window_shape, axis))
    require(axes is None or len({axis % x.ndim for axis in axes}) == len(axes))
    return large.viewed(x, ReadOnly(partial(_windows_of, lengths, axes)))


def _zeros(parent: Formula) -> Formula:
    return Formula(parent.shape, parent.dtype, (np.zeros(1, parent.dtype).view(formulas.Snapshot),))


def _real(val: Any) -> Any:
    return large.viewed(val, Part("real")) if val.dtype.kind == "c" else val


def _imag(val: Any) -> Any:
    return large.viewed(val, Part("imag") if val.dtype.kind == "c" else ReadOnly(_zeros))


def _split(function: Callable[..., Any], ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    require(large.is_large(ary) and not large.is_large(indices_or_sections))
    models = function(hollow(ary), indices_or_sections, axis)
    if np.ndim(indices_or_sections):
        ends = list(indices_or_sections)
    else:
        ends = np.cumsum([model.shape[axis] for model in models[:-1]], dtype=int).tolist()
    return [along(ary, axis, slice(*pair)) for pair in pairwise([0, *ends, None])]


def _split_along(function: Callable[..., Any], axis: int, ary: Any, indices_or_sections: Any) -> list[Any]:
    require(not large.is_large(indices_or_sections))
    function(hollow(ary), indices_or_sections)
    return _split(np.split, ary, indices_or_sections, min(axis, ary.ndim - 1))


ROUTINES: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_rearranged, getattr(np, name))
        for name in words("""
            atleast_1d atleast_2d atleast_3d expand_dims flip fliplr flipud matrix_transpose moveaxis rollaxis
            rot90 squeeze swapaxes transpose
        """)
    },
    "ndarray.transpose": partial(_rearranged, np.ndarray.transpose),
    "reshape": _reshape,
    "ndarray.reshape": _reshape_method,
    "ravel": _ravel,
    "ndarray.flatten": lambda a, order="C": large.copied(_ravel(a, order), in_c_order=True),
    "broadcast_to": _broadcast_to,
    "diagonal": _diagonal,
    "lib.stride_tricks.sliding_window_view": _sliding_window_view,
    "real": _real,
    "imag": _imag,
    "split": partial(_split, np.split),
    "array_split": partial(_split, np.array_split),
    "vsplit": partial(_split_along, np.vsplit, 0),
    "hsplit": partial(_split_along, np.hsplit, 1),
    "dsplit": partial(_split_along, np.dsplit, 2),
}
