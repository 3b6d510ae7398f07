"""Ask NumPy what it would do with a call, by making the call on tiny arrays.

A stand-in has its array's dtype, order of axes, gaps and reversals. Long axes shrink, and those that were
equal stay equal. So types, layouts, aliasing, errors and warnings are the installed NumPy's own.
"""

import functools
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.cupy import formulas, geometry
from nbdispatch.backends.nested import rebuilt
from nbdispatch.program.ir import DType, Shape, Value
from nbdispatch.program.layout import dense, stride_order
from nbdispatch.reasons import Refusal

# Lengths up to this are kept, since some have a meaning: 1 broadcasts, and `cross` needs 3.
_KEPT = 3


@dataclass(frozen=True)
class Outcome:
    """One array or scalar of a result."""

    type: type
    dtype: DType
    order: Shape = ()
    """Of an array's axes. A scalar has none."""
    is_view: bool = False
    """Of a temporary of NumPy's own, as the result of `roll` can be."""

    def value(self, shape: Shape) -> Value:
        return _dense(self.dtype.char, shape, self.order)


@functools.lru_cache(1024)
def _dense(code: str, shape: Shape, order: Shape) -> Value:
    return dense(np.dtype(code), shape, order)


def shrink(lengths: Iterable[int]) -> dict[int, int]:
    distinct = sorted(set(lengths))
    long = [length for length in distinct if length > _KEPT]
    return {length: length for length in distinct} | {length: n for n, length in enumerate(long, _KEPT + 1)}


def stand_in(value: Value, lengths: dict[int, int], invertible: bool) -> NDArray[Any]:
    shape, strides = tuple(lengths[length] for length in value.shape), [0] * len(value.shape)
    # Where the axes so far end, in the array and in its stand-in.
    end = small_end = item = value.dtype.itemsize
    previous = step = 0
    for axis in reversed(stride_order(value)):
        if stride := value.strides[axis]:
            if abs(stride) == end:
                step = small_end
            elif abs(stride) > previous:
                step = max(step + item, 2 * small_end if abs(stride) > end else 0)
            previous, strides[axis] = abs(stride), step if stride > 0 else -step
            if shape[axis] > 1:
                end, small_end = abs(stride) * value.shape[axis], step * shape[axis]
    start, stop = geometry.extent(Value(value.dtype, shape, tuple(strides)))
    memory = np.ones((stop - start) // item, value.dtype)
    array: NDArray[Any] = np.ndarray(shape, value.dtype, memory, -start, strides)
    if invertible and len(shape) > 1:
        diagonal = np.arange(min(shape[-2:]))
        array[..., diagonal, diagonal] = 2
    return array


def dense_order(array: NDArray[Any]) -> Shape:
    """The order of a result's axes. Of two with the same stride, the inner one has length 1."""
    order = sorted(range(array.ndim), key=lambda axis: (-array.strides[axis], array.shape[axis] == 1))
    # A flat result may be short here only because the stand-in's values are all the same.
    is_trivial = array.ndim == 1 and array.size < 2
    if not is_trivial and dense(array.dtype, array.shape, order).strides != array.strides:
        raise Refusal(reasons.OTHER_LAYOUT)
    return tuple(order)


def map_results(change: Callable[..., Any], result: Any, *alike: Any) -> Any:
    """Change each array or scalar of a result, which may be a tuple, a named tuple or a list of them."""
    if not isinstance(result, tuple | list):
        return None if result is None else change(result, *alike)
    return rebuilt(result, [change(*parts) for parts in zip(result, *alike, strict=True)])


def rehearse(call: Callable[[], Any], stand_ins: list[NDArray[Any]]) -> Any:
    """An `Outcome` for each array or scalar that `call` returns."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
            result = call()
    except Warning:
        raise Refusal(reasons.NUMPY_WARNS) from None
    except Exception:
        raise Refusal(reasons.BAD_VALUES) from None

    def outcome(part: Any) -> Outcome:
        if (dtype := np.asarray(part).dtype) not in formulas.DTYPES:
            raise Refusal(reasons.GPU_DTYPE)
        if not isinstance(part, np.ndarray):
            return Outcome(type(part), dtype)
        if any(np.may_share_memory(part, array) for array in stand_ins):
            raise Refusal(reasons.VIEW)
        if not part.ndim:
            raise Refusal(reasons.GPU_LACKS("a result with no axes"))
        return Outcome(type(part), dtype, dense_order(part), not part.flags.owndata)

    return map_results(outcome, result)
