"""What `--compare` shows: the cell's array work, timed under each policy."""

from dataclasses import dataclass
from html import escape

from nbdispatch.api.comparison import Comparison, Verdict
from nbdispatch.backends import catalogue
from nbdispatch.report.bars import meter
from nbdispatch.report.style import styled
from nbdispatch.report.tables import Html, bare_table, text_table
from nbdispatch.report.units import clipped, counted, duration, shortened

_TITLE = "The cell's array work, replayed on copies"
_HEADS = ("policy", "ran on", "time", "speed-up", "results")
_NUMERIC = (2, 3)
_MOST_NOTES = 8
_UNRANKED = (Verdict.ALL_NUMPY, Verdict.DIFFERENT)


@dataclass
class ComparisonReport:
    comparison: Comparison

    def _fastest(self) -> str:
        """A policy under which NumPy ran every op has only chance to thank, and a wrong answer is no gain."""
        timings = self.comparison.timings
        ranked = [name for name, timing in timings.items() if timing.verdict not in _UNRANKED]
        return min(ranked, key=lambda name: timings[name].seconds, default="")

    def _rows(self) -> list[tuple[str, ...]]:
        timings = self.comparison.timings
        return [
            (
                policy,
                ", ".join(f"{name} ({counted(count, 'op')})" for name, count in timing.ops.items()),
                duration(timing.seconds),
                f"{timings['numpy'].seconds / timing.seconds:.2f}x"
                * (timing.verdict is not Verdict.ALL_NUMPY),
                timing.verdict.value,
            )
            for policy, timing in timings.items()
        ]

    def _notes(self) -> list[str]:
        timings, failures = self.comparison.timings, self.comparison.failures
        notes = ["There is no array work to replay."] * (not timings and not failures)
        notes += [f"{policy}: {timing.detail}" for policy, timing in timings.items() if timing.detail]
        notes += [f"{policy} was not timed. {why}" for policy, why in failures.items()]
        notes += [f"Left out: {work}" for work in clipped(self.comparison.left_out, _MOST_NOTES)]
        return [shortened(note, 400) for note in notes]

    def __repr__(self) -> str:
        table = [text_table(_HEADS, rows, _NUMERIC)] if (rows := self._rows()) else []
        return "\n".join([f"{_TITLE}:", *table, *self._notes()])

    def _repr_html_(self) -> str:
        timings = self.comparison.timings

        def drawn(policy: str, ran: str, time: str, *rest: str) -> tuple[str, ...]:
            lane = next(
                (backend for backend in timings[policy].ops if catalogue.info(backend).accelerates), "numpy"
            )
            bar = meter({lane: timings[policy].seconds}, max(each.seconds for each in timings.values()))
            name = Html(f"<b>{escape(policy)}</b>") if policy == self._fastest() else policy
            return name, ran, Html(f"{time} {bar}"), *rest

        table = bare_table(_HEADS, [drawn(*row) for row in rows], _NUMERIC) if (rows := self._rows()) else ""
        notes = "".join(f'<div class="dim">{escape(note)}</div>' for note in self._notes())
        return styled(f"<b>{_TITLE}</b>{table}{notes}", "nbdispatch-comparison")
