"""The parts of ufuncs' gradients that are too long for their rows."""

import sys
from typing import Any

import numpy as np


def nonzero(x: Any) -> Any:
    """1 in place of 0, for a divisor whose dividend is 0 there."""
    return x + (x == 0)


def nonzero_where(x: Any, condition: Any) -> Any:
    return x + (condition & (x == 0))


def widened(x: Any, y: Any) -> Any:
    """As wide as the result `y`: a narrow operand's square would wrap, and its logarithm be narrow too."""
    return x * y.dtype.type(1)


def base(g: Any, y: Any, a: Any, b: Any) -> Any:
    if type(b) in (int, float):
        return g * 0 if b == 0 else g * b * (a if b == 2 else a ** (b - 1))
    return g * b * nonzero_where(a, b == 0) ** (b - 1.0)


def arctan2(g: Any, y: Any, own: Any, other: Any) -> Any:
    other = widened(other, y)
    return g * other / (own * own + other * other)


def chosen(g: Any, y: Any, own: Any, other: Any) -> Any:
    """A tie gives half to each."""
    is_own = own == y
    return np.where(is_own & (other == y), g / 2, g * is_own)


def psi(x: Any) -> Any:
    return sys.modules["scipy.special"].psi(x)


POWER = base, lambda g, y, a, b: g * y * np.log(widened(nonzero(a), y))
REMAINDER = (lambda g, y, a, b: g, lambda g, y, a, b: -g * np.rint((a - y) / b))
EXTREMUM = chosen, lambda g, y, a, b: chosen(g, y, b, a)
