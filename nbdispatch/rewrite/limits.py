"""How much source is rewritten. Past these limits a statement or a function runs as written."""

import ast
from typing import Any

MOST_LEVELS = 120
MOST_NODES = 20_000
MOST_BLOCKS = 16
"""Python allows 20 nested blocks. A rewritten loop takes two, the innermost three, and barriers some."""
TOO_DEEP = "it is nested too deeply to rewrite"

_BLOCKS = {
    ast.For: 2,
    ast.While: 2,
    ast.AsyncFor: 2,
    ast.Try: 3,
    ast.TryStar: 3,
    ast.With: 1,
    ast.AsyncWith: 1,
}
_ENDS = {ast.Name, ast.Constant, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef}


class CannotRewrite(Exception):
    """The message says why, as the end of a sentence that begins "It ran as written: "."""


def check_size(statements: list[ast.stmt]) -> None:
    """Walks without recursion, since the source may be too deep for that."""
    stack: list[tuple[Any, int, int]] = [(statement, 0, 0) for statement in statements]
    nodes = 0
    while stack:
        node, level, blocks = stack.pop()
        kind = type(node)
        if kind in _BLOCKS:
            blocks += _BLOCKS[kind] + len(getattr(node, "items", ()))
        if level > MOST_LEVELS or blocks > MOST_BLOCKS:
            raise CannotRewrite(TOO_DEEP)
        if (nodes := nodes + 1) > MOST_NODES:
            raise CannotRewrite("it is too long to rewrite")
        for field in () if kind in _ENDS else map(vars(node).get, kind._fields):
            if type(field) is list:
                stack += [(child, level + 1, blocks) for child in field if isinstance(child, ast.AST)]
            elif isinstance(field, ast.AST):
                stack.append((field, level + 1, blocks))
