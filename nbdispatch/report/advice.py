"""What to change, and on which line."""

from collections.abc import Callable, Iterator

from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.program.ir import Place
from nbdispatch.report.rows import ops_of, total
from nbdispatch.report.sources import Sources
from nbdispatch.report.units import volume
from nbdispatch.runtime.stats.ledgers import Row

_MANY_CALLS = 100
_COPIES_OF_A_LOOP = 10
"""For a function, whose loop may be its caller's."""
_WORTH_MENDING = 0.01
"""In seconds."""
_LARGE_SHARE = 0.25


def _busiest(sources: Sources, test: Callable[[Row], object], field: str) -> list[tuple[Place, list[Row]]]:
    """The lines that have rows which pass the test, with those rows."""
    lines: dict[Place, list[Row]] = {}
    for place, row in sources.rows:
        if test(row) and place.line:
            lines.setdefault(place, []).append(row)
    return sorted(lines.items(), key=lambda line: -total(line[1], field))


def _is_compiled(row: Row) -> bool:
    return row.reason.row is reasons.HOT_LOOP


def _copies_in_loops(sources: Sources, seconds: float) -> Iterator[str]:
    for place, rows in _busiest(sources, lambda row: row.op == "to_host" and row.reason.advice, "calls")[:2]:
        if (calls := total(rows, "calls")) >= (2 if sources.is_in_loop(place) else _COPIES_OF_A_LOOP):
            amount = f"{calls:,} times, {volume(total(rows, 'bytes'))} in all"
            if sources.runs_once(place):
                yield f"{sources.name(place)} calls back your code, whose results come home: {amount}."
            else:
                advice = max(rows, key=lambda row: row.bytes).reason.advice
                yield f"{sources.name(place)} forces a copy to the host inside a loop: {amount}. {advice}"


def _uploads_in_loops(sources: Sources, seconds: float) -> Iterator[str]:
    """Unless something in the loop sends the data home, which has its own tip."""
    if any(_copies_in_loops(sources, seconds)):
        return
    for place, rows in _busiest(sources, lambda row: row.reason.row is reasons.UPLOAD, "bytes")[:1]:
        if (calls := total(rows, "calls")) >= _MANY_CALLS // 2:
            yield (
                f"{sources.name(place)} uploads data that the CPU has just made: {calls:,} times, "
                f"{volume(total(rows, 'bytes'))} in all. Make what does not change before the loop."
            )


def _small_arrays(sources: Sources, seconds: float) -> Iterator[str]:
    lines = _busiest(sources, lambda row: row.reason in (reasons.SMALL, reasons.NOT_WORTH_PLANNING), "calls")
    small, everything = [row for _, rows in lines for row in rows], (row for _, row in sources.rows)
    is_large = total(small, "seconds") >= _LARGE_SHARE * (
        seconds if sources.is_simulated else total(everything, "seconds")
    )
    if (
        total(small, "calls") >= _MANY_CALLS
        and is_large
        and not any(_is_compiled(row) for _, row in sources.rows)
    ):
        place, rows = lines[0]
        each = volume(total(rows, "bytes") / total(rows, "calls"))
        yield (
            f"{sources.name(place)} works on arrays too small to gain, about {each} per op. "
            "If its turns do not depend on each other, stack their arrays and compute on those once."
        )


def _fell_back_to_numpy(row: Row) -> bool:
    return row.reason.is_fallback and not catalogue.info(row.backend).accelerates


def _slow_fallbacks(sources: Sources, seconds: float) -> Iterator[str]:
    for place, rows in _busiest(sources, _fell_back_to_numpy, "seconds")[:2]:
        if (spent := total(rows, "seconds")) >= max(_WORTH_MENDING, _LARGE_SHARE * seconds):
            reason = max(rows, key=lambda row: row.seconds).reason
            yield (
                f"{sources.name(place)} spends {min(1, spent / seconds):.0%} of the {sources.subject} in "
                f"{ops_of(rows, 3)} on NumPy: {reason}. {reason.advice}"
            ).rstrip()


def _notes(sources: Sources, seconds: float) -> Iterator[str]:
    is_in_python = total((row for _, row in sources.rows), "seconds") <= (1 - _LARGE_SHARE) * seconds
    for place, note in sources.notes:
        if note.row in (reasons.NOT_COMPILED, reasons.KEEPS_LEAVING) and not is_in_python:
            continue
        if note.kind is reasons.LINE_NOTE:
            yield f"{sources.name(place)} {note}"
        elif note.kind is reasons.NOTE:
            yield f"{sources.name(place)}: " * bool(place.line) + f"{note} {note.advice}".rstrip()


_ADVISERS = (_copies_in_loops, _uploads_in_loops, _small_arrays, _slow_fallbacks, _notes)


def advice(sources: Sources, seconds: float) -> list[str]:
    """`seconds` is the cell's time."""
    return list(dict.fromkeys(text for adviser in _ADVISERS for text in adviser(sources, seconds)))
