"""FFTs of many rows, shared among threads. Each row has NumPy's own transform."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.fused.operands import Array, axes_of, axis_of, is_plain, need
from nbdispatch.backends.fused.rows import by_rows
from nbdispatch.reasons import Refusal


@cache
def _rows_are_alike(name: str, dtype: str) -> bool:
    """NumPy takes a few rows at a time in vectors, which a compiler may round in another way."""
    function, rows = getattr(np.fft, name), np.sin(np.arange(4 * 420.0)).reshape(4, -1)
    rows = (rows + 1j * rows[::-1] if dtype in "FD" else rows).astype(dtype)
    with np.errstate(all="ignore"):
        return np.array_equal(function(rows)[0], function(rows[0]))


def _transform(
    name: str, threads: int, a: Any, n: Any, axis: int, norm: Any, in_place: bool = False
) -> Array:
    need(
        norm in (None, "backward", "ortho", "forward")
        and a.dtype.char in ("fd" if name == "rfft" else "fdFD")
    )
    length = (2 * a.shape[axis] - 2 if name == "irfft" else a.shape[axis]) if n is None else n
    need(type(length) is int and length > 1 and min(a.shape) > 1)
    if not _rows_are_alike(name, a.dtype.char):
        raise Refusal(reasons.LOOP_DIFFERS)
    shape = (*a.shape[:axis], length // 2 + 1 if name == "rfft" else length, *a.shape[axis + 1 :])
    dtype = a.dtype.char.lower() if name == "irfft" else a.dtype.char.upper()
    result, function = a if in_place else np.empty_like(a, dtype, shape=shape), getattr(np.fft, name)
    return by_rows(threads, a, axis, result, lambda part, out: function(part, length, axis, norm, out))


def _along_one(name: str, threads: int, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    need(is_plain(a))
    return _transform(name, threads, a, n, axis_of(a, axis), norm)


def _along_several(
    name: str, threads: int, a: Any, s: Any = None, axes: Any = None, norm: Any = None
) -> Array:
    """The real transform is along the last axis, and so comes first, or last in the inverse."""
    need(is_plain(a) and s is None)
    *others, last = axes_of(a, tuple(axes) if type(axes) is list else axes)
    need(name != "rfft" or len(others) < 2)  # whose order differs between NumPy's versions
    if name == "irfft":
        steps = [*[("ifft", axis) for axis in others], (name, last)]
    else:
        steps = [(name, last), *[(name.lstrip("r"), axis) for axis in reversed(others)]]
    for number, (step, axis) in enumerate(steps):
        a = _transform(step, threads, a, None, axis, norm, in_place=number > 0 and step != "irfft")
    return np.asarray(a)


def _along_two(
    name: str, threads: int, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None
) -> Array:
    return _along_several(name, threads, a, s, axes, norm)


TRANSFORMS: dict[str, Callable[..., Array]] = {
    name + suffix: partial(function, name)
    for name in ("fft", "ifft", "rfft", "irfft")
    for suffix, function in (("", _along_one), ("2", _along_two), ("n", _along_several))
}
