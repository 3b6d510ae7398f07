"""The report under a cell: one line of time per backend, which opens to advice and the source."""

from dataclasses import dataclass
from html import escape
from urllib.parse import urlsplit, urlunsplit

from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.reasons import Reason
from nbdispatch.report import tables
from nbdispatch.report.advice import advice
from nbdispatch.report.bars import meter
from nbdispatch.report.changes import Changes
from nbdispatch.report.colours import chip, in_order
from nbdispatch.report.gpu_outlook import GpuOutlook
from nbdispatch.report.lines import lines_table, spent_in
from nbdispatch.report.rows import fallbacks, grouped, ops_of, total
from nbdispatch.report.runs import Run
from nbdispatch.report.style import dashboard_link, hint, styled, tip
from nbdispatch.report.units import clipped, counted, duration, shortened, volume
from nbdispatch.runtime.errors import FallbackError
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policy.settings import Settings
from nbdispatch.runtime.stats.ledgers import Ledger, Row, lane_of, merged

LARGEST_HTML = 44_000
"""In bytes. A longer report shows fewer lines."""
_MOST_LINES = 48
_MOST_NOTES = 6
_MOST_OPS_NAMED = 6
_LONGEST_NOTE = 400
_SAMPLED = "Some code went on as written or compiled, so the counts of its ops are sampled."
_SLOW = 0.25
"""After this many seconds, the text form names the costliest lines."""


def _few(texts: list[str]) -> list[str]:
    return [shortened(text, _LONGEST_NOTE) for text in clipped(texts, _MOST_NOTES)]


def first_notices(settings: Settings, subject: str) -> list[str]:
    """For a cell or a script that is about to run. Under `--strict`, a missing backend is an error."""
    shortfall = settings.shortfall()
    if shortfall and settings.strict:
        raise FallbackError(shortfall)
    if MISSING:
        return [f"Nothing was dispatched: {MISSING}."]
    return [f"{shortfall} The {subject} ran on the CPU."] if shortfall else []


def is_alarming(ledger: Ledger) -> bool:
    """Whether its summary is shown even under `--quiet`."""
    return any(key.reason.kind is reasons.ALARM for key in ledger.rows)


def _verdicts(ledger: Ledger) -> list[Reason]:
    """Each loss of data, and the one verdict of `--verify` that matters most."""
    notes = [key.reason for key in ledger.rows if not key.op]
    ranks = (reasons.MISMATCH, reasons.VERIFIED_TO_ROUNDING, reasons.VERIFIED)
    verdicts = [note for rank in ranks for note in notes if note.row is rank]
    return [note for note in notes if note.row is reasons.DATA_LOST] + verdicts[:1]


def _cost(lane: str, rows: list[Row]) -> tuple[str, str]:
    """Its time, if it was timed, and how much it did."""
    seconds, calls = total(rows, "seconds"), total(rows, "calls")
    unit = "turn" if rows[0].reason.row is reasons.HOT_LOOP else "op"
    count = f"{calls:,}, {volume(total(rows, 'bytes'))}" if lane == "copies" else counted(calls, unit)
    return duration(seconds) if seconds else "", f"({count})"


