"""Joining arrays on several threads, which also share the cost of the result's fresh pages."""

from itertools import accumulate
from typing import Any

import numpy as np

from nbdispatch.backends.fused.operands import Array, along, axis_of, is_dense, need
from nbdispatch.backends.fused.parts import on_threads, split, thread_count

_MOST_ARRAYS = 64
"""Each part looks at each of them."""


def _checked(arrays: Any) -> list[Array]:
    need(type(arrays) in (list, tuple) and 0 < len(arrays) <= _MOST_ARRAYS and all(map(is_dense, arrays)))
    need(all(array.ndim == arrays[0].ndim for array in arrays))
    return list(arrays)


def concatenate(threads: int, arrays: Any, /, axis: Any = 0) -> Array:
    arrays = _checked(arrays)
    axis = axis_of(arrays[0], axis)
    [*others] = {array.shape[:axis] + array.shape[axis + 1 :] for array in arrays}
    need(len(others) == 1)
    ends = list(accumulate(array.shape[axis] for array in arrays))
    result = np.empty((*others[0][:axis], ends[-1], *others[0][axis:]), np.result_type(*arrays))
    threads = thread_count(threads, result)

    def fill(part: tuple[slice, ...]) -> None:
        if len(part) != axis + 1:
            np.concatenate([array[part] for array in arrays], axis, result[part])
            return
        first, last = part[-1].start, part[-1].stop
        pieces = [
            array[along(axis, slice(max(0, first - start), last - start))]
            for array, start, end in zip(arrays, [0, *ends], ends, strict=False)
            if start < last and first < end
        ]
        np.concatenate(pieces, axis, result[part])

    on_threads(threads, fill, split(threads, result))
    return result


def stack(threads: int, arrays: Any, axis: Any = 0) -> Array:
    arrays = _checked(arrays)
    axis = axis_of(arrays[0][None], axis)
    return concatenate(threads, [array[along(axis, None)] for array in arrays], axis)


def vstack(threads: int, tup: Any) -> Array:
    return (stack if _checked(tup)[0].ndim == 1 else concatenate)(threads, tup)


def hstack(threads: int, tup: Any) -> Array:
    return concatenate(threads, tup, min(1, _checked(tup)[0].ndim - 1))


def column_stack(threads: int, tup: Any) -> Array:
    return (stack if _checked(tup)[0].ndim == 1 else concatenate)(threads, tup, 1)


def dstack(threads: int, tup: Any) -> Array:
    need(_checked(tup)[0].ndim > 1)
    return (stack if tup[0].ndim == 2 else concatenate)(threads, tup, 2)
