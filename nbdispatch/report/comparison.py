"""What `--compare` shows: the cell's array work, timed under each policy."""

from dataclasses import dataclass
from html import escape

from nbdispatch.api.programs import Comparison
from nbdispatch.report.bars import meter
from nbdispatch.report.style import styled
from nbdispatch.report.tables import Html, bare_table, text_table
from nbdispatch.report.units import clipped, duration, shortened

_TITLE = "The cell's array work, replayed on copies"
_HEADS = ("policy", "time", "speed-up", "results")
_NUMERIC = (1, 2)
_MOST_NOTES = 8


@dataclass
class ComparisonReport:
    comparison: Comparison

    def _rows(self) -> list[tuple[str, ...]]:
        seconds = self.comparison.seconds

        def verdict(policy: str) -> str:
            if policy == "numpy":
                return "the reference"
            return "agree with NumPy's" if self.comparison.agrees[policy] else "DIFFER from NumPy's"

        return [
            (policy, duration(time), f"{seconds['numpy'] / time:.2f}x", verdict(policy))
            for policy, time in (seconds.items() if "numpy" in seconds else ())
        ]

    def _notes(self) -> list[str]:
        failures, left_out = self.comparison.failures, self.comparison.left_out
        notes = ["There is no array work to replay."] * (not self.comparison.seconds and not failures)
        notes += [f"{policy} was not timed. {why}" for policy, why in failures.items()]
        notes += [f"Left out: {work}" for work in clipped(left_out, _MOST_NOTES)]
        return [shortened(note, 400) for note in notes]

    def __repr__(self) -> str:
        table = [text_table(_HEADS, rows, _NUMERIC)] if (rows := self._rows()) else []
        return "\n".join([f"{_TITLE}:", *table, *self._notes()])

    def _repr_html_(self) -> str:
        seconds = self.comparison.seconds

        def drawn(policy: str, time: str, *rest: str) -> tuple[str, ...]:
            bar = meter({policy.replace("gpu", "cupy"): seconds[policy]}, max(seconds.values()))
            name = Html(f"<b>{escape(policy)}</b>") if seconds[policy] == min(seconds.values()) else policy
            return name, Html(f"{time} {bar}"), *rest

        table = bare_table(_HEADS, [drawn(*row) for row in rows], _NUMERIC) if (rows := self._rows()) else ""
        notes = "".join(f'<div class="dim">{escape(note)}</div>' for note in self._notes())
        return styled(f"<b>{_TITLE}</b>{table}{notes}", "nbdispatch-comparison")
