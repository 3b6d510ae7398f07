"""Where compiled code can leave, and all that the interpreter needs to finish the turn from there."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple


class Saved(ast.expr):
    """Stands in a statement for the value in a slot, or else for an object of ours."""

    _fields = ()
    word: int = 0
    constant: Any = None


def saved(word: int, where: ast.AST, constant: Any = None) -> Saved:
    node = ast.copy_location(Saved(), where)
    node.word, node.constant = word, constant
    return node


def made_up(statement: ast.stmt, where: ast.AST) -> ast.stmt:
    """One that stands for a part of another, and has `Saved` nodes."""
    vars(statement)["is_made_up"] = True
    return ast.copy_location(statement, where)


class InBlock(NamedTuple):
    statements: Sequence[ast.stmt]
    following: int


class InLoop(NamedTuple):
    loop: ast.For | ast.While
    items: int = 0
    """The word of a `for` loop's iterable, and that of how many items it has given."""
    position: int = 0


class InTry(NamedTuple):
    statement: ast.Try


Enclosing = InBlock | InLoop | InTry


@dataclass(eq=False)
class Activation:
    """The loop's own frame, or one inlined call."""

    name: str
    class_name: str
    cells: Sequence[str]
    code: CodeType | None = None
    locals: dict[str, int] = field(default_factory=dict)
    """The words of a callee's variables."""
    function: int = 0
    """The word of the function. A comprehension has none, and shares the scopes of the code around it."""
    gives: int = 0
    """The word of what the call gives in place of the function's result, as a class does."""


class Level(NamedTuple):
    """How far one activation has come."""

    activation: Activation
    path: tuple[Enclosing, ...]
    """From the outside in."""
    pending: Sequence[ast.stmt]
    """What remains of the present statement."""
    done: Mapping[ast.AST, ast.expr]
    """The expressions in it that must not be evaluated again, with what stands in for each."""
    call: ast.AST | None = None
    """The expression whose value the next level gives."""


Snapshot = tuple[Level, ...]
"""From the loop's own frame inwards. It is empty at the top of one of that loop's turns."""


@dataclass(eq=False)
class Exit:
    snapshot: Snapshot
    function: str
    """The name of the inlined function that `line` is in, if any."""
    line: int
    obstacle: str
    """What stood in the way, as the object of "has"."""
    lesson: tuple[Any, ...] | None = None
    """What another compilation could do about it."""
    hits: int = 0


def words_of(snapshot: Snapshot) -> tuple[int, ...]:
    words = []
    for activation, path, pending, done, _ in snapshot:
        words += [activation.function, activation.gives, *activation.locals.values()]
        words += [word for step in path if isinstance(step, InLoop) for word in step[1:]]
        words += [node.word for node in done.values() if isinstance(node, Saved)]
        for statement in (statement for statement in pending if hasattr(statement, "is_made_up")):
            words += [node.word for node in ast.walk(statement) if isinstance(node, Saved)]
    return tuple(dict.fromkeys(filter(None, words)))
