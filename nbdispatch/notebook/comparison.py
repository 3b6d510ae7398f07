"""What `--compare` shows: the cell's array work, timed under each policy."""

from collections.abc import Iterator
from html import escape

from nbdispatch.api.comparison import Comparison, Timing, Verdict
from nbdispatch.backends import catalogue
from nbdispatch.report.style import hint, styled
from nbdispatch.report.tables import Cell, Table, timed
from nbdispatch.report.units import clipped, counted, shortened

_TITLE = "The cell's array work, replayed on copies"
_HEADS = ("policy", "ran on", "time", "speed-up", "results")
_MOST_NOTES = 8
_UNRANKED = (Verdict.ALL_NUMPY, Verdict.DIFFERENT)


def _rows(timings: dict[str, Timing]) -> Iterator[tuple[str | Cell, ...]]:
    # A policy under which NumPy ran every op has only chance to thank, and a wrong answer is no gain.
    ranked = [policy for policy, timing in timings.items() if timing.verdict not in _UNRANKED]
    fastest = min(ranked, key=lambda policy: timings[policy].seconds, default="")
    for policy, timing in timings.items():
        lane = next((backend for backend in timing.ops if catalogue.info(backend).accelerates), "numpy")
        yield (
            Cell(policy, f"<b>{escape(policy)}</b>") if policy == fastest else policy,
            ", ".join(f"{name} ({counted(count, 'op')})" for name, count in timing.ops.items()),
            timed({lane: timing.seconds}, max(each.seconds for each in timings.values()), is_wide=True),
            f"{timings['numpy'].seconds / timing.seconds:.2f}x" * (timing.verdict is not Verdict.ALL_NUMPY),
            timing.verdict.value,
        )


class ComparisonReport:
    def __init__(self, comparison: Comparison) -> None:
        timings, failures = comparison.timings, comparison.failures
        notes = ["There is no array work to replay."] * (not timings and not failures)
        notes += [f"{policy}: {timing.detail}" for policy, timing in timings.items() if timing.detail]
        notes += [f"{policy} was not timed. {why}" for policy, why in failures.items()]
        notes += [f"Left out: {work}" for work in clipped(comparison.left_out, _MOST_NOTES)]
        self._notes = [shortened(note, 400) for note in notes]
        self._table = Table(_HEADS, list(_rows(timings)))

    def __repr__(self) -> str:
        return "\n".join(filter(None, [f"{_TITLE}:", repr(self._table), *self._notes]))

    def _repr_html_(self) -> str:
        notes = "".join(map(hint, self._notes))
        return styled(f"<b>{_TITLE}</b>{self._table.html()}{notes}", "nbdispatch-comparison")
