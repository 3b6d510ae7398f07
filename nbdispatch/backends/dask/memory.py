"""How large a result may be, and still come back as an ndarray."""

import operator
from functools import cache
from typing import Any

_MOST_BYTES = 4_000_000_000

_chosen: int | None = None


@cache
def room() -> int:
    """A quarter of the memory that the process may use."""
    from distributed.system import memory_limit  # here, since the extension imports this module as it loads

    return int(memory_limit()) // 4


def allowance() -> int:
    """For what the backend itself holds in memory, whatever the largest result is."""
    return min(_MOST_BYTES, room())


def largest_result() -> int:
    return allowance() if _chosen is None else _chosen


def set_largest_result(nbytes: Any) -> None:
    """None restores the default."""
    global _chosen
    if nbytes is not None and (isinstance(nbytes, bool) or not hasattr(nbytes, "__index__")):
        raise TypeError(f"largest_result must be a whole number of bytes or None, not {nbytes!r}")
    if nbytes is not None and nbytes < 0:
        raise ValueError(f"largest_result must not be negative, and is {nbytes}")
    _chosen = None if nbytes is None else operator.index(nbytes)
