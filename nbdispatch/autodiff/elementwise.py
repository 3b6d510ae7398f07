"""Gradient rules for elementwise ops that are no ufuncs. A ufunc's rule is in its row of `ops/ufuncs.py`."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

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
    "nan_to_num": lambda g, y, x, *, nan=0.0, posinf=None, neginf=None: np.where(np.isfinite(x), g, 0),
    "where": (
        lambda g, y, condition, a, b: None,
        lambda g, y, condition, a, b: np.where(condition, g, 0),
        lambda g, y, condition, a, b: np.where(condition, 0, g),
    ),
}
DECOMPOSED: Decompositions = {
    **{f"{ufunc.__name__}.outer": partial(_outer, ufunc) for ufunc in (np.add, np.subtract, np.multiply)},
    "clip": _clip,
    "divmod": lambda a, b: (a // b, a % b),
    "select": _select,
    "polyval": lambda p, x: reduce(lambda total, coefficient: total * x + coefficient, p, np.zeros_like(x)),
}
