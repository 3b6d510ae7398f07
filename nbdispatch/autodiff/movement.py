"""Gradient rules for ops that move, repeat or drop elements."""

import math
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbdispatch.autodiff.reductions import along
from nbdispatch.autodiff.rules import Atomic, Decompositions, GradientRules, Joint, NoGradient, OperandPath
from nbdispatch.numpy._function import named
from nbdispatch.ops.registry import registry
from nbdispatch.ops.signatures import signature_of
from nbdispatch.ops.tables import FACTS

_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")


def _is_basic(index: Any) -> bool:
    """Such an index names no element twice."""
    parts = index if type(index) is tuple else (index,)
    return all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts)


@Atomic
def scattered(values: Any, index: Any, shape: tuple[int, ...]) -> Any:
    """Zeros, with each value added at its index."""
    result = named("zeros")(shape, values.dtype)
    if _is_basic(index):
        result[index] = values
    else:
        np.add.at(result, index, values)
    return result


@Atomic
def updated(array: Any, values: Any, index: Any) -> Any:
    """A copy after `array[index] = values`."""
    result = named("array")(array)
    result[index] = values
    return result


def _stored(g: Any, y: Any, array: Any, values: Any, index: Any) -> Any:
    if _is_basic(index):
        return g[index]
    # Of the values for one element, only the last is kept.
    winners, g = named("zeros")(array.shape, np.intp), g[index]
    winners[index] = numbers = np.arange(g.size).reshape(g.shape)
    return g * (winners[index] == numbers)


def _numbered(thing: Any, path: OperandPath | None) -> Any:
    """Zeros in place of an operand, but for the one at `path`, whose elements are numbered from 1."""
    if isinstance(thing, list | tuple):
        paths = (path[1:] if path and path[0] == n else None for n in range(len(thing)))
        return type(thing)(map(_numbered, thing, paths))
    shape = np.shape(thing)
    return np.zeros(shape, np.intp) if path is None else np.arange(1, math.prod(shape) + 1).reshape(shape)


def _moved(
    name: str, data: range | tuple[int, ...], path: OperandPath, g: Any, y: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Run the op on the elements' numbers, to see where each one went."""
    kwargs = {key: value for key, value in kwargs.items() if key not in ("dtype", "constant_values")}
    bound = signature_of(registry[name].function).bind(*args, **kwargs)
    mode = bound.arguments.get("mode", "constant")
    if name == "pad" and (mode not in _COPYING_PADS or kwargs.get("reflect_type") == "odd"):
        raise NoGradient(name, f"in the mode {mode!r}")
    numbered = [
        _numbered(arg, path[1:] if n == path[0] else None) if n in data else arg
        for n, arg in enumerate(bound.args)
    ]
    sources = named(name)(*numbered, **bound.kwargs)
    if isinstance(y, list | tuple):
        sources, g = next((source, part) for source, part in zip(sources, g, strict=True) if part is not None)
    shape = np.shape(reduce(getitem, path, args))
    return scattered(g, (sources,), (math.prod(shape) + 1,))[1:].reshape(shape)


def _moving(names: str, data: range | tuple[int, ...] = (0,)) -> GradientRules:
    """`data` has the positions of the arguments whose elements are moved."""
    return {name: Joint(partial(_moved, name, data), data) for name in names.split()}


def _reshaped(g: Any, a: Any, order: str | None = "C") -> Any:
    if order not in (None, "C", "F"):
        raise NoGradient("reshape", f"in the order {order!r}, which depends on the layout in memory")
    return g.reshape(a.shape, order=order) if order == "F" else g.reshape(a.shape)


def _transposed(g: Any, y: Any, a: Any, axes: Any = None) -> Any:
    if axes is None:
        return g.transpose()
    axes = normalize_axis_tuple(axes, a.ndim)
    return g.transpose([axes.index(n) for n in range(a.ndim)])


def _concatenated(path: OperandPath, g: Any, y: Any, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if len(path) != 2 or axis is None:
        return _moved("concatenate", (0,), path, g, y, arrays, axis)
    lengths = [np.shape(array)[axis] for array in arrays[: path[1] + 1]]
    return g[along(axis % g.ndim, slice(sum(lengths[:-1]), sum(lengths)))]


def _as_array(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    if isinstance(a, list | tuple):
        a = named("stack")([named("asarray")(item) for item in a])
    return a.astype(a.dtype if dtype is None else dtype) if copy or dtype is not None else a


def _sorted(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(a, np.argsort(a, axis, stable=True), axis)


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    steps = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * max(np.ndim(start), np.ndim(stop)))
    return start * (1 - steps) + stop * steps


RULES: GradientRules = {
    "getitem": lambda g, y, a, index: scattered(g, index, a.shape),
    "<scattered>": lambda g, y, values, index, shape: g[index],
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
    "<updated>": (lambda g, y, array, values, index: updated(g, 0, index), _stored),
    "concatenate": Joint(_concatenated, (0,)),
    **_moving("""
        array_split block column_stack delete diag diagflat diagonal dsplit dstack fft.fftshift fft.ifftshift
        fliplr flipud hsplit hstack linalg.diagonal pad repeat rollaxis rot90 split stack take take_along_axis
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
}
