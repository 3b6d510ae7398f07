"""The summary under a cell: time per backend, and what fell back."""

from collections import defaultdict
from dataclasses import dataclass
from html import escape

from nbdispatch.report import tables
from nbdispatch.report.colours import chip
from nbdispatch.report.units import counted, duration, volume
from nbdispatch.runtime import reasons
from nbdispatch.runtime.policies import CHOICES
from nbdispatch.runtime.stats import COPIES, Key, Ledger, Row, merged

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

    @property
    def is_alarming(self) -> bool:
        """Whether it is shown even under `--quiet`."""
        return any(text.startswith((reasons.MISMATCH, reasons.DATA_LOST)) for text in self._notices())

    def _notices(self) -> list[str]:
        notes = {key.reason: row.calls for key, row in self.ledger.rows.items() if not key.op}
        verdicts = [note for note in notes if note.startswith(reasons.MISMATCH)][:1]
        if not verdicts and reasons.VERIFIED in notes:
            verdicts = ["Verified: every accelerated op agrees with NumPy."]
        return self.notices + verdicts

    def _backends(self) -> list[tuple[str, str]]:
        totals = Ledger()
        for row in merged(self.ledger.rows.values()):
            name = "copies" if row.op in COPIES else row.backend
            totals.add(Key(None, name, row.backend, ""), row.calls, row.seconds, row.bytes)

        def cost(row: Row) -> str:
            amount = (
                f"({counted(row.calls, 'op')})"
                if row.op == row.backend
                else f"({row.calls:,}, {volume(row.bytes)})"
            )
            return amount if row.backend == "simulated" else f"{duration(row.seconds)} {amount}"

        return [(row.op, cost(row)) for row in totals.rows.values()]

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
        texts = dict.fromkeys(key.reason for key in self.ledger.rows if not key.op)
        unreached = [text for text in texts if not text.startswith((reasons.MISMATCH, reasons.VERIFIED))]
        if any(key.reason.endswith(reasons.SAMPLED) for key in self.ledger.rows):
            unreached.insert(
                0, "Code that could not gain went cold and ran as written, so its counts are sampled."
            )
        return _clipped(notes, _MOST_NOTES) + _clipped(unreached, _MOST_NOTES)

    def __repr__(self) -> str:
        parts = [f"{name} {cost}" for name, cost in self._backends()] or ["no array work"]
        headline = " | ".join([f"dispatch {self.policy}: {duration(self.seconds)}", *parts])
        return "\n  ".join([headline, *self._notices(), *self._notes()])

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
        notices = "".join(f"<div>{escape(notice)}</div>" for notice in self._notices())
        return (
            '<div class="nbdispatch-summary" style="font-size:90%">'
            f'<details><summary style="cursor:pointer">{headline}</summary>{body}</details>{notices}</div>'
        )
