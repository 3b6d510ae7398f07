"""NumPy's functions as expressions, so that generated kernels run them with NumPy's semantics.

Each takes NumPy's parameters by name, and returns a tree, several, a `Store`, or None to leave the call
to CuPy. The result's dtype and layout come from the rehearsal, so `dtype` and `order` often go unread.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbdispatch.backends.cupy import indexing
from nbdispatch.backends.cupy.expressions import (
    Expression,
    Slot,
    Spread,
    Store,
    apply,
    cast,
    common_dtype,
    reduced,
    where,
)
from nbdispatch.ops.loops import CLIP
from nbdispatch.ops.registry import registry

Lowering = Callable[..., Any]


def elementwise(name: str, dtype: Any = None, **operands: Any) -> Expression:
    """By name, since SciPy's ufuncs are registered when they are first met, which is before any call."""
    ufunc: Any = registry[name].function
    return apply(ufunc, *operands.values(), dtype=dtype)


def outer(ufunc: Any, **operands: Slot) -> Any:
    left, right = operands.values()
    return ufunc(left[(..., *[None] * right.ndim)], right)


def reduce(ufunc: Any, array: Slot, axis: Any = 0, keepdims: Any = False, dtype: Any = None) -> Expression:
    return reduced(ufunc, array, axis, keepdims)


def reduction(name: str, a: Slot, axis: Any = None, keepdims: Any = False, dtype: Any = None) -> Expression:
    op = registry[name]
    ufunc: Any = op.reduces_with
    terms = where(a != a, ufunc.identity, a, a.dtype) if name in ("nansum", "nanprod") else a
    return reduced(ufunc, terms, axis, keepdims, op if name == "mean" else None)


def count_nonzero(a: Slot, axis: Any = None, keepdims: Any = False) -> Expression:
    return reduced(np.add, cast(a, np.dtype(bool)), axis, keepdims)


def copy(**given: Any) -> Slot | None:
    source = next(iter(given.values()))
    return source if isinstance(source, Slot) else None


def filled(fill_value: Any = 0, **given: Any) -> Spread:
    lengths = given["shape"] if "shape" in given else next(iter(given.values())).shape
    return Spread(fill_value, tuple(map(int, np.atleast_1d(lengths))))


def choice(condition: Any, x: Any = None, y: Any = None) -> Expression | None:
    return None if x is None else where(condition, x, y)


def select(condlist: list[Any], choicelist: list[Any], default: Any = 0) -> Any:
    dtype = common_dtype(*choicelist, default)
    for condition, chosen in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = where(condition, chosen, default, dtype)
    return default


def clip(a: Any, **bounds: Any) -> Any:
    low, high = bounds.get("a_min", bounds.get("min")), bounds.get("a_max", bounds.get("max"))
    if low is None:
        return a if high is None else np.minimum(a, high)
    return np.maximum(a, low) if high is None else CLIP(a, low, high)


def round_(a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind != "f":
        return a
    factor = 10.0 ** abs(int(decimals))
    return np.rint(a * factor) / factor if decimals >= 0 else np.rint(a / factor) * factor


def divmod_(x1: Any, x2: Any) -> tuple[Any, Any]:
    return x1 // x2, x1 % x2


def modf(x: Any) -> tuple[Any, Any]:
    whole = np.trunc(x)
    return apply(np.copysign, where(np.isinf(x), 0, x - whole), x), whole


def is_complex(x: Slot) -> Any:
    return x.part(1) != 0 if x.dtype.kind == "c" else Spread(False, x.shape)


def is_real(x: Slot) -> Any:
    return x.part(1) == 0 if x.dtype.kind == "c" else Spread(True, x.shape)


def angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(z.part(1), z.part(0)) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / math.pi) if deg else radians


def sinc(x: Any) -> Expression:
    turned = math.pi * x
    return where(x == 0, 1, np.sin(turned) / turned)


def nan_to_num(x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    if x.dtype.kind != "f":
        return x
    largest = np.finfo(x.dtype).max
    below = where(x == -math.inf, -largest if neginf is None else neginf, x, x.dtype)
    finite = where(x == math.inf, largest if posinf is None else posinf, below, x.dtype)
    return where(np.isnan(x), nan, finite, x.dtype)


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    b = cast(b, common_dtype(b, 1.0)) if isinstance(b, Expression) else b * 1.0
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


def allclose(**given: Any) -> Expression:
    return reduced(np.logical_and, isclose(**given))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Expression:
    return reduced(np.logical_and, (a1 == a2) | (a1 != a1) & (a2 != a2) if equal_nan else a1 == a2)


def diff(a: Slot, n: int = 1, axis: int = -1) -> Any:
    axis = normalize_axis_index(axis, a.ndim)
    terms: list[Any] = [a[(*[slice(None)] * axis, slice(k, a.shape[axis] - n + k))] for k in range(n + 1)]
    difference = np.not_equal if a.dtype.kind == "b" else np.subtract
    while len(terms) > 1:
        terms = [difference(later, earlier) for earlier, later in itertools.pairwise(terms)]
    return terms[0]


def vecdot(x1: Any, x2: Any) -> Expression:
    return reduced(np.add, (np.conjugate(x1) if x1.dtype.kind == "c" else x1) * x2, -1)


def _diagonal(a: Slot) -> Slot:
    return replace(a, shape=(min(a.shape),), strides=(sum(a.strides),))


def trace(a: Slot, offset: int = 0, dtype: Any = None) -> Expression:
    return reduced(np.add, _diagonal(a[max(-offset, 0) :, max(offset, 0) :]))


def fill_diagonal(a: Slot, val: Any) -> Store:
    return Store(_diagonal(a), val)


def copyto(dst: Slot, src: Any, casting: str = "same_kind", **mask: Any) -> Store:
    return Store(dst, where(mask["where"], src, dst, dst.dtype) if mask else src)


def putmask(a: Slot, mask: Slot, values: Any) -> Store:
    return Store(a, where(mask, values, a, a.dtype))


def setitem(array: Slot, index: Any, value: Any) -> Store | None:
    items = indexing.items_of(index)
    if not indexing.arrays_in(index):
        return Store(array[index], value)
    if len(items) == 1 and indexing.is_mask(items[0]) and not isinstance(value, Slot):
        return putmask(array, items[0][(..., *[None] * (array.ndim - items[0].ndim))], value)
    return None
