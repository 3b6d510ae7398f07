"""Gradient rules for ops that move, repeat or drop elements."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbdispatch.autodiff.indexing import is_element, scattered, updated
from nbdispatch.autodiff.reductions import along
from nbdispatch.autodiff.rules import AtOnce, Decompositions, GradientRules, Joint, NoGradient, OperandPath
from nbdispatch.numpy._function import named
from nbdispatch.numpy._operators import innermost
from nbdispatch.ops.registry import registry
from nbdispatch.ops.signatures import signature_of
from nbdispatch.ops.tables import FACTS

_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")


def _moved(
    name: str, data: range | tuple[int, ...], g: Any, y: Any, /, *args: Any, **kwargs: Any
) -> Callable[[OperandPath], Any]:
    """Run the op on the elements' numbers, to see where each one went. What the op adds has the number 0."""
    kwargs = {key: value for key, value in kwargs.items() if key not in ("dtype", "constant_values")}
    bound = signature_of(registry[name].function).bind(*args, **kwargs)
    mode = bound.arguments.get("mode", "constant")
    if name == "pad" and (mode not in _COPYING_PADS or kwargs.get("reflect_type") == "odd"):
        raise NoGradient(name, f"in the mode {mode!r}")
    places: dict[OperandPath, tuple[slice, tuple[int, ...]]] = {}
    count = 1

    def numbered(thing: Any, path: OperandPath) -> Any:
        nonlocal count
        if isinstance(thing, list | tuple):
            return type(thing)(numbered(item, (*path, n)) for n, item in enumerate(thing))
        start, shape = count, np.shape(thing)
        count += math.prod(shape)
        places[path] = slice(start, count), shape
        return np.arange(start, count).reshape(shape)

    numbers = [numbered(arg, (n,)) if n in data else arg for n, arg in enumerate(bound.args)]
    sources = named(name)(*numbers, **bound.kwargs)
    if isinstance(y, list | tuple):
        sources, g = next((source, part) for source, part in zip(sources, g, strict=True) if part is not None)
    flat = scattered(g, (sources,), (count,))
    return lambda path: flat[places[path][0]].reshape(places[path][1])


def _moving(names: str, data: range | tuple[int, ...] = (0,)) -> GradientRules:
    """`data` has the positions of the arguments whose elements are moved."""
    return {name: AtOnce(partial(_moved, name, data), data) for name in names.split()}


def _reshaped(g: Any, a: Any, order: str | None = "C") -> Any:
    if order not in (None, "C", "F"):
        raise NoGradient("reshape", f"in the order {order!r}, which depends on the layout in memory")
    return g.reshape(a.shape, order=order) if order == "F" else g.reshape(a.shape)


def _transposed(g: Any, y: Any, a: Any, axes: Any = None) -> Any:
    if axes is None:
        return g.transpose()
    axes = normalize_axis_tuple(axes, a.ndim)
    return g.transpose([axes.index(n) for n in range(a.ndim)])


def _concatenated(g: Any, y: Any, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if axis is None or not isinstance(arrays, list | tuple) or not all(hasattr(a, "shape") for a in arrays):
        return _moved("concatenate", (0,), g, y, arrays, axis)
    ends = [0, *itertools.accumulate(array.shape[axis] for array in arrays)]
    return lambda path: g[along(axis % g.ndim, slice(ends[path[1]], ends[path[1] + 1]))]


def _item(g: Any, path: OperandPath) -> Any:
    if not path:
        return g
    return g._value[path] if is_element(g, path) else g[path]


def _stacked(path: OperandPath, g: Any, y: Any, arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return _item(np.moveaxis(g, axis, 0) if axis else g, path[1:])


def _as_array(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None, ndmin: int = 0
) -> Any:
    if isinstance(a, list | tuple):
        if not ndmin:
            return NotImplemented
        a = named("array")(a, dtype)
    if not isinstance(innermost(a), np.ndarray):
        a = a[...]
    if copy or (dtype is not None and a.dtype != dtype):
        a = a.astype(a.dtype if dtype is None else dtype)
    if a.ndim and order in ("C", "F"):
        a = named("ascontiguousarray" if order == "C" else "asfortranarray")(a)
    return a[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else a


def _assembled(
    path: OperandPath,
    g: Any,
    y: Any,
    items: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    copy: Any = None,
    ndmin: int = 0,
) -> Any:
    return _item(g, path[1:])


def _sorted(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(a, np.argsort(a, axis, stable=True), axis)


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    steps = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * max(np.ndim(start), np.ndim(stop)))
    return start * (1 - steps) + stop * steps


def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    powers = np.arange(len(x) if N is None else N, dtype=x.real.dtype)
    return x[:, None] ** (powers if increasing else powers[::-1])


RULES: GradientRules = {
    "array asarray asanyarray": Joint(_assembled, (0,)),
    "stack": Joint(_stacked, (0,)),
    "reshape": lambda g, y, a, shape=None, order="C", *, newshape=None: _reshaped(g, a, order),
    "ravel": lambda g, y, a, order="C": _reshaped(g, a, order),
    "squeeze expand_dims": lambda g, y, a, axis=None: _reshaped(g, a),
    "transpose": _transposed,
    "matrix_transpose linalg.matrix_transpose": lambda g, y, x: g.mT,
    "swapaxes": lambda g, y, a, axis1, axis2: np.swapaxes(g, axis1, axis2),
    "moveaxis": lambda g, y, a, source, destination: np.moveaxis(g, destination, source),
    "flip": lambda g, y, m, axis=None: np.flip(g, axis),
    "roll": lambda g, y, a, shift, axis=None: np.roll(g, (-np.asarray(shift, np.intp)).tolist(), axis),
    "broadcast_to": lambda g, y, array, shape: g,
    "ascontiguousarray asfortranarray": lambda g, y, a, dtype=None: g,
    "concatenate": AtOnce(_concatenated, (0,)),
    **_moving("""
        array_split block column_stack delete diag diagflat diagonal dsplit dstack fft.fftshift fft.ifftshift
        fliplr flipud hsplit hstack linalg.diagonal pad repeat rollaxis rot90 split take take_along_axis
        tile tril triu unstack vsplit vstack
    """),
    **_moving("append", (0, 1)),
    **_moving("insert", (0, 2)),
    **_moving("choose compress extract", (1,)),
    **_moving(" ".join(name for name, facts in FACTS.items() if facts.one_result_each), range(64)),
}
DECOMPOSED: Decompositions = {
    "asarray asanyarray": _as_array,
    "array": partial(_as_array, copy=True),
    "full": lambda shape, fill_value, dtype=None: named("array")(np.broadcast_to(fill_value, shape), dtype),
    "full_like": lambda a, fill_value, dtype=None: updated(np.zeros_like(a, dtype), fill_value, ...),
    "sort": _sorted,
    "linspace": _linspace,
    "logspace": lambda start, stop, num=50, endpoint=True, base=10.0: (
        base ** _linspace(start, stop, num, endpoint)
    ),
    "geomspace": lambda start, stop, num=50, endpoint=True: (
        start
        * np.divide(stop, start)
        ** _linspace(0, np.ones(np.broadcast_shapes(np.shape(start), np.shape(stop))), num, endpoint)
    ),
    "vander": _vander,
}
