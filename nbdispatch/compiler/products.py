"""Reductions and linear algebra of small arrays, by `products.c`. None is for NumPy's own way."""

import operator
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from nbdispatch.compiler import arithmetic, elementwise, views
from nbdispatch.compiler.boxes import call_pure, composite, constant, evaluated
from nbdispatch.compiler.context import Context
from nbdispatch.compiler.types import FACTS, FLOAT32, FLOAT64, INT64, NP_BOOL
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.unbound import UNBOUND

_REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}
_REDUCTIONS |= {"any": np.logical_or, "all": np.logical_and}


def _shortcut(
    c: Context, helper: str, function: Any, args: list[Typed], sample: Any, **details: Any
) -> Typed:
    example = evaluated(function, *(arg.example for arg in args))
    c.spare(2000)
    examples = [sample if example is UNBOUND else example]
    return call_pure(c, function, args, examples=examples, shortcut=FACTS[helper], **details)


def _are_doubles(*values: Typed, most_axes: int) -> bool:
    return all(
        each.type.is_array and each.type.of is np.float64 and each.type.ndim <= most_axes for each in values
    )


def _is_along_rows(value: Typed, axis: Typed | None) -> bool:
    return bool(axis and value.type.ndim == 2 and type(axis.constant) is int and axis.constant == 0)


def reduction(name: str, c: Context, value: Typed, /, axis: Typed | None = None) -> Typed | None:
    if not value.type.is_array:
        return None
    element, function, ufunc = value.type.element, getattr(np.ndarray, name), _REDUCTIONS[name]
    if element == NP_BOOL and name == "sum" and not axis:
        return _shortcut(c, "count_true", function, [value], np.int64(1))
    wanted = {"mean": [FLOAT64, FLOAT32], "any": [NP_BOOL], "all": [NP_BOOL]}.get(
        name, [FLOAT64, FLOAT32, INT64]
    )
    if not (loop := element in wanted and elementwise.loop_of(ufunc, element, element, element)):
        return None
    details: dict[str, Any] = {"zeroed": name in ("sum", "mean"), **loop}
    if not axis:
        return _shortcut(
            c, "mean_of_all" if name == "mean" else "reduce_all", function, [value], element.of(1), **details
        )
    if _is_along_rows(value, axis) and name != "mean":
        return _shortcut(c, "reduce_rows", function, [value, axis], np.ones(3, element.of), **details)
    return None


def extreme(name: str, c: Context, value: Typed, /, axis: Typed | None = None) -> Typed | None:
    if not _are_doubles(value, most_axes=2) or (axis and not _is_along_rows(value, axis)):
        return None
    args, sample = ([value, axis], np.ones(3, np.intp)) if axis else ([value], np.intp(1))
    return _shortcut(
        c, "find_extreme", getattr(np.ndarray, name), args, sample, data=1 if name == "argmax" else -1
    )


def running(ufunc: np.ufunc, c: Context, value: Typed, /) -> Typed | None:
    way = {"add": 0, "minimum": -1, "maximum": 1}.get(ufunc.__name__)
    types = (np.int64, np.float64) if ufunc is np.add else (np.int64,)
    if way is None or not value.type.is_array or value.type.ndim != 1 or value.type.of not in types:
        return None
    return _shortcut(c, "accumulate", ufunc.accumulate, [value], value.example, data=way)


def builtin_sum(c: Context, value: Typed, /) -> Typed | None:
    return (
        _shortcut(c, "add_in_turn", sum, [value], np.float64(1)) if _are_doubles(value, most_axes=1) else None
    )


def _core(
    c: Context, ufunc: np.ufunc, function: Any, args: list[Typed], *core: tuple[int | None, ...]
) -> Typed | None:
    loop = elementwise.loop_of(ufunc, *[FLOAT64] * len(core))
    sample = np.ones([3 for axis in core[-1] if axis is not None])[()]
    return _shortcut(c, "core_loop", function, args, sample, core=core, **loop) if loop else None


def matmul(c: Context, left: Typed, right: Typed) -> Typed | None:
    if not _are_doubles(left, right, most_axes=2):
        return None
    rows, columns = 0 if left.type.ndim == 2 else None, 2 if right.type.ndim == 2 else None
    return _core(c, np.matmul, np.matmul, [left, right], (rows, 1), (1, columns), (rows, columns))


def _as_doubles(c: Context, left: Typed, right: Typed) -> list[Typed]:
    """A list of numbers beside an array of doubles becomes one too."""
    has_doubles = _are_doubles(left, most_axes=2) or _are_doubles(right, most_axes=2)
    is_real = all(
        each.type.is_number and each.type.kind != "c"
        for value in (left, right)
        for item in value.items
        for each in item.options
    )
    return [
        (has_doubles and is_real and elementwise.literal_array(c, each, FLOAT64)) or each
        for each in (left, right)
    ]


def dot(c: Context, left: Typed, right: Typed) -> Typed | None:
    args = _as_doubles(c, left, right)
    return (
        _shortcut(c, "dot_vectors", np.dot, args, np.float64(1)) if _are_doubles(*args, most_axes=1) else None
    )


def norm(c: Context, value: Typed) -> Typed | None:
    is_plain = _are_doubles(value, most_axes=2)
    return _shortcut(c, "norm_of_vector", np.linalg.norm, [value], np.float64(1)) if is_plain else None


def solve(c: Context, matrix: Typed, sides: Typed) -> Typed | None:
    if not _are_doubles(matrix, sides, most_axes=2) or matrix.type.ndim != 2:
        return None
    ufunc, axes = (_umath_linalg.solve1, (0,)) if sides.type.ndim == 1 else (_umath_linalg.solve, (0, 1))
    return _core(c, ufunc, np.linalg.solve, [matrix, sides], (0, 0), axes, axes)


def of_square(name: str, c: Context, matrix: Typed) -> Typed | None:
    if not _are_doubles(matrix, most_axes=2) or matrix.type.ndim != 2:
        return None
    result = (0, 0) if name == "inv" else ()
    return _core(c, getattr(_umath_linalg, name), getattr(np.linalg, name), [matrix], (0, 0), result)


def cross(c: Context, left: Typed, right: Typed) -> Typed | None:
    """Of two vectors of three, for which NumPy takes each product and difference by itself."""
    vectors = _as_doubles(c, left, right)
    if not _are_doubles(*vectors, most_axes=1) or any(len(each.example) != 3 for each in vectors):
        return None
    c.guard(
        c.both(*(c.pure(f"icmp eq i64 {views.lengths(c, each)[0]}, 3") for each in vectors)),
        "a cross product in a plane",
    )
    a, b = ([views.load(c, each, constant(c, n), is_inside=True) for n in range(3)] for each in vectors)

    def of(op: Any, first: Typed | None, second: Typed | None) -> Any:
        return first and second and arithmetic.binary(c, op, first, second)

    parts = [
        of(operator.sub, of(operator.mul, a[i], b[j]), of(operator.mul, a[j], b[i]))
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    result = elementwise.literal_array(c, composite(list, parts)) if all(parts) else None
    return result and views.transposed(c, result)  # as NumPy gives a view
