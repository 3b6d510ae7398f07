"""NumPy's own errors of shape and dtype, from stand-ins for arrays that are too large to try."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbdispatch.backends.dask.as_written import AsWritten
from nbdispatch.backends.dask.formulas import is_lazy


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


def has_known_shapes(as_written: AsWritten) -> bool:
    return not any(math.isnan(operand.size) for operand in as_written.operands if is_lazy(operand))


def in_miniature(as_written: AsWritten) -> Any:
    """Finds errors of dtype and axis, at no cost."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return as_written.on(_tiny)


def at_full_size(as_written: AsWritten) -> None:
    """Only for a call that is known to fail or gives a view: one that succeeded would fill the memory."""
    as_written.on(hollow)


def broadcast_shape(as_written: AsWritten) -> tuple[int, ...]:
    """Of an elementwise call."""
    written = as_written.written
    shapes = [array.shape for array in (*as_written.operands, written) if is_array(array)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        shape = None
    if shape is None or (written is not None and shape != written.shape):
        at_full_size(as_written)
    in_miniature(as_written)
    return np.broadcast_shapes(*shapes)
