"""The type, bounds and real default of each of NumPy's parameters that is an attribute."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.ops.tables import by_name, words

MOST_AXES = 64


class Field(NamedTuple):
    type: str
    """What it takes, in words."""
    convert: Callable[[Any], Any]
    """Raises TypeError for a value of another type, and ValueError for one out of bounds."""
    default: Any = None

    def __repr__(self) -> str:
        return f"<{self.type}; default {self.default!r}>"


def _integer(lowest: float = -np.inf, highest: float = np.inf) -> Field:
    def convert(value: Any) -> int:
        if isinstance(value, bool | np.bool_):
            raise TypeError
        if not lowest <= operator.index(value) <= highest:
            raise ValueError
        return operator.index(value)

    bounds = f" from {lowest}" * (lowest > -np.inf) + f" to {highest}" * (highest < np.inf)
    return Field(f"an int{bounds}", convert)


def _one_or_many(one: Field) -> Field:
    def convert(value: Any) -> Any:
        return tuple(map(one.convert, value)) if isinstance(value, tuple | list) else one.convert(value)

    return Field(f"{one.type}, or a tuple of them", convert)


def _instance(description: str, *kinds: type, default: Any = None) -> Field:
    def convert(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise TypeError
        return value.item() if isinstance(value, np.generic) else value

    return Field(description, convert, default)


def _choice(choices: str) -> Field:
    def convert(value: Any) -> Any:
        if TEXT.convert(value) not in choices.split():
            raise ValueError
        return value

    return Field(f"one of {', '.join(map(repr, choices.split()))}", convert)


TEXT = _instance("a str", str)
ANY = Field("any value", lambda value: value)
_FLAG = _instance("a bool", bool, np.bool_, default=False)
_NUMBER = _instance("a number", int, float, np.integer, np.floating)
_AXIS = _integer(-MOST_AXES, MOST_AXES - 1)

_BY_NAMES = {
    "axis source destination": _one_or_many(_AXIS),
    "axis1 axis2 axisa axisb axisc": _AXIS,
    "keepdims subok endpoint retstep equal_nan rowvar bias density assume_unique invert sparse hermitian "
    "upper return_index return_inverse return_counts full_matrices compute_uv overwrite_input stable copy "
    "include_initial increasing deg returned replace": _FLAG,
    "dtype": Field("a dtype", np.dtype),
    "shape newshape": _one_or_many(_integer(-1)),
    "size reps": _one_or_many(_integer(0)),
    "num minlength ndmin N M": _integer(0),
    "decimals offset k": _integer(),
    "ddof correction": _NUMBER,
    "order": _choice("C F A K"),
    "casting": _choice("no equiv safe same_kind same_value unsafe"),
    "side": _choice("left right"),
    "norm": _choice("backward ortho forward"),
    "indexing": _choice("xy ij"),
    "UPLO": _choice("L U"),
    "kind method device bitorder": TEXT,
    "axes mode ord n s subscripts pad_width shift kth indices_or_sections": ANY,
}
BY_NAME = by_name(_BY_NAMES)

_BY_OPS = {
    ("sort argsort partition argpartition", "order"): ANY,
    ("polyfit", "deg"): _integer(0),
    ("polyint", "k"): ANY,
    ("transpose", "axes"): _one_or_many(_AXIS),
    ("diff", "n"): _integer(0),
    ("linalg.matrix_power", "n"): _integer(),
    ("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft", "n"): _integer(1),
    ("take put choose", "mode"): _choice("raise wrap clip"),
    ("convolve correlate", "mode"): _choice("full valid same"),
    ("argmax argmin argsort sort cumsum cumprod concatenate stack take repeat diff", "axis"): _AXIS,
}
BY_OP = {(op, name): field for (ops, name), field in _BY_OPS.items() for op in ops.split()}
"""Where one op's parameter differs from others of its name."""

OPERANDS = words("""
    out where like weights x y a_min a_max min max prepend append initial mean sorter b loc scale low high lam
    p fweights aweights to_end to_begin stop step w
""")
"""Parameters that have a default and yet take arrays."""
