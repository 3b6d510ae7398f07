"""Which statements a line of a cell or a file is inside."""

import ast
import re
import textwrap
import warnings
from functools import lru_cache

Opener = ast.stmt | ast.ExceptHandler

_MOST_PARSES = 50


def _parse(source: str) -> list[ast.stmt]:
    """A line that is not Python, such as a magic, counts as `pass`. Empty if that does not help."""
    lines = textwrap.dedent(source).split("\n")
    for _ in range(_MOST_PARSES):
        try:
            with warnings.catch_warnings(action="ignore"):  # the user has seen any SyntaxWarning
                return ast.parse("\n".join(lines)).body
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if lines[index].strip() in ("", "pass"):
                break
            lines[index] = re.sub(r"\S.*", "pass", lines[index])
        except (ValueError, RecursionError, MemoryError):
            break
    return []


@lru_cache(maxsize=16)
def _spans(source: str) -> list[tuple[range, Opener]]:
    """Outermost first. A statement ends with its first block, since a loop's `else` is outside the loop."""
    spans = []
    nodes: list[ast.AST] = list(_parse(source))
    for node in nodes:
        nodes += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
        if isinstance(node, Opener):
            spans.append((range(node.lineno, getattr(node, "body", [node])[-1].end_lineno + 1), node))
    return spans


def statements_around(source: str, line: int) -> list[Opener]:
    """Innermost first."""
    return [node for lines, node in reversed(_spans(source)) if line in lines]
