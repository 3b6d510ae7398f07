"""The latest runs of dispatched cells: for comparing a run with the last, and for reports."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbdispatch.program.ir import Place
from nbdispatch.report.sources import History, Sources
from nbdispatch.report.timings import LineTime, line_times
from nbdispatch.runtime.stats.ledgers import Ledger
from nbdispatch.runtime.stats.profile import Profile

MOST_RUNS = 200
_ALIKE = 0.6


@dataclass(eq=False)
class Run:
    policy: str
    seconds: float
    ledger: Ledger
    source: Sequence[str] = ()
    """The lines of the code whose places have no file."""
    history: History = ()
    """Of any source that is not in it, only lines that took time are shown, without their strings."""
    profile: Profile | None = None
    subject: str = "cell"
    identity: str | None = None
    """The front end's name for the cell, which outlasts edits."""
    number: int | None = None
    has_failed: bool = False
    notices: list[str] = field(default_factory=list)
    """Shown without opening the summary."""

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.ledger, self.source, self.history, self.profile, self.subject)

    @cached_property
    def lines(self) -> dict[Place, LineTime]:
        return line_times(self.sources, self.seconds)

    @cached_property
    def _words(self) -> set[str]:
        code = (line for line in self.source if not line.lstrip().startswith("%%"))
        return set(re.findall(r"\w+", "\n".join(code)))

    def is_same_cell(self, other: "Run") -> bool:
        """A terminal does not name its cells, so there one that has mostly the same words counts."""
        if self.identity or other.identity:
            return self.identity == other.identity
        return len(self._words & other._words) > _ALIKE * len(self._words | other._words)

    def records(self) -> list[dict[str, Any]]:
        sources = self.sources
        return [
            {
                "cell": sources.numbers.get(place.file, sources.title(place.file))
                if place.file
                else self.number,
                "line": place.line or None,
                "source": sources.text(place).strip(),
                "seconds": line.seconds,
                "kind": line.kind or "other",
                "peak_bytes": line.peak,
            }
            for place, line in self.lines.items()
        ]


kept: deque[Run] = deque(maxlen=MOST_RUNS)


def last_run_of(run: Run) -> Run | None:
    """Neither may have ended in an error."""
    whole = (other for other in reversed(kept) if other is not run and not other.has_failed)
    return None if run.has_failed else next(filter(run.is_same_cell, whole), None)


def line_records(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Slowest first. A line of a function that several runs called has one record."""
    lines: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for record in (record for run in runs for record in run.records()):
        lines.setdefault((record["cell"], record["line"], record["source"]), []).append(record)
    joined = [
        max(records, key=lambda record: record["seconds"])
        | {
            "seconds": sum(record["seconds"] for record in records),
            "peak_bytes": max(record["peak_bytes"] for record in records),
        }
        for records in lines.values()
    ]
    return sorted(joined, key=lambda record: -record["seconds"])
