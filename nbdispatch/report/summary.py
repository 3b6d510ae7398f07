"""The report under a cell: one line of time per backend, which opens to advice and the source."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from urllib.parse import urlsplit, urlunsplit

from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.reasons import Reason
from nbdispatch.report import tables
from nbdispatch.report.advice import advice
from nbdispatch.report.bars import Bar, amount, bar_of, meter
from nbdispatch.report.colours import chip
from nbdispatch.report.fallbacks import by_reason, fell_back, ops_of
from nbdispatch.report.lines import costliest, lines_table
from nbdispatch.report.sources import Sources
from nbdispatch.report.style import link, styled
from nbdispatch.report.units import clipped, counted, duration, shortened, volume
from nbdispatch.runtime.stats.ledgers import Ledger, Row, lane_of, merged

LARGEST_HTML = 32_000
"""In bytes. A longer report shows fewer lines."""
_MOST_LINES = 48
_MOST_NOTES = 6
_MOST_OPS_NAMED = 6
_LONGEST_NOTE = 400
_SLOW = 0.25
"""After this many seconds, the text form names the costliest lines."""


def _tips(texts: list[str]) -> str:
    return "".join(f'<div class="tip">{escape(text, quote=False)}</div>' for text in texts)


def _few(texts: list[str]) -> list[str]:
    return [shortened(text, _LONGEST_NOTE) for text in clipped(texts, _MOST_NOTES)]


@dataclass
class Summary:
    policy: str
    seconds: float
    ledger: Ledger
    notices: list[str]
    """Shown without opening the summary."""
    source: Sequence[str] = ()
    """The lines of the code whose places have no file."""
    dashboard: str | None = None
    """The address of Dask's."""
    is_recorded: bool = False
    history: Sequence[str] = ()
    """The notebook's cells. Of any other source, only lines with work are shown, without their strings."""

    def __post_init__(self) -> None:
        if self.dashboard:  # a hosted cluster's address may hold a password or a token
            parts = urlsplit(self.dashboard)
            self.dashboard = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))

    @cached_property
    def _rows(self) -> list[Row]:
        return merged(self.ledger.rows.values())

    @cached_property
    def _bar(self) -> Bar:
        return bar_of(self._rows)

    @cached_property
    def _fallbacks(self) -> list[Row]:
        return list(filter(fell_back, self._rows))

    @cached_property
    def _sources(self) -> Sources:
        return Sources(self.ledger, self.source, self.history)

    @cached_property
    def _advice(self) -> list[str]:
        return _few(advice(self._sources, self.seconds))

    @cached_property
    def _verdicts(self) -> list[Reason]:
        """Each loss of data, and the one verdict of `--verify` that matters most."""
        notes = [key.reason for key in self.ledger.rows if not key.op]
        ranks = (reasons.MISMATCH, reasons.VERIFIED_TO_ROUNDING, reasons.VERIFIED)
        verdicts = [note for rank in ranks for note in notes if note.row is rank]
        return [note for note in notes if note.row is reasons.DATA_LOST] + verdicts[:1]

    @cached_property
    def _notices(self) -> list[str]:
        return [*self.notices, *map(str, self._verdicts)]

    @property
    def is_alarming(self) -> bool:
        """Whether it is shown even under `--quiet`."""
        return any(verdict.kind is reasons.ALARM for verdict in self._verdicts)

    @cached_property
    def _is_sampled(self) -> bool:
        return any(row.sampled for row in self._rows)

    @cached_property
    def _costs(self) -> dict[str, tuple[str, str]]:
        """Each lane's time, if it was timed, and how much it did."""
        costs = {}
        for lane, seconds in self._bar.items():
            rows = [row for row in self._rows if lane_of(row) == lane]
            calls, nbytes = sum([row.calls for row in rows]), sum([row.bytes for row in rows])
            count = f"({calls:,}, {volume(nbytes)})" if lane == "copies" else f"({counted(calls, 'op')})"
            costs[lane] = duration(seconds) if seconds else "", count
        return costs

    @cached_property
    def _rest(self) -> tuple[str, float] | None:
        """The time that no op has. A simulated device's work takes time that means nothing."""
        seconds = self.seconds - sum(self._bar.values())
        if seconds <= 0 or not self._rows or any(catalogue.info(row.backend).simulates for row in self._rows):
            return None
        return (
            "outside array ops" + " or not sampled" * self._is_sampled + " or recording" * self.is_recorded,
            seconds,
        )

    @cached_property
    def _notes(self) -> list[str]:
        notes = [
            f"Fell back to {backend.replace('numpy', 'NumPy')}: "
            f"{', '.join(clipped(ops_of(rows), _MOST_OPS_NAMED))} ({reason})."
            for (backend, reason), rows in by_reason(self._fallbacks).items()
            if reason is not reasons.NO_GPU or not catalogue.info(backend).accelerates  # a notice says so
        ]
        sampled = "Code that could not gain went on as written, so its counts are sampled."
        return _few(notes) + [sampled] * self._is_sampled

    def _parts(self, costs: list[str]) -> list[str]:
        name = "other" if self._is_sampled or self.is_recorded else "outside array ops"
        rest = [f"{name} {duration(self._rest[1])}"] if self._rest else []
        return costs + rest or ["no array work"]

    def _costliest_lines(self) -> list[str]:
        sources = self._sources
        return [
            f"{sources.name(place)}: {amount(bar)} on {', '.join(bar)}: {shortened(text.strip(), 60)}"
            for place in costliest(sources)[:3]
            if sum((bar := bar_of(sources.work[place])).values()) > self.seconds / 20
            and (text := sources.text(place))
        ]

    def __repr__(self) -> str:
        parts = self._parts([" ".join(filter(None, (lane, *cost))) for lane, cost in self._costs.items()])
        headline = " | ".join([f"dispatch {self.policy}: {duration(self.seconds)}", *parts])
        lines = self._costliest_lines() if self.seconds >= _SLOW else []
        lines += [f"Dask's dashboard: {self.dashboard}"] * bool(self.dashboard)
        return "\n  ".join([headline, *self._notices, *lines, *self._advice, *self._notes])

    def _headline(self) -> str:
        parts = self._parts([f"{chip(lane)} {time or count}" for lane, (time, count) in self._costs.items()])
        parts[:0] = [f"<b>{counted(len(self._advice), 'tip')}</b>"] * bool(self._advice)
        if count := len(ops_of(self._fallbacks)):
            parts.insert(len(parts) - bool(self._rest), f"{counted(count, 'op')} fell back")
        parts[:0] = filter(None, [link("dashboard", self.dashboard)])
        bar = meter(self._bar, self.seconds) if self._rest else ""
        spans = " ".join(f"<span>{part}</span>" for part in parts)
        return f"<b>dispatch {escape(self.policy)}</b> {duration(self.seconds)} {bar} {spans}"

    def _tables(self, most: int) -> str:
        lines = lines_table(self._sources, self.seconds, self._rest, most)
        ops = tables.stats_table(self._rows, most // 2)
        html = f'{lines}<details><summary class="dim">By op</summary>{ops}</details>'
        return html if len(html.encode()) <= LARGEST_HTML or most == 1 else self._tables(most // 2)

    def _repr_html_(self) -> str:
        body = _tips(self._advice)
        body += self._tables(_MOST_LINES) if self._rows else "<div>No NumPy op ran in this cell.</div>"
        body += "".join(f'<div class="dim">{escape(note, quote=False)}</div>' for note in self._notes)
        details = f'<details><summary class="line">{self._headline()}</summary>{body}</details>'
        return styled(details + _tips(self._notices), "nbdispatch-summary")
