"""Counters: the counters that the hooks add to, for ops and for notes."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from nbdispatch.program.estimates import element_seconds
from nbdispatch.program.ir import Kernel, Place
from nbdispatch.reasons import Reason
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.stats import ledgers

Shares = tuple["hooks.Share", ...]

_COUNTERS_BETWEEN_COLLECTIONS = 4096
_uncounted = threading.Lock()
_made = itertools.count(1)


def new_counter(place: Place | None, op: str, backend: str, reason: Reason) -> "hooks.Counter":
    # A counter that has counted is kept until it is collected.
    if next(_made) % _COUNTERS_BETWEEN_COLLECTIONS == 0 and not _uncounted.locked():
        ledgers.collect()
    return hooks.Counter(key=ledgers.Key(place, op, backend, reason))


shared_counter = lru_cache(1024)(new_counter)


def note_counter(place: Place | None, text: Reason) -> "hooks.Counter":
    return new_counter(place, "", "", text)


def note(place: Place | None, text: Reason) -> None:
    """Tell the running cell's summary."""
    note_counter(place, text).count(0, 0.0)


def kernel_shares(kernel: Kernel, backend: str, reason: Reason) -> Shares:
    """The time is shared out by each op's estimated cost."""
    costs, size = list(map(element_seconds, kernel.instructions)), kernel.domain.size
    total, shares = sum(costs), []
    for instruction, cost in zip(kernel.instructions, costs, strict=True):
        result = kernel.target if kernel.target and instruction is kernel.root else instruction.result
        arrays = [(arg, value) for arg in instruction.args if (value := kernel.value(arg)).shape]
        nbytes, item_bytes, smaller = 0, 0, []
        for number, value in (*arrays, (-1, result)):
            nbytes += value.nbytes
            if value.size == size:
                item_bytes += value.dtype.itemsize
            else:
                smaller.append(number)
        counter = new_counter(instruction.place, instruction.op.name, backend, reason)
        shares.append(
            hooks.Share(
                counter=counter,
                nbytes=nbytes,
                time=cost / total,
                item_bytes=item_bytes,
                smaller=tuple(smaller),
            )
        )
    return tuple(shares)


def count(shares: Shares, seconds: float) -> None:
    for share in shares:
        share.counter.count(share.nbytes, seconds * share.time)


@contextmanager
def uncounted() -> Iterator[None]:
    """Leave the block's work out of the stats."""
    with ledgers._lock, _uncounted:
        ledgers.collect()
        try:
            yield
        finally:
            hooks.drain()
