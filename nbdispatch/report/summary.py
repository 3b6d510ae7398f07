"""The summary under a cell: time per backend, and what fell back."""

from collections import defaultdict
from dataclasses import dataclass
from html import escape

from nbdispatch.report import tables
from nbdispatch.report.colours import chip
from nbdispatch.report.units import counted, duration
from nbdispatch.runtime import reasons
from nbdispatch.runtime.policies import CHOICES
from nbdispatch.runtime.stats import Ledger, merged

_MOST_ROWS = 40
_MOST_NOTES = 6
_MOST_OPS_NAMED = 6


def _clipped(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else [*items[: most - 1], f"and {len(items) - most + 1} more"]


@dataclass
class Summary:
    policy: str
    seconds: float
    ledger: Ledger
    notices: list[str]
    """Shown without opening the summary."""

    def _backends(self) -> list[tuple[str, str]]:
        totals: dict[str, tuple[float, int]] = defaultdict(lambda: (0.0, 0))
        for row in merged(self.ledger.rows.values()):
            totals[row.backend] = (totals[row.backend][0] + row.seconds, totals[row.backend][1] + row.calls)
        return [
            (name, f"{duration(seconds)} ({counted(calls, 'op')})")
            for name, (seconds, calls) in totals.items()
        ]

    def _notes(self) -> list[str]:
        fell_back: dict[str, dict[str, None]] = defaultdict(dict)
        for row in merged(self.ledger.rows.values()):
            reason = row.reason.removesuffix(reasons.SAMPLED)
            if row.backend == "numpy" and reason not in reasons.NO_FALLBACK | CHOICES:
                fell_back[reason][row.op] = None
        notes = [
            f"Fell back to NumPy: {', '.join(_clipped(list(ops), _MOST_OPS_NAMED))} ({reason})."
            for reason, ops in fell_back.items()
        ]
        unreached = list(dict.fromkeys(key.reason for key in self.ledger.rows if not key.op))
        if any(key.reason.endswith(reasons.SAMPLED) for key in self.ledger.rows):
            unreached.insert(
                0, "Code that could not gain went cold and ran as written, so its counts are sampled."
            )
        return _clipped(notes, _MOST_NOTES) + _clipped(unreached, _MOST_NOTES)

    def __repr__(self) -> str:
        parts = [f"{name} {cost}" for name, cost in self._backends()] or ["no array work"]
        headline = " | ".join([f"dispatch {self.policy}: {duration(self.seconds)}", *parts])
        return "\n  ".join([headline, *self.notices, *self._notes()])

    def _repr_html_(self) -> str:
        parts = [f"{chip(name)} {cost}" for name, cost in self._backends()] or ["no array work"]
        notes, rows = self._notes(), merged(self.ledger.rows.values())
        parts += [counted(len(notes), "note")] * bool(notes)
        headline = " &nbsp;·&nbsp; ".join(
            [f"<b>dispatch {escape(self.policy)}</b> {duration(self.seconds)}", *parts]
        )
        body = "".join(f"<div>{escape(note)}</div>" for note in notes)
        body += tables.stats_html(rows[:_MOST_ROWS]) if rows else ""
        body += f"<div>and {counted(len(rows) - _MOST_ROWS, 'more row')}</div>" * (len(rows) > _MOST_ROWS)
        notices = "".join(f"<div>{escape(notice)}</div>" for notice in self.notices)
        return (
            '<div class="nbdispatch-summary" style="font-size:90%">'
            f'<details><summary style="cursor:pointer">{headline}</summary>{body}</details>{notices}</div>'
        )
