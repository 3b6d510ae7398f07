"""FFTs of many rows, shared among threads. Each row has NumPy's own transform."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any, Literal

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.flags import refuse_flags
from nbdispatch.backends.fused.native import engine
from nbdispatch.backends.fused.operands import Array, axes_of, axis_of, is_plain, need
from nbdispatch.backends.fused.parts import thread_count
from nbdispatch.backends.fused.steps import InnerLoop, find_loop
from nbdispatch.program.ir import DType
from nbdispatch.reasons import Refusal


def _result_type(name: str, dtype: str) -> str:
    return dtype.lower() if name == "irfft" else dtype.upper()


@cache
def _layout() -> Literal["K", "C"]:
    """NumPy 2.0 gives every result in C order."""
    return "C" if np.fft.fft(np.ones((2, 2), order="F")).flags.c_contiguous else "K"


@lru_cache(maxsize=256)
def _loop(name: str, dtype: str, length: int, norm: Any) -> tuple[InnerLoop, DType, Array, DType]:
    """With the type of its input, its factor and the type of its output."""
    divisor = np.sqrt(length, dtype=dtype.lower()) if norm == "ortho" else length
    is_scaled = norm == "ortho" or (norm == "forward") != name.startswith("i")
    factor: Any = np.reciprocal(divisor, dtype=dtype.lower()) if is_scaled else 1
    parity = ("_n_even", "_n_odd")[length % 2] * (name == "rfft")
    ufunc = getattr(np.fft._pocketfft_umath, name + parity)  # type: ignore[attr-defined]
    types = ufunc.resolve_dtypes(
        (np.dtype(dtype), getattr(factor, "dtype", int), np.dtype(_result_type(name, dtype)))
    )
    return find_loop(ufunc, types), types[0], np.array(factor, types[1]), types[2]


def _by_rows(name: str, threads: int, a: Array, length: int, axis: int, norm: Any, in_place: bool) -> Array:
    loop, read_as, factor, written_as = _loop(name, a.dtype.char, length, norm)
    shape = (*a.shape[:axis], length // 2 + 1 if name == "rfft" else length, *a.shape[axis + 1 :])
    result = a if in_place else np.empty_like(a, _result_type(name, a.dtype.char), _layout(), shape=shape)
    source = a.astype(read_as, copy=False)
    out = result if result.dtype == written_as else np.empty_like(result, written_as)
    # The rows of one task lie along the last of the other axes, which should be long and have a short stride.
    order = sorted(range(a.ndim), key=lambda n: (n == axis, min(a.shape[n], 16), -result.strides[n]))
    flags = engine().transform_rows(threads, loop, source.transpose(order), factor, out.transpose(order))
    refuse_flags(bytes([flags]))
    if out is not result:
        result[...] = out
    return result


@cache
def _agrees(name: str, dtype: str, is_odd: int, norm: Any) -> bool:
    """NumPy takes a few rows at a time in vectors, which a compiler may round in another way than one."""
    rows, length = np.sin(np.arange(4 * 60.0)).reshape(4, -1), 60 - 15 * is_odd
    rows = (rows + 1j * rows[::-1] if dtype in "FD" else rows).astype(dtype)
    with np.errstate(all="ignore"), suppress(AttributeError):  # of a NumPy that has moved its loops
        ours = _by_rows(name, 1, rows[:1], length, 1, norm, False)
        return np.array_equal(ours[0], getattr(np.fft, name)(rows, length, 1, norm)[0])
    return False


def _transform(
    name: str, threads: int, a: Any, n: Any, axis: int, norm: Any, in_place: bool = False
) -> Array:
    need(
        norm in (None, "backward", "ortho", "forward")
        and a.dtype.char in ("fd" if name == "rfft" else "fdFD")
    )
    length = (2 * a.shape[axis] - 2 if name == "irfft" else a.shape[axis]) if n is None else n
    need(type(length) is int and length > 1 and min(a.shape) > 1)
    if a.ndim == 1:
        raise Refusal(reasons.ONE_ROW)
    if not _agrees(name, a.dtype.char, length % 2, norm):
        raise Refusal(reasons.LOOP_DIFFERS)
    return _by_rows(name, thread_count(threads, a), a, length, axis, norm, in_place)


def _along_one(name: str, threads: int, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    need(is_plain(a))
    return _transform(name, threads, a, n, axis_of(a, axis), norm)


def _along_several(
    name: str, threads: int, a: Any, s: Any = None, axes: Any = None, norm: Any = None
) -> Array:
    """The real transform is along the last axis, and so comes first, or last in the inverse."""
    need(is_plain(a) and s is None and type(axes) is not int)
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
