"""NumPy's own dtypes and errors, from stand-ins for arrays that are too large to try."""

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbdispatch import reasons
from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.dask.formulas import is_chunked
from nbdispatch.program.ir import Shape
from nbdispatch.reasons import Refusal


def require(condition: object) -> None:
    if not condition:
        raise Refusal(reasons.FORM_NOT_TAKEN("Dask"))


def is_array(operand: object) -> bool:
    return is_chunked(operand) or isinstance(operand, np.ndarray)


def hollow(operand: Any) -> Any:
    """A Dask array's shape and dtype, over one element of memory."""
    if not is_chunked(operand):
        return operand
    return as_strided(np.zeros(1, operand.dtype), operand.shape, (0,) * operand.ndim)


def _tiny(operand: Any) -> Any:
    if not is_array(operand) or not (operand.ndim or is_chunked(operand)):
        return operand
    tiny = np.ones([0 if length == 0 else 1 for length in operand.shape], operand.dtype)
    tiny.flags.writeable = is_chunked(operand) or operand.flags.writeable
    return tiny


def _as_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> AsWritten:
    return function if isinstance(function, AsWritten) else AsWritten.of(function, *args, **kwargs)


def in_miniature(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Finds the result's dtype, and errors of dtype and axis, at no cost."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return _as_call(function, args, kwargs).converted(_tiny)()


def fail(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> NoReturn:
    """Only for a call that NumPy is known to reject: one that succeeded would fill the memory."""
    _as_call(function, args, kwargs).converted(hollow)()
    raise Refusal(reasons.FORM_NOT_TAKEN("Dask"))


def broadcast_shape(*operands: Any) -> Shape | None:
    try:
        return np.broadcast_shapes(*(operand.shape for operand in operands if is_array(operand)))
    except ValueError:
        return None
