"""NumPy's own errors of shape and dtype, from stand-ins for arrays that are too large to try."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbdispatch.backends.dask.formulas import is_lazy
from nbdispatch.backends.dask.spelling import Spelling


def is_array(operand: object) -> bool:
    return is_lazy(operand) or isinstance(operand, np.ndarray)


def hollow(operand: Any) -> Any:
    """A Dask array's shape and dtype, over one element of memory."""
    if not is_lazy(operand):
        return operand
    return as_strided(np.zeros(1, operand.dtype), operand.shape, (0,) * operand.ndim)


def _tiny(operand: Any) -> Any:
    if not is_array(operand) or not (operand.ndim or is_lazy(operand)):
        return operand
    tiny = np.ones([0 if length == 0 else 1 for length in operand.shape], operand.dtype)
    tiny.flags.writeable = is_lazy(operand) or operand.flags.writeable
    return tiny


def has_known_shapes(spelling: Spelling) -> bool:
    return not any(math.isnan(operand.size) for operand in spelling.operands if is_lazy(operand))


def in_miniature(spelling: Spelling) -> Any:
    """Finds errors of dtype and axis, at no cost."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return spelling.on(_tiny)


def at_full_size(spelling: Spelling) -> None:
    """Only for a call that is known to fail or gives a view: one that succeeded would fill the memory."""
    spelling.on(hollow)


def broadcast_shape(spelling: Spelling) -> tuple[int, ...]:
    """Of an elementwise call."""
    written = spelling.written
    shapes = [array.shape for array in (*spelling.operands, written) if is_array(array)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        shape = None
    if shape is None or (written is not None and shape != written.shape):
        at_full_size(spelling)
    in_miniature(spelling)
    return np.broadcast_shapes(*shapes)
