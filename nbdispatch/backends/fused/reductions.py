"""Plan a reduction so that the engine keeps NumPy's order of additions."""

from functools import cache
from itertools import groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.fused.steps import find_loop
from nbdispatch.ops.loops import BUFFER_SIZE
from nbdispatch.program.ir import Kernel, Shape
from nbdispatch.program.layout import is_contiguous
from nbdispatch.reasons import Refusal


def _in_halves(values: NDArray[Any]) -> Any:
    if len(values) <= 4096:
        return values.sum()
    half = len(values) // 16 * 8
    return _in_halves(values[:half]) + _in_halves(values[half:])


def _in_chunks(values: NDArray[Any]) -> Any:
    return sum(
        _in_halves(values[start : start + BUFFER_SIZE]) for start in range(0, len(values), BUFFER_SIZE)
    )


@cache
def _chunk_of_plain_sums() -> int | None:
    """Older NumPy adds up one buffer at a time even when nothing is cast. None for an unknown order."""
    samples = np.sin(np.arange(8 * 20_011, dtype=np.float32)).reshape(8, -1)
    for chunk, model in ((0, _in_halves), (BUFFER_SIZE, _in_chunks)):
        if all(model(row) == row.sum() for row in samples):
            return chunk
    return None


@cache
def _has_eight_lanes() -> bool:
    """Whether NumPy sums a short row as `reductions.c` does."""
    for length in (7, 29, 127):
        rows = np.sin(np.arange(16 * length, dtype=np.float32)).reshape(16, -1)
        whole = length // 8 * 8
        lanes = [sum(rows.T[lane:whole:8]) for lane in range(8)]
        while len(lanes) > 1:
            lanes = [first + second for first, second in zip(lanes[::2], lanes[1::2], strict=True)]
        if not np.array_equal(sum(rows.T[whole:], lanes[0]), rows.sum(axis=1)):
            return False
    return True


class ReductionSchedule:
    """`module.c` reads the members by name, and `engine.h` explains them."""

    def __init__(self, kernel: Kernel, order: Shape) -> None:
        source, axes = kernel.domain, kernel.axes
        ufunc, dtype = kernel.root.ufunc, kernel.root.dtypes[0]
        assert ufunc is not None
        if source.dtype == np.float16 and dtype.kind == "f":
            raise Refusal(reasons.HALF_REDUCTION)
        if dtype.kind == "c" and ufunc is not np.add:
            raise Refusal(reasons.COMPLEX_NANS)
        if dtype.kind in "fc" and not is_contiguous(source, order):
            raise Refusal(reasons.GAPS)
        ordered = dtype.kind in "fc" and ufunc is np.add
        if (chunk := _chunk_of_plain_sums() if ordered else 0) is None:
            raise Refusal(reasons.UNKNOWN_ORDER)
        self.loop = find_loop(ufunc, (dtype,) * 3)
        stretches = groupby(axis in axes for axis in order if source.shape[axis] > 1)
        if sum(is_reduced for is_reduced, _ in stretches) != 1:
            raise Refusal(reasons.SCATTERED_AXES)
        self.axes = sum(1 << axis for axis in axes)
        self.chunk = BUFFER_SIZE if ordered and source.dtype != dtype else chunk
        self.half_multiple = 4 if dtype.kind == "c" else 8
        self.identity = b"" if ufunc.identity is None else np.array(ufunc.identity, dtype).tobytes()
        self.neutral = (-np.zeros((), dtype)).tobytes() if ordered else self.identity
        self.watch_zeros = dtype.kind == "f" and not ordered
        self.sums_floats = dtype.kind == "f" and ordered and _has_eight_lanes()


def divided(total: Any, count: Any, by_zero: Literal["raise", "ignore"] = "raise") -> Any:
    """The end of `mean`, with NumPy's types: a float32 sum is divided in float64."""
    try:
        with np.errstate(all="raise", invalid=by_zero, divide=by_zero):
            if isinstance(total, np.ndarray):
                return np.true_divide(total, np.intp(count), out=total, casting="unsafe")
            return total.dtype.type(total / np.intp(count))
    except FloatingPointError:
        raise Refusal(reasons.FLOAT_ERROR("reduction")) from None
