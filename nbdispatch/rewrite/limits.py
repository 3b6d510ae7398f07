"""How much source is rewritten. Past these limits a statement or a function runs as written."""

import ast

MOST_LEVELS = 120
MOST_NODES = 20_000
MOST_BLOCKS = 16
"""Python allows 20 nested blocks. A rewritten loop takes two, and barriers take some more."""

_BLOCKS = {ast.For: 2, ast.While: 2, ast.AsyncFor: 2, ast.Try: 3, ast.TryStar: 3}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class CannotRewrite(Exception):
    """The message says why, as the end of a sentence that begins "It ran as written: "."""


def check_size(statements: list[ast.stmt]) -> None:
    """Walks without recursion, since the source may be too deep for that."""
    stack: list[tuple[ast.AST, int, int]] = [(statement, 0, 0) for statement in statements]
    for _ in range(MOST_NODES):
        if not stack:
            return
        node, level, blocks = stack.pop()
        blocks += (
            len(node.items) + 1 if isinstance(node, ast.With | ast.AsyncWith) else _BLOCKS.get(type(node), 0)
        )
        if level > MOST_LEVELS or blocks > MOST_BLOCKS:
            raise CannotRewrite("it is nested too deeply to rewrite")
        if not isinstance(node, _SCOPES):
            stack += [(child, level + 1, blocks) for child in ast.iter_child_nodes(node)]
    raise CannotRewrite("it is too long to rewrite")
