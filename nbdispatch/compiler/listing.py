"""A compiled loop as text: its statements, those of inlined calls, and the types that they assign."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class ListedLine(NamedTuple):
    depth: int
    statement: ast.stmt
    function: str
    notes: list[str]


MOST_LISTINGS = 20
latest: dict[str, list[ListedLine]] = {}
"""Of the loops that were compiled last, by their titles. It is replaced, and never changed."""


def keep(title: str, lines: list[ListedLine]) -> None:
    global latest
    others = [(each, listed) for each, listed in latest.items() if each != title]
    latest = dict([*others, (title, lines)][-MOST_LISTINGS:])


def rows_of(lines: Iterable[ListedLine]) -> Iterator[tuple[int, int, str, str]]:
    """Each statement's line, its depth, its first line of source, and what is known of it."""
    previous = ""
    for depth, statement, function, notes in lines:
        source = re.sub(r"@(?=[a-z])", "_", ast.unparse(statement).partition("\n")[0])
        remarks = [f"in {function}"] * (function not in ("", previous)) + list(dict.fromkeys(notes))
        yield statement.lineno, depth, source, ", ".join(remarks)
        previous = function
