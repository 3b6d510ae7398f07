"""What to change, and on which line."""

from collections.abc import Callable, Iterator

from nbdispatch.program.ir import Place
from nbdispatch.report.fallbacks import fell_back, ops_of, reason_of
from nbdispatch.report.sources import Sources
from nbdispatch.report.units import clipped, volume
from nbdispatch.runtime import reasons
from nbdispatch.runtime.stats import Row

_MANY_CALLS = 100
_COPIES_OF_A_LOOP = 10
"""For a function, whose loop may be its caller's."""
_TOO_SMALL = (reasons.SMALL, reasons.NOT_WORTH_PLANNING)
_WORTH_MENDING = 0.01
"""In seconds."""
_LARGE_SHARE = 0.25


def _calls(rows: list[Row]) -> int:
    return sum(row.calls for row in rows)


def _seconds(rows: list[Row]) -> float:
    return sum(row.seconds for row in rows)


def _busiest(
    sources: Sources, wanted: Callable[[Row], bool], cost: Callable[[list[Row]], float]
) -> list[tuple[Place, list[Row]]]:
    lines = ((place, list(filter(wanted, rows))) for place, rows in sources.work.items() if place.line)
    return sorted((line for line in lines if line[1]), key=lambda line: -cost(line[1]))


def _element_loops(sources: Sources, seconds: float) -> Iterator[str]:
    # Such a loop's time is Python's, so it is what the ops on whole arrays leave.
    on_arrays = [row for rows in sources.work.values() for row in rows if reason_of(row) != reasons.ELEMENTS]
    for place, rows in _busiest(sources, lambda row: reason_of(row) == reasons.ELEMENTS, _calls)[:1]:
        if _calls(rows) >= _MANY_CALLS and _seconds(on_arrays) <= (1 - _LARGE_SHARE) * seconds:
            yield (
                f"{sources.name(place)} loops over single elements, which no backend can speed up. "
                "Write it on whole arrays or slices, such as u[1:] - u[:-1]."
            )


def _copies_in_loops(sources: Sources, seconds: float) -> Iterator[str]:
    def is_forced(row: Row) -> bool:
        return row.op == "to_host" and not reason_of(row).endswith("is verified")

    for place, rows in _busiest(sources, is_forced, _calls)[:2]:
        if _calls(rows) >= (2 if sources.is_in_loop(place) else _COPIES_OF_A_LOOP):
            yield (
                f"{sources.name(place)} forces a copy to the host inside a loop: {_calls(rows):,} times, "
                f"{volume(sum(row.bytes for row in rows))} in all. "
                "Move it after the loop, or run it less often."
            )


def _small_arrays(sources: Sources, seconds: float) -> Iterator[str]:
    lines = _busiest(sources, lambda row: reason_of(row) in _TOO_SMALL, _calls)
    small = [row for _, rows in lines for row in rows]
    everything = [row for rows in sources.work.values() for row in rows]
    if _calls(small) >= _MANY_CALLS and _seconds(small) >= _LARGE_SHARE * _seconds(everything):
        place, rows = lines[0]
        each = volume(sum(row.bytes for row in rows) / _calls(rows))
        yield (
            f"{sources.name(place)} works on arrays too small to gain, about {each} per op. "
            "Stack the small arrays into a large one, and compute on that once."
        )


def _slow_fallbacks(sources: Sources, seconds: float) -> Iterator[str]:
    for place, rows in _busiest(sources, lambda row: row.backend == "numpy" and fell_back(row), _seconds)[:2]:
        if _seconds(rows) >= max(_WORTH_MENDING, _LARGE_SHARE * seconds):
            slowest = max(rows, key=lambda row: row.seconds)
            yield (
                f"{sources.name(place)} spends {min(1, _seconds(rows) / seconds):.0%} of the cell in "
                f"{', '.join(clipped(ops_of(rows), 3))} on NumPy: {reason_of(slowest)}."
            )


def _unreached(sources: Sources, seconds: float) -> Iterator[str]:
    for place, text in sources.notes:
        if not text.startswith((reasons.MISMATCH, reasons.VERIFIED)):
            is_named = text.startswith("Line ") or not place.line
            yield text if is_named else f"{sources.name(place)}: {text}"


_ADVISERS = (_element_loops, _copies_in_loops, _small_arrays, _slow_fallbacks, _unreached)


def advice(sources: Sources, seconds: float) -> list[str]:
    """`seconds` is the cell's time."""
    return list(dict.fromkeys(text for adviser in _ADVISERS for text in adviser(sources, seconds)))