@dataclass
class Summary:
    run: Run
    dashboard: str | None = None
    """The address of Dask's."""
    is_recorded: bool = False
    gpu_outlook: GpuOutlook | None = None
    last_run: Run | None = None

    def __post_init__(self) -> None:
        if self.dashboard:  # a hosted cluster's address may hold a password or a token
            parts = urlsplit(self.dashboard)
            self.dashboard = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
        run = self.run
        self.policy, self.seconds, self._rows = run.policy, run.seconds, merged(run.ledger.rows.values())
        lanes = grouped(self._rows, lane_of)
        self._bar = {lane: total(lanes[lane], "seconds") for lane in in_order(set(lanes))}
        self._costs = {lane: _cost(lane, lanes[lane]) for lane in self._bar}
        self._is_sampled = any(row.sampled for row in self._rows)
        self._is_simulated = run.sources.is_simulated
        self._rest = 0.0 if self._is_simulated or not self._rows else self.seconds - sum(self._bar.values())
        self.advice = _few(advice(run.sources, self.seconds))
        forecast = self.gpu_outlook.lines(run, self._rows) if self.gpu_outlook else []
        self.notices = [*run.notices, *map(str, _verdicts(run.ledger)), *forecast]
        self._fallbacks = fallbacks(self._rows)
        self._notes = _few(self._fallback_notes()) + [_SAMPLED] * self._is_sampled
        last = self.last_run
        is_comparable = last and not self._is_simulated and not last.sources.is_simulated
        self._changes = Changes(last, run) if last and is_comparable else None

    def _fallback_notes(self) -> list[str]:
        return [
            f"Fell back to {backend.replace('numpy', 'NumPy')}: {ops_of(rows, _MOST_OPS_NAMED)} ({reason})."
            for (backend, reason), rows in self._fallbacks.items()
            if reason is not reasons.NO_GPU or not catalogue.info(backend).accelerates  # a notice says so
        ]

    def _parts(self, costs: list[str]) -> list[str]:
        name = "other" if self._is_sampled or self.is_recorded else "outside array ops"
        rest = [f"{name} {duration(self._rest)}"] if self._rest > 0 else []
        return costs + rest or ["no array work"]

    def _costliest_lines(self) -> list[str]:
        sources, texts = self.run.sources, []
        for place, line in list(self.run.lines.items())[:3]:
            if line.seconds > self.seconds / 20 and (text := sources.text(place)):
                is_ops = sum(line.ops.values()) >= line.seconds / 2
                what = f"on {', '.join(line.ops)}" if is_ops else f"in {spent_in(line.kind)} (sampled)"
                texts.append(
                    f"{sources.name(place)}: {duration(line.seconds)} {what}: {shortened(text.strip(), 60)}"
                )
        return texts

    def __repr__(self) -> str:
        parts = self._parts([" ".join(filter(None, (lane, *cost))) for lane, cost in self._costs.items()])
        parts += [self._changes.headline()] if self._changes else []
        headline = " | ".join([f"dispatch {self.policy}: {duration(self.seconds)}", *parts])
        lines = self._costliest_lines() if self.seconds >= _SLOW else []
        lines += [self._changes.text()] if self._changes and self._changes.were else []
        lines += [f"Dask's dashboard: {self.dashboard}"] * bool(self.dashboard)
        return "\n  ".join([headline, *self.notices, *lines, *self.advice, *self._notes])

    def _headline(self) -> str:
        parts = self._parts([f"{chip(lane)} {time or count}" for lane, (time, count) in self._costs.items()])
        parts[:0] = [f"<b>{counted(len(self.advice), 'tip')}</b>"] * bool(self.advice)
        if count := len({row.op for rows in self._fallbacks.values() for row in rows}):
            parts.insert(len(parts) - (self._rest > 0), f"{counted(count, 'op')} fell back")
        parts[:0] = filter(
            None, [dashboard_link(self.dashboard), self._changes.headline() if self._changes else ""]
        )
        bar = meter(self._bar, self.seconds) if self._rest > 0 else ""
        spans = "".join(f' <span class="dim">·</span> <span class="w">{part}</span>' for part in parts)
        return f"<b>dispatch {escape(self.policy)}</b> {duration(self.seconds)} {bar}{spans}"

    def markup(self, most: int = _MOST_LINES) -> str:
        """It belongs inside `styled`, or on a page with the style sheet."""
        body = "".join(map(tip, self.advice)) + (hint(self._changes.text()) if self._changes else "")
        if self._rows or any(place.line for place in self.run.lines):
            body += lines_table(self.run, self._changes.were if self._changes else {}, most)
        if self._rows:
            ops = tables.stats_html(self._rows, most // 2)
            body += f'<details><summary class="dim">By op</summary>{ops}</details>'
        else:
            body += f"<div>No NumPy op ran in this {self.run.subject}.</div>"
        body += "".join(map(hint, self._notes))
        details = f"<details><summary>{self._headline()}</summary>{body}</details>"
        return details + "".join(map(tip, self.notices))

    def _repr_html_(self, most: int = _MOST_LINES) -> str:
        html = styled(self.markup(most), "nbdispatch-summary")
        return html if len(html.encode()) <= LARGEST_HTML or most == 1 else self._repr_html_(most // 2)
