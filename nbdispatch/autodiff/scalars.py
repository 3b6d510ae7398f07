"""`math`, `cmath` and Python's conversions, on traced numbers."""

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nbdispatch.autodiff.rules import Atomic, GradientRules, is_traced, untraced
from nbdispatch.numpy._function import named
from nbdispatch.numpy._operators import innermost
from nbdispatch.ops.derivatives import digamma
from nbdispatch.ops.tables import FACTS, words

_NAMED_ALIKE = words("""
    exp exp2 expm1 log log2 log10 log1p sqrt cbrt fabs degrees radians sin cos tan sinh cosh tanh fmod
    copysign hypot
""")
_COMPLEX = words("exp sqrt log sin cos tan sinh cosh tanh")
_UFUNCS = {
    **{name: name for name in _NAMED_ALIKE},
    **{f"a{name}": f"arc{name}" for name in words("sin cos tan sinh cosh tanh tan2")},
    "pow": "power",
    "erf": "special.erf",
    "erfc": "special.erfc",
}
"""For each of `math`'s functions, the op that has its gradient."""
_WRITTEN: GradientRules = {
    **{name: FACTS[op].gradient or () for name, op in _UFUNCS.items()},
    "gamma": lambda g, y, x: g * y * digamma(x),
    "lgamma": lambda g, y, x: g * digamma(x),
}
RULES: GradientRules = {f"<math.{name}>": rule for name, rule in _WRITTEN.items()}


def as_float(x: Any) -> Any:
    """A traced scalar stands for the float."""
    if not is_traced(x):
        return np.float64(float(x))
    if type(innermost(x)) is np.float64:
        return x
    float(np.zeros(x.shape, x.dtype)[()])  # for NumPy's errors and warnings
    return x.item().real


def _as_op(name: str) -> Callable[..., Any]:
    """`math` itself gives the value and the errors."""
    function = getattr(math, name)
    op = Atomic(lambda *args: np.float64(function(*args)), f"math.{name}")
    return lambda *args: op._apply(tuple(map(as_float, args)))


def _as_numbers(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For a function whose answer has no gradient."""
    return function(*map(untraced, args), **kwargs)


def _complex(real: Any = 0.0, imag: Any = 0.0) -> Any:
    return real * np.complex128(1) + imag * np.complex128(1j)


def _of_complex(name: str) -> Callable[[Any], Any]:
    return lambda z: named(name)(_complex(z))


_OPS = {name: _as_op(name) for name in _WRITTEN}


def _hypot(*sides: Any) -> Any:
    return reduce(_OPS["hypot"], sides) if len(sides) > 1 else _OPS["fabs"](*sides)


STAND_INS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): op for name, op in _OPS.items()},
    **{getattr(cmath, name): _of_complex(name) for name in _COMPLEX},
    **{test: partial(_as_numbers, test) for test in (math.isnan, math.isinf, math.isfinite, math.isclose)},
    **{
        kind: partial(lambda kind, x: named("asarray")(x, kind)[()], kind)
        for kind in (np.float32, np.float64)
    },
    math.log: lambda x, base=None: _OPS["log"](x) if base is None else _OPS["log"](x) / _OPS["log"](base),
    math.hypot: _hypot,
    math.dist: lambda p, q: _hypot(*(a - b for a, b in zip(p, q, strict=True))),
    cmath.phase: np.angle,
    float: as_float,
    complex: _complex,
    np.isscalar: lambda x: np.isscalar(innermost(x)),
}
"""What is called in place of each, when an argument is traced."""


def fsum(numbers: Any, /) -> Any:
    numbers = list(numbers)
    exact = math.fsum(map(untraced, numbers))
    traced = [as_float(number) for number in numbers if is_traced(number)]
    if not traced or not math.isfinite(exact):
        return exact + sum(traced)
    return sum(number - untraced(number) for number in traced) + exact
