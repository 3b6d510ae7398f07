"""A program as lines of text, with repeats collapsed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.program.ir import Value
from nbdispatch.program.listing import Listing, Ref, Spelling, Statement, refs_in

_PERIODS_TRIED = 8
_LONGEST_PERIOD = 500
_FEWEST_REPEATS = 3


class Stretch(NamedTuple):
    """Statements that are shown once, and how many times in a row the like of them ran."""

    statements: list[Statement]
    times: int


def type_text(value: Value) -> str:
    return f"{value.dtype.name}[{','.join(map(str, value.shape))}]" if value.shape else value.dtype.name


def names_of(listing: Listing) -> dict[Ref, str]:
    results = (ref for statement in listing.statements for ref in statement.results)
    names = {ref: f"t{number}" for number, ref in enumerate(results, 1)}
    return names | {ref: name for name, ref in listing.inputs.items()}


def index_text(index: Any, text: Callable[[Any], str]) -> str:
    def item(part: Any) -> str:
        if not isinstance(part, slice):
            return text(part)
        bounds = ("" if bound is None else text(bound) for bound in (part.start, part.stop, part.step))
        return ":".join(bounds).removesuffix(":" if part.step is None else "")

    if not isinstance(index, tuple) or not index:
        return item(index)
    return ", ".join(map(item, index)) + "," * (len(index) == 1)


def _argument(value: Any, names: dict[Ref, str]) -> str:
    def text(item: Any) -> str:
        return _argument(item, names)

    if isinstance(value, Ref):
        return names[value]
    if isinstance(value, slice) or (
        isinstance(value, tuple) and any(isinstance(item, slice) for item in value)
    ):
        return f"[{index_text(value, text)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(text, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    return "..." if value is ... else repr(value)


def statement_text(statement: Statement, listing: Listing, names: dict[Ref, str]) -> str:
    arguments = [_argument(arg, names) for arg in statement.args]
    if statement.spelling is Spelling.CHECK:
        return f"check {statement.op}({arguments[0]}) == {arguments[1]}"
    arguments += [f"{name}={_argument(value, names)}" for name, value in statement.kwargs.items()]
    arguments += [f"out={arguments[0]}"] * (statement.spelling is Spelling.IN_PLACE)
    results = ", ".join(f"{type_text(listing.types[ref.number])} {names[ref]}" for ref in statement.results)
    return f"{results}{' = ' * bool(results)}{statement.op}({', '.join(arguments)})"


def inputs_text(listing: Listing) -> str:
    return ", ".join(f"{type_text(listing.types[ref.number])} {name}" for name, ref in listing.inputs.items())


def returns_text(listing: Listing, names: dict[Ref, str]) -> str:
    returned = any(refs_in(listing.returns))
    return f"return {_argument(listing.returns, names)}" if returned else ""


def stretches(listing: Listing) -> Iterator[Stretch]:
    """Statements count as alike if they have one op, line and dtype. The work is linear in their number."""
    kinds: dict[Any, int] = {}
    statements = listing.statements
    marks = [
        kinds.setdefault(
            (statement.op, statement.place, *(listing.types[ref.number].dtype for ref in statement.results)),
            len(kinds),
        )
        for statement in statements
    ]
    later: dict[int, list[int]] = defaultdict(list)
    for position in reversed(range(len(marks))):
        later[marks[position]].append(position)
    start = plain_from = 0
    while start < len(marks):
        positions = later[marks[start]]
        while positions and positions[-1] <= start:
            positions.pop()
        periods = (position - start for position in positions[: -_PERIODS_TRIED - 1 : -1])
        found = [(_repeats(marks, start, period), period) for period in periods if period <= _LONGEST_PERIOD]
        loops = [(times * period, -period, times) for times, period in found if times >= _FEWEST_REPEATS]
        if not loops:
            start += 1
            continue
        length, period, times = max(loops)
        if plain_from < start:
            yield Stretch(statements[plain_from:start], 1)
        yield Stretch(statements[start : start - period], times)
        start = plain_from = start + length
    if plain_from < len(statements):
        yield Stretch(statements[plain_from:], 1)


def _repeats(marks: list[int], start: int, period: int) -> int:
    first, times = marks[start : start + period], 1
    while marks[start + times * period : start + (times + 1) * period] == first:
        times += 1
    return times
