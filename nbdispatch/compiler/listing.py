"""A compiled loop as text: its statements, the calls that were put in place, and the types that it assigns."""

import ast
from collections.abc import Iterable
from typing import NamedTuple


class Line(NamedTuple):
    depth: int
    statement: ast.stmt
    function: str
    notes: list[str]


def text_of(lines: Iterable[Line]) -> str:
    rows, previous = [], ""
    for depth, statement, function, notes in lines:
        source = (
            ast.unparse(statement).partition("\n")[0].replace("@", "_")
            if function[:1] == "<"
            else ast.unparse(statement).partition("\n")[0]
        )
        remarks = [f"in {function}"] * (function not in ("", previous)) + list(dict.fromkeys(notes))
        rows.append(
            f"{statement.lineno:4} {'    ' * depth}{source}" + f"  # {', '.join(remarks)}" * bool(remarks)
        )
        previous = function
    return "\n".join(rows)
