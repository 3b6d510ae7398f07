"""Gradient rules for elementwise ops."""

import math
import sys
from functools import partial
from typing import Any

import numpy as np

from nbdispatch.autodiff.rules import Vjp, decomposed, rule

LN2, LN10 = math.log(2), math.log(10)

_UNARY: dict[str, Vjp] = {
    "negative": lambda g, y, x: -g,
    "positive conjugate": lambda g, y, x: g,
    "absolute fabs": lambda g, y, x: g * np.sign(x),
    "square": lambda g, y, x: g * 2 * x,
    "reciprocal": lambda g, y, x: -g * y * y,
    "sqrt": lambda g, y, x: g / (2 * y),
    "cbrt": lambda g, y, x: g / (3 * y * y),
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * y * LN2,
    "expm1": lambda g, y, x: g * np.exp(x),
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / (x * LN2),
    "log10": lambda g, y, x: g / (x * LN10),
    "log1p": lambda g, y, x: g / (1 + x),
    "sin": lambda g, y, x: g * np.cos(x),
    "cos": lambda g, y, x: -g * np.sin(x),
    "tan": lambda g, y, x: g * (1 + y * y),
    "arcsin": lambda g, y, x: g / np.sqrt(1 - x * x),
    "arccos": lambda g, y, x: -g / np.sqrt(1 - x * x),
    "arctan": lambda g, y, x: g / (1 + x * x),
    "sinh": lambda g, y, x: g * np.cosh(x),
    "cosh": lambda g, y, x: g * np.sinh(x),
    "tanh": lambda g, y, x: g * (1 - y * y),
    "arcsinh": lambda g, y, x: g / np.hypot(x, 1),
    "arccosh": lambda g, y, x: g / np.sqrt(x * x - 1),
    "arctanh": lambda g, y, x: g / (1 - x * x),
    "deg2rad radians": lambda g, y, x: g * (math.pi / 180),
    "rad2deg degrees": lambda g, y, x: g * (180 / math.pi),
    "sinc": lambda g, y, x: g * (np.cos(math.pi * x) - y) / _nonzero(x),
    "real": lambda g, y, val: g,
    "astype": lambda g, y, x, dtype, copy=True: g,
    "copy": lambda g, y, a, order="K": g,
    "nan_to_num": lambda g, y, x, *, nan=0.0, posinf=None, neginf=None: np.where(np.isfinite(x), g, 0),
    "special.erf": lambda g, y, x: g * np.exp(-x * x) * (2 / math.sqrt(math.pi)),
    "special.erfc": lambda g, y, x: g * np.exp(-x * x) * (-2 / math.sqrt(math.pi)),
    "special.ndtr": lambda g, y, x: g * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "special.expit": lambda g, y, x: g * y * (1 - y),
    "special.logit": lambda g, y, x: g / (x * (1 - x)),
    "special.log_expit": lambda g, y, x: -g * np.expm1(y),
    "special.gammaln": lambda g, y, x: g * sys.modules["scipy.special"].psi(x),
    "special.gamma": lambda g, y, x: g * y * sys.modules["scipy.special"].psi(x),
}
for _names, _vjp in _UNARY.items():
    rule(_names, _vjp)


def _nonzero(x: Any) -> Any:
    """1 in place of 0, for a divisor whose dividend is 0 there."""
    return x + (x == 0)


def _base(g: Any, y: Any, a: Any, b: Any) -> Any:
    if type(b) in (int, float):
        return g * 0 if b == 0 else g * b * (a if b == 2 else a ** (b - 1))
    return g * b * _nonzero_where(a, b == 0) ** (b - 1.0)


def _widened(x: Any, y: Any) -> Any:
    """As wide as the result `y`: a narrow operand's square would wrap, and its logarithm be narrow too."""
    return x * y.dtype.type(1)


def _exponent(g: Any, y: Any, a: Any, b: Any) -> Any:
    return g * y * np.log(_widened(_nonzero(a), y))


def _arctan2(g: Any, y: Any, own: Any, other: Any) -> Any:
    other = _widened(other, y)
    return g * other / (own * own + other * other)


def _nonzero_where(x: Any, condition: Any) -> Any:
    return x + (condition & (x == 0))


def _chosen(g: Any, y: Any, own: Any, other: Any) -> Any:
    """A tie gives half to each."""
    is_own = own == y
    return np.where(is_own & (other == y), g / 2, g * is_own)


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


def _polyval(p: Any, x: Any) -> Any:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


rule("add", lambda g, y, a, b: g, lambda g, y, a, b: g)
rule("subtract", lambda g, y, a, b: g, lambda g, y, a, b: -g)
rule("multiply", lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
rule("divide", lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b)
rule("power float_power", _base, _exponent)
rule("remainder fmod", lambda g, y, a, b: g, lambda g, y, a, b: -g * np.rint((a - y) / b))
rule("maximum minimum fmax fmin", _chosen, lambda g, y, a, b: _chosen(g, y, b, a))
rule("hypot", lambda g, y, a, b: g * a / _nonzero(y), lambda g, y, a, b: g * b / _nonzero(y))
rule("arctan2", _arctan2, lambda g, y, a, b: -_arctan2(g, y, b, a))
rule("logaddexp", lambda g, y, a, b: g * np.exp(a - y), lambda g, y, a, b: g * np.exp(b - y))
rule("logaddexp2", lambda g, y, a, b: g * np.exp2(a - y), lambda g, y, a, b: g * np.exp2(b - y))
rule("copysign", lambda g, y, a, b: g * np.sign(a) * np.sign(y), lambda g, y, a, b: None)
rule("ldexp", lambda g, y, a, b: np.ldexp(g, b))
rule(
    "where",
    lambda g, y, condition, a, b: None,
    lambda g, y, condition, a, b: np.where(condition, g, 0),
    lambda g, y, condition, a, b: np.where(condition, 0, g),
)
rule(
    "special.xlogy",
    lambda g, y, a, b: g * np.log(_widened(b, y)),
    lambda g, y, a, b: g * a / _nonzero_where(b, a == 0),
)
for _ufunc in np.add, np.subtract, np.multiply:
    decomposed(f"{_ufunc.__name__}.outer", partial(_outer, _ufunc))
decomposed("clip", _clip)
decomposed("divmod", lambda a, b: (a // b, a % b))
decomposed("select", _select)
decomposed("polyval", _polyval)
