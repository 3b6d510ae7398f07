"""What the engine's own versions of NumPy's functions ask of their arguments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.fused.native import engine
from nbdispatch.ops.loops import is_supported
from nbdispatch.program.ir import Shape
from nbdispatch.reasons import Refusal

Array = NDArray[Any]
REAL = "bBhHiIlLqQfd"


def need(condition: object) -> None:
    if not condition:
        raise Refusal(reasons.NOT_PLAINEST)


def is_plain(array: Any) -> bool:
    return (
        type(array) is np.ndarray
        and array.size > 0
        and 0 < array.ndim <= engine().MAX_DIMS
        and array.flags.aligned
        and is_supported(array.dtype)
        and not array.dtype.metadata
    )


def is_dense(array: Any, dtypes: str = "") -> bool:
    return is_plain(array) and array.flags.c_contiguous and array.dtype.char in (dtypes or array.dtype.char)


def axis_of(array: Array, axis: Any) -> int:
    need(type(axis) is int and -array.ndim <= axis < array.ndim)
    return int(axis % array.ndim)


def axes_of(array: Array, axis: Any) -> Shape:
    """In the order given."""
    given = range(array.ndim) if axis is None else axis if type(axis) is tuple else [axis]
    axes = tuple([axis_of(array, each) for each in given])
    need(len(set(axes)) == len(axes) > 0)
    return axes


def along(axis: int, part: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, part)
