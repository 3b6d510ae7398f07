"""Call NumPy on the parts of an array, on the engine's threads."""

import contextvars
from collections import deque
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import Any, TypeVar

from nbdispatch import costs, reasons
from nbdispatch.backends.fused.native import engine
from nbdispatch.backends.fused.operands import Array, along
from nbdispatch.reasons import Refusal

T = TypeVar("T")
Index = tuple[slice, ...]


def thread_count(threads: int, array: Array) -> int:
    """From the setting, which may be 0."""
    count: int = engine().count_threads(threads, array.nbytes * costs.SECONDS_PER_BYTE)
    return count


def on_threads(threads: int, function: Callable[[T], Any], parts: Sequence[T]) -> list[Any]:
    """Each part's result. The calls have the caller's `errstate`."""
    results: list[Any] = [None] * len(parts)
    left, context = enumerate(parts), contextvars.copy_context()

    def take_parts() -> None:
        try:
            for number, part in left:
                results[number] = function(part)
        finally:
            deque(left, 0)

    engine().on_threads(min(threads, len(parts)), lambda: context.copy().run(take_parts))
    return results


def split(threads: int, array: Array, whole: Collection[int] = (), most_each: int = 1 << 30) -> list[Index]:
    """Indices of parts that have all of these axes. They are long, and lie together in memory if they can."""
    others = [axis for axis in range(array.ndim) if axis not in whole and array.shape[axis] > 1]
    if threads == 1:
        raise Refusal(reasons.ONE_THREAD)
    if not others:
        raise Refusal(reasons.ONE_ROW)
    axis = max(others, key=lambda axis: (min(array.shape[axis], 4 * threads), abs(array.strides[axis])))
    length = array.shape[axis]
    rounds = min(
        array.size // (threads * costs.PART_SIZE), length * abs(array.strides[axis]) // (threads * 4096)
    )
    count = min(length, threads * max(1, min(rounds, most_each)))
    return [along(axis, slice(*ends)) for ends in pairwise([length * n // count for n in range(count + 1)])]
