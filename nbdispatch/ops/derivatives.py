"""The parts of ufuncs' gradients that are too long for their rows."""

import sys
from typing import Any

import numpy as np

_SHIFT = 12
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def nonzero(x: Any) -> Any:
    """1 in place of 0, for a divisor whose dividend is 0 there."""
    return x + (x == 0)


def nonzero_where(x: Any, condition: Any) -> Any:
    return x + (condition & (x == 0))


def widened(x: Any, y: Any) -> Any:
    """As wide as the result `y`: a narrow operand's square would wrap, and its logarithm be narrow too."""
    return x * y.dtype.type(1)


def conjugated(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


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


def _reflected(x: Any) -> tuple[Any, Any, Any]:
    """Where `x` is under a half; `1 - x` there, else `x`; and `pi * x` there, else an angle with no pole."""
    is_low = x < 0.5
    return is_low, np.where(is_low, 1 - x, x), np.pi * np.where(is_low, x, 0.5)


def digamma(x: Any) -> Any:
    """`psi` without SciPy: its asymptotic series, after a shift to where that is exact to rounding."""
    is_low, x, angle = _reflected(x)
    far = x + _SHIFT
    series = sum(number / (2 * n) * far ** (-2 * n) for n, number in enumerate(_BERNOULLI, 1))
    high = np.log(far) - 0.5 / far - series - sum(1 / (x + n) for n in range(_SHIFT))
    return np.where(is_low, high - np.pi / np.tan(angle), high)


def trigamma(x: Any) -> Any:
    is_low, x, angle = _reflected(x)
    far = x + _SHIFT
    series = sum(number * far ** (-2 * n - 1) for n, number in enumerate(_BERNOULLI, 1))
    high = 1 / far + 0.5 / far**2 + series + sum((x + n) ** -2 for n in range(_SHIFT))
    return np.where(is_low, (np.pi / np.sin(angle)) ** 2 - high, high)


POWER = base, lambda g, y, a, b: g * y * np.log(widened(nonzero(a), y))
REMAINDER = (lambda g, y, a, b: g, lambda g, y, a, b: -g * np.rint((a - y) / b))
EXTREMUM = chosen, lambda g, y, a, b: chosen(g, y, b, a)
