"""Calls of users' ops that have implementations. A program has their bodies, and `--compare` needs more."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from nbdispatch.program.listing import Statement


@dataclass(eq=False)
class CompositeCall:
    statement: Statement
    """The whole call as one instruction."""
    body: list[Statement]
    is_implemented: Callable[[], bool]
    """Whether the policy in force would run an implementation."""
    run: Callable[..., Any]
    """Takes the call's place and arguments, and gives its results as plain arrays, in a flat list."""


def with_implementations(
    statements: list[Statement], calls: list[CompositeCall]
) -> tuple[list[Statement], dict[Statement, Callable[..., Any]]]:
    """The instructions under the policy in force, and what runs those that are whole calls."""
    replaced: dict[Statement, Statement | None] = {}
    for call in calls:  # one that encloses another comes after it
        if call.body and call.is_implemented():
            replaced |= {**dict.fromkeys(call.body), call.body[-1]: call.statement}
    chosen = [kept for statement in statements if (kept := replaced.get(statement, statement))]
    return chosen, {call.statement: partial(call.run, call.statement.place) for call in calls}
