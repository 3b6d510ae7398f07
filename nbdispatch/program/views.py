"""Views in terms of the memory that they look into."""

import zlib
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from nbdispatch.program.ir import Value
from nbdispatch.program.layout import is_contiguous, stride_order


def address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _slice(start: int, length: int, step: int, whole: int) -> slice:
    stop = start + (length - 1) * step + (1 if step > 0 else -1)
    starts_at_end = start == (0 if step > 0 else whole - 1)
    return slice(
        None if starts_at_end else start, stop if 0 <= stop < whole else None, None if step == 1 else step
    )


def index_for(view: NDArray[Any], base: NDArray[Any]) -> tuple[Any, ...] | None:
    """Integers and slices that give `view`, where there are such."""
    if view.dtype != base.dtype or min(base.strides, default=0) <= 0 or not view.ndim:
        return None
    rest, starts = address(view) - address(base), [0] * base.ndim
    for axis in stride_order(Value.of(base)):
        starts[axis], rest = divmod(rest, base.strides[axis]) if base.shape[axis] > 1 else (0, rest)
    if not all(0 <= start < whole for start, whole in zip(starts, base.shape, strict=True)):
        return None
    index: list[Any] = []
    wanted = list(zip(view.shape, view.strides, strict=True))
    for axis, (start, whole, stride) in enumerate(zip(starts, base.shape, base.strides, strict=True)):
        length, step = (wanted[0][0], wanted[0][1] / stride) if wanted else (0, 0)
        fits = step and step == int(step) and 0 <= start + (length - 1) * step < whole
        if fits or len(wanted) == base.ndim - axis:
            index.append(_slice(start, length, int(step) or 1, whole))
            del wanted[0]
        else:
            index.append(start)
    made = base[(*index, ...)]
    return tuple(index) if address(made) == address(view) and Value.of(made) == Value.of(view) else None


def window_for(view: NDArray[Any], base: NDArray[Any]) -> dict[str, Any] | None:
    """The arguments of `window` that give `view`, where it lies inside a base without gaps."""
    whole = Value.of(base)
    if not is_contiguous(whole, stride_order(whole)):
        return None
    found: dict[str, Any] = {
        "base_strides": base.strides,
        "dtype": view.dtype,
        "shape": view.shape,
        "offset": address(view) - address(base),
        "strides": view.strides,
    }
    try:
        window(base, **found)
    except (ValueError, TypeError):
        return None
    return found


def window(
    base: NDArray[Any], *, base_strides: Any, dtype: Any, shape: Any, offset: int, strides: Any
) -> NDArray[Any]:
    if base.strides != base_strides or np.dtype(dtype).hasobject or base.dtype.hasobject or offset < 0:
        raise ValueError(f"the program takes a view of an array that must have the strides {base_strides}")
    return np.ndarray(shape, dtype, base.ravel("K"), offset, strides)


def base_of(array: NDArray[Any]) -> NDArray[Any]:
    """The last array along `.base`. It owns the memory, unless something that is no array does."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def outermost(array: NDArray[Any]) -> NDArray[Any]:
    """As `base_of`, but also past the object that `as_strided` puts in between."""
    base = base_of(array)
    beyond = getattr(base.base, "base", None)
    return outermost(beyond) if isinstance(beyond, np.ndarray) else base


def mirrored(view: NDArray[Any], start: int, copy: NDArray[Any]) -> NDArray[Any] | None:
    """The same view of `copy`, which stands for the memory from the address `start` on. None if outside."""
    low, high = byte_bounds(view)
    if low < start or high > start + copy.nbytes or view.dtype.hasobject:
        return None
    return np.ndarray(view.shape, view.dtype, copy, address(view) - start, view.strides)


def as_bits(array: Any) -> Any:
    """A view whose elements are equal only where their bits are, unlike zeros and NaNs."""
    size = array.dtype.itemsize
    return array.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def checksum(array: NDArray[Any]) -> int:
    """Of the elements in C order, so that a view and its copy have the same."""
    if array.dtype.hasobject:  # strings of varying length
        return hash(tuple(array.flat))
    return zlib.crc32(array.ravel().view(np.uint8).data)
