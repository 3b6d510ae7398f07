"""What ran where, why, and at what cost."""

import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from nbdispatch.program.ir import Place
from nbdispatch.reasons import Reason
from nbdispatch.runtime.native import MISSING, hooks

COPIES = ("to_device", "to_host")
COMPILED = "compiled"
"""In the place of a backend, for a compiled loop."""
RECORD_KEYS = ("op", "backend", "calls", "seconds", "bytes", "reason")
MOST_SPANS = 128


class Key(NamedTuple):
    """Without an op, the key is a note for the summary."""

    place: Place | None
    op: str
    backend: str
    reason: Reason
    sampled: bool = False


@dataclass
class Row:
    op: str
    backend: str
    calls: int
    seconds: float
    bytes: int
    reason: Reason
    sampled: bool = False
    """Whether the code around it went on as written, so that later calls were not counted."""

    @property
    def why(self) -> str:
        return self.reason.text + " (sampled: the code around it went on as written)" * self.sampled

    def record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RECORD_KEYS} | {"reason": self.why}


def lane_of(work: Key | Row) -> str:
    """Copies are shown apart from the work of their backend."""
    return "copies" if work.op in COPIES else work.backend


class Ledger:
    def __init__(self) -> None:
        self.rows: dict[Key, Row] = {}

    def add(self, key: Key, calls: int, seconds: float, nbytes: int) -> None:
        if key in self.rows:
            row = self.rows[key]
            row.calls += calls
            row.seconds += seconds
            row.bytes += nbytes
        else:
            self.rows[key] = Row(key.op, key.backend, calls, seconds, nbytes, key.reason, key.sampled)


@lru_cache(maxsize=512)
def _anywhere(op: str, backend: str, reason: Reason, sampled: bool) -> Key:
    return Key(None, op, backend, reason, sampled)


def merged(rows: Iterable[Row]) -> list[Row]:
    """One new row for each op, backend and reason, slowest first."""
    ledger = Ledger()
    for row in rows:
        if row.op:
            ledger.add(
                _anywhere(row.op, row.backend, row.reason, row.sampled), row.calls, row.seconds, row.bytes
            )
    return sorted(ledger.rows.values(), key=lambda row: -row.seconds)


class Span(NamedTuple):
    """A stretch of time between two collections."""

    seconds: float
    busy: dict[str, float]
    """The seconds of each lane that did anything."""


def _joined(first: Span, second: Span) -> Span:
    busy = {lane: first.busy.get(lane, 0) + second.busy.get(lane, 0) for lane in first.busy | second.busy}
    return Span(first.seconds + second.seconds, busy)


class History(Ledger):
    """Work and when it was done. It knows no lines, and so stays small."""

    def __init__(self) -> None:
        super().__init__()
        self.spans: list[Span] = []

    def _spread_back(self, span: Span) -> Span:
        """An op is counted when it ends, so a long one's time belongs to the empty spans before that."""
        excess = sum(span.busy.values()) - span.seconds
        if excess <= 0:
            return span
        lane = max(span.busy, key=span.busy.__getitem__)
        left = excess = min(excess, span.busy[lane])
        for index in reversed(range(len(self.spans))):
            seconds, busy = self.spans[index]
            if (part := min(left, seconds - sum(busy.values()))) > 0:
                self.spans[index] = Span(seconds, busy | {lane: busy.get(lane, 0) + part})
                left -= part
            if busy or left <= 0:
                break
        return Span(span.seconds, span.busy | {lane: span.busy[lane] - excess + left})

    def extend(self, span: Span) -> None:
        self.spans.append(self._spread_back(span))
        if len(self.spans) > MOST_SPANS:
            # Any two neighbours that remain are longer than this together, so at most half remain.
            longest, spans = 4 * sum(span.seconds for span in self.spans) / MOST_SPANS, self.spans[:1]
            for span in self.spans[1:]:
                fits = spans[-1].seconds + span.seconds <= longest
                spans.append(_joined(spans.pop(), span) if fits else span)
            self.spans = spans


_lock = threading.RLock()
_total = History()
_running = History()
_latest = History()
"""Of the last cell that did array work, which may be the running one."""
_open: list[Ledger] = []
_collected_at = time.perf_counter()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # a panel's thread may hold the lock at the fork
    os.register_at_fork(after_in_child=_renew_lock)


def collect() -> None:
    """Move the hooks' counts into the histories and any open ledger."""
    global _collected_at, _latest
    with _lock:
        histories = (_total, _running) if _open else (_total,)
        work = Ledger()
        for counter in [] if MISSING else hooks.drain():
            key, amounts = counter.key, (counter.calls, counter.seconds, counter.nbytes)
            if key.op:
                key = key._replace(sampled=True) if counter.sampled else key
                work.add(_anywhere(key.op, key.backend, key.reason, key.sampled), *amounts)
            for ledger in _open:
                ledger.add(key, *amounts)
        busy: dict[str, float] = {}
        for key, row in work.rows.items():
            lane = lane_of(key)
            busy[lane] = busy.get(lane, 0) + row.seconds
            for history in histories:
                history.add(key, row.calls, row.seconds, row.bytes)
        if _open and busy:
            _latest = _running
        before, _collected_at = _collected_at, time.perf_counter()
        if _open or busy:  # the time between cells is left out
            for history in histories:
                history.extend(Span(_collected_at - before if _open else sum(busy.values()), busy))


def open_ledger() -> Ledger:
    global _running
    with _lock:
        collect()
        if not _open:
            _running = History()
        _open.append(Ledger())
        return _open[-1]


def close_ledger(ledger: Ledger) -> None:
    with _lock:
        collect()
        _open.remove(ledger)


def snapshot(latest_cell: bool = False) -> tuple[list[Row], list[Span]]:
    with _lock:
        collect()
        history = _latest if latest_cell else _total
        return merged(history.rows.values()), list(history.spans)


def total_rows() -> list[Row]:
    return snapshot()[0]


def reset() -> None:
    global _total, _running, _latest
    with _lock:
        collect()
        _total, _running, _latest = History(), History(), History()
