"""Gradient rules for elementwise ops that are no ufuncs. A ufunc's rule is in its row of `ops/ufuncs.py`."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from nbdispatch.autodiff.masks import chosen, not_chosen
from nbdispatch.autodiff.rules import Decompositions, GradientRules
from nbdispatch.ops.derivatives import conjugated, nonzero


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    raised = a if low is None else np.where(a < low, low, a)
    return np.positive(raised if high is None else np.where(raised > high, high, raised))


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        default = np.where(condition, choice, default)
    return default


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)


def _drawn(name: str, generator: Any, size: Any, *parameters: Any) -> Any:
    """The standard draws that NumPy scales and shifts, so the stream goes on as it would."""
    shape = np.broadcast_shapes(*map(np.shape, parameters)) or None
    return getattr(generator, name)(shape if size is None else size)


def _normal(generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    if np.any(np.less(scale, 0)):
        raise ValueError("scale < 0")
    return np.add(loc, np.multiply(scale, _drawn("standard_normal", generator, size, loc, scale)))


def _uniform(generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    if isinstance(generator, np.random.Generator) and np.any(np.less(high, low)):
        raise ValueError("high - low < 0")
    return np.add(low, np.subtract(high, low) * _drawn("random", generator, size, low, high))


def _angle(g: Any, y: Any, z: Any, deg: bool = False) -> Any:
    if z.dtype.kind != "c":
        return None
    return g * (-1j * (180 / math.pi if deg else 1)) * conjugated(z) / nonzero(abs(z)) ** 2


RULES: GradientRules = {
    "sinc": lambda g, y, x: g * (np.cos(math.pi * x) - y) / nonzero(x),
    "real": lambda g, y, val: g,
    "imag": lambda g, y, val: g * -1j if val.dtype.kind == "c" else None,
    "angle": _angle,
    "astype": lambda g, y, x, dtype, copy=True: g,
    "copy": lambda g, y, a, order="K": g,
    "nan_to_num": lambda g, y, x, *, nan=0.0, posinf=None, neginf=None: chosen(
        g, y, np.isfinite(x), None, None
    ),
    "where": (lambda g, y, condition, a, b: None, chosen, not_chosen),
    "heaviside": (lambda g, y, a, b: None, lambda g, y, a, b: np.where(a == 0, g, 0)),
}
DECOMPOSED: Decompositions = {
    **{f"{ufunc.__name__}.outer": partial(_outer, ufunc) for ufunc in (np.add, np.subtract, np.multiply)},
    "clip": _clip,
    "random.normal": _normal,
    "random.uniform": _uniform,
    "divmod": lambda a, b: (a // b, a % b),
    "select": _select,
    "polyval": lambda p, x: reduce(lambda total, coefficient: total * x + coefficient, p, np.zeros_like(x)),
}
