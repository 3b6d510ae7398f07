"""Tallies: the counters that the hooks add to, for ops and for notes."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nbdispatch.program.ir import Kernel, Place
from nbdispatch.runtime import sites, stats
from nbdispatch.runtime.native import hooks

Shares = tuple[tuple["hooks.Tally", int, float], ...]
"""For each op of a launch: its tally, its bytes and its share of the time."""

_TALLIES_BETWEEN_COLLECTIONS = 4096
_uncounted = threading.Lock()
_made = itertools.count(1)


def new_tally(place: Place | None, op: str, backend: str, reason: str) -> "hooks.Tally":
    # A tally that has counted is kept until it is collected.
    if next(_made) % _TALLIES_BETWEEN_COLLECTIONS == 0 and not _uncounted.locked():
        stats.collect()
    return hooks.Tally(stats.Key(place, op, backend, reason))


def note(place: Place | None, text: str) -> None:
    """Tell the running cell's summary."""
    new_tally(place, "", "", text).count(0, 0.0)


def kernel_shares(kernel: Kernel, backend: str, reason: str) -> Shares:
    return tuple(
        (new_tally(instruction.place, instruction.op.name, backend, reason), nbytes, share)
        for instruction, nbytes, share in sites.shares(kernel)
    )


def count(shares: Shares, seconds: float) -> None:
    for tally, nbytes, share in shares:
        tally.count(nbytes, seconds * share)


@contextmanager
def uncounted() -> Iterator[None]:
    """Leave the block's work out of the stats."""
    with stats._lock, _uncounted:
        stats.collect()
        try:
            yield
        finally:
            hooks.drain()
