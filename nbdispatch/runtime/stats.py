"""What ran where, why, and at what cost."""

import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from nbdispatch.program.ir import Place
from nbdispatch.runtime import reasons
from nbdispatch.runtime.native import MISSING, hooks

COPIES = ("to_device", "to_host")


class Key(NamedTuple):
    """Without an op, the key is a note about code that could not be dispatched."""

    place: Place | None
    op: str
    backend: str
    reason: str


@dataclass
class Row:
    op: str
    backend: str
    calls: int
    seconds: float
    bytes: int
    reason: str


class Ledger:
    def __init__(self) -> None:
        self.rows: dict[Key, Row] = {}

    def add(self, key: Key, calls: int, seconds: float, nbytes: int) -> None:
        row = self.rows.get(key) or self.rows.setdefault(key, Row(key.op, key.backend, 0, 0.0, 0, key.reason))
        row.calls += calls
        row.seconds += seconds
        row.bytes += nbytes


def merged(rows: Iterable[Row]) -> list[Row]:
    """One new row for each op, backend and reason, slowest first."""
    ledger = Ledger()
    for row in rows:
        if row.op:
            ledger.add(Key(None, row.op, row.backend, row.reason), row.calls, row.seconds, row.bytes)
    return sorted(ledger.rows.values(), key=lambda row: -row.seconds)


class Stats:
    """A snapshot of the array work done so far, with a row for each op, backend and reason."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows

    def to_records(self) -> list[dict[str, Any]]:
        """The rows, slowest first, as dicts of `op`, `backend`, `calls`, `seconds`, `bytes` and `reason`."""
        return [asdict(row) for row in self._rows]

    def __repr__(self) -> str:
        from nbdispatch.report import tables

        return tables.stats_text(self._rows)

    def _repr_html_(self) -> str:
        from nbdispatch.report import tables

        return tables.stats_html(self._rows)


_lock = threading.RLock()
_total = Ledger()
_open: list[Ledger] = []


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # a panel's thread may hold the lock at the fork
    os.register_at_fork(after_in_child=_renew_lock)


def _counts() -> Iterator[tuple[Key, int, float, int]]:
    for key, calls, seconds, nbytes, sampled in [] if MISSING else hooks.drain():
        yield (
            (key._replace(reason=key.reason + reasons.SAMPLED) if sampled and key.op else key),
            calls,
            seconds,
            nbytes,
        )


def collect() -> None:
    """Move the hooks' counts into the total, which knows no lines and so stays small, and any open ledger."""
    with _lock:
        for key, calls, seconds, nbytes in _counts():
            if key.op:
                _total.add(key._replace(place=None), calls, seconds, nbytes)
            for ledger in _open:
                ledger.add(key, calls, seconds, nbytes)


def open_ledger() -> Ledger:
    with _lock:
        collect()
        _open.append(Ledger())
        return _open[-1]


def close_ledger(ledger: Ledger) -> None:
    with _lock:
        collect()
        _open.remove(ledger)


def total_rows() -> list[Row]:
    with _lock:
        collect()
        return merged(_total.rows.values())


def reset() -> None:
    with _lock:
        collect()
        _total.rows.clear()
