"""A program as lines of text, with repeats collapsed."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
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
    names |= {ref: name for name, (ref, _) in listing.keywords.items()}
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


def literal_text(value: Any, text: Callable[[Any], str]) -> str:
    """As in Python's source. `text` spells the items of a container."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(text, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return "..." if value is ... else repr(value)


def call_text(function: str, args: Iterable[Any], kwargs: dict[str, Any], text: Callable[[Any], str]) -> str:
    keywords = (f"{name}={text(value)}" for name, value in kwargs.items())
    return f"{function}({', '.join([*map(text, args), *keywords])})"


def _argument(names: dict[Ref, str], value: Any) -> str:
    if isinstance(value, Ref):
        return names[value]
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    text = partial(_argument, names)
    is_index = any(isinstance(item, slice) for item in (value if isinstance(value, tuple) else [value]))
    return f"[{index_text(value, text)}]" if is_index else literal_text(value, text)


def statement_text(statement: Statement, listing: Listing, names: dict[Ref, str]) -> str:
    args, text = statement.args, partial(_argument, names)
    if statement.spelling is Spelling.CHECK:
        return f"check {statement.op}({text(args[0])}) == {text(args[1])}"
    kwargs = {"out": args[0]} if statement.spelling is Spelling.IN_PLACE else statement.kwargs
    results = ", ".join(f"{type_text(listing.types[ref.number])} {names[ref]}" for ref in statement.results)
    return f"{results}{' = ' * bool(results)}{call_text(statement.op, args, kwargs, text)}"


def inputs_text(listing: Listing) -> str:
    arrays = [f"{type_text(listing.types[ref.number])} {name}" for name, ref in listing.inputs.items()]
    return ", ".join([*arrays, *(f"{name}={float(value)}" for name, (_, value) in listing.keywords.items())])


def mismatch(check: Statement) -> str:
    what = {
        "truth": "took a branch on a value",
        "shape": "used the shape of an array",
        "dtype": "used the dtype of an array",
        "value": "used a value",
    }[check.op]
    where = f" at line {check.place.line}" if check.place.line else ""
    return f"the recorded code {what}{where} that is different for these inputs; record it again with them"


def returns_text(listing: Listing, names: dict[Ref, str]) -> str:
    return f"return {_argument(names, listing.returns)}" if refs_in(listing.returns) else ""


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
    positions: dict[int, list[int]] = defaultdict(list)
    for position, mark in enumerate(marks):
        positions[mark].append(position)
    start = plain_from = 0
    while start < len(marks):
        alike = positions[marks[start]]
        later = bisect_right(alike, start)
        periods = (position - start for position in alike[later : later + _PERIODS_TRIED])
        found = ((_repeats(marks, start, period), period) for period in periods if period <= _LONGEST_PERIOD)
        loops = [(times, period) for times, period in found if times >= _FEWEST_REPEATS]
        if not loops:
            start += 1
            continue
        times, period = max(loops, key=math.prod)
        if plain_from < start:
            yield Stretch(statements[plain_from:start], 1)
        yield Stretch(statements[start : start + period], times)
        start = plain_from = start + times * period
    if plain_from < len(statements):
        yield Stretch(statements[plain_from:], 1)


def _repeats(marks: list[int], start: int, period: int) -> int:
    first, times = marks[start : start + period], 1
    while marks[start + times * period : start + (times + 1) * period] == first:
        times += 1
    return times
