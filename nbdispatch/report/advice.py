"""What to change, and on which line."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.program.ir import Place
from nbdispatch.report.fallbacks import fell_back, ops_of
from nbdispatch.report.sources import Sources
from nbdispatch.report.units import clipped, volume
from nbdispatch.runtime.stats.ledgers import Row

_MANY_CALLS = 100
_COPIES_OF_A_LOOP = 10
"""For a function, whose loop may be its caller's."""
_WORTH_MENDING = 0.01
"""In seconds."""
_LARGE_SHARE = 0.25


def _calls(rows: list[Row]) -> int:
    return sum([row.calls for row in rows])


def _seconds(rows: list[Row]) -> float:
    return sum([row.seconds for row in rows])


def _busiest(
    work: list[tuple[Place, Row]], cost: Callable[[list[Row]], float]
) -> list[tuple[Place, list[Row]]]:
    lines = defaultdict(list)
    for place, row in work:
        if place.line:
            lines[place].append(row)
    return sorted(lines.items(), key=lambda line: -cost(line[1]))


def _element_loops(sources: Sources, seconds: float) -> Iterator[str]:
    # Such a loop's time is Python's, so it is what the ops on whole arrays leave.
    on_arrays = [row for _, row in sources.rows if row.reason is not reasons.ELEMENTS]
    on_elements = [(place, row) for place, row in sources.rows if row.reason is reasons.ELEMENTS]
    for place, rows in _busiest(on_elements, _calls)[:1]:
        if _calls(rows) >= _MANY_CALLS and _seconds(on_arrays) <= (1 - _LARGE_SHARE) * seconds:
            yield (
                f"{sources.name(place)} loops over single elements, which no backend can speed up. "
                f"{reasons.ELEMENTS.advice}"
            )


def _copies_in_loops(sources: Sources, seconds: float) -> Iterator[str]:
    forced = [(place, row) for place, row in sources.rows if row.op == "to_host" and row.reason.advice]
    for place, rows in _busiest(forced, _calls)[:2]:
        if _calls(rows) >= (2 if sources.is_in_loop(place) else _COPIES_OF_A_LOOP):
            yield (
                f"{sources.name(place)} forces a copy to the host inside a loop: {_calls(rows):,} times, "
                f"{volume(sum(row.bytes for row in rows))} in all. "
                f"{rows[0].reason.advice}"
            )


def _small_arrays(sources: Sources, seconds: float) -> Iterator[str]:
    work = [
        (place, row)
        for place, row in sources.rows
        if place.line and row.reason in (reasons.SMALL, reasons.NOT_WORTH_PLANNING)
    ]
    small, everything = [row for _, row in work], [row for _, row in sources.rows]
    if _calls(small) >= _MANY_CALLS and _seconds(small) >= _LARGE_SHARE * _seconds(everything):
        place, rows = _busiest(work, _calls)[0]
        each = volume(sum(row.bytes for row in rows) / _calls(rows))
        yield (
            f"{sources.name(place)} works on arrays too small to gain, about {each} per op. "
            f"{reasons.SMALL.advice}"
        )


def _slow_fallbacks(sources: Sources, seconds: float) -> Iterator[str]:
    work = [
        (place, row)
        for place, row in sources.rows
        if fell_back(row) and not catalogue.info(row.backend).accelerates
    ]
    for place, rows in _busiest(work, _seconds)[:2]:
        if _seconds(rows) >= max(_WORTH_MENDING, _LARGE_SHARE * seconds):
            slowest = max(rows, key=lambda row: row.seconds)
            yield (
                f"{sources.name(place)} spends {min(1, _seconds(rows) / seconds):.0%} of the cell in "
                f"{', '.join(clipped(ops_of(rows), 3))} on NumPy: {slowest.reason}. {slowest.reason.advice}"
            ).rstrip()


def _notes(sources: Sources, seconds: float) -> Iterator[str]:
    for place, note in sources.notes:
        if note.kind is reasons.LINE_NOTE:
            yield f"{sources.name(place)} {note}"
        elif note.kind is reasons.NOTE:
            yield f"{sources.name(place)}: " * bool(place.line) + f"{note} {note.advice}".rstrip()


_ADVISERS = (_element_loops, _copies_in_loops, _small_arrays, _slow_fallbacks, _notes)


def advice(sources: Sources, seconds: float) -> list[str]:
    """`seconds` is the cell's time."""
    return list(dict.fromkeys(text for adviser in _ADVISERS for text in adviser(sources, seconds)))
