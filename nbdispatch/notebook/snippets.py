"""Which line of the cell the code that a magic runs belongs to.

`%time` and its kin compile their code apart, so its line numbers start again from 1.
"""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

RUNS_PYTHON = re.compile(r"\s*%%(time|timeit|capture)(\s|$)")


def lines_of(cell: str) -> list[str]:
    """Numbered as IPython numbers them, which is without the leading blank ones."""
    return re.split(r"\r\n?|\n", re.sub(r"\A\s*\n", "", cell).rstrip())


def _head(cell: Sequence[str]) -> tuple[list[int], int]:
    """The lines of the cell magics that run Python, and how many lines come before their code."""
    magics, length = [], 0
    for number, text in enumerate(cell, 1):
        if RUNS_PYTHON.match(text):
            magics.append(number)
        if text.lstrip().startswith("%%") or (not text.strip() and length == number - 1):
            length = number
        elif text.strip()[:1] not in ("", "#"):
            break
    return magics, length if magics else 0


def _is_top_level(frame: FrameType, namespace: dict[str, Any]) -> bool:
    """`%timeit` puts its code into a function."""
    is_function = frame.f_code.co_flags & inspect.CO_NEWLOCALS
    return frame.f_globals is namespace and (not is_function or frame.f_code.co_name == "inner")


def line_finder(cell: Sequence[str], namespace: dict[str, Any]) -> Callable[[int], int]:
    """For the code that the magic now on the stack is about to run.

    The names of IPython's frames and locals are private. Without one, work is only shown on another line.
    """
    magics, skipped = _head(cell)
    callers: dict[str, FrameType] = {}
    frame: FrameType | None = sys._getframe()
    while frame and not _is_top_level(frame, namespace):
        callers.setdefault(frame.f_code.co_name, frame)
        frame = frame.f_back
    if not (magics and "run_cell_magic" in callers):
        line = frame.f_lineno + skipped if frame else 0
        return lambda _: line
    setup, node = (
        callers[function].f_locals.get(name) if function in callers else None
        for function, name in (("timeit", "ast_setup"), ("transform_ast", "node"))
    )
    if setup and setup is node:  # it stands on the magic's own line
        return lambda _: magics[-1]
    return lambda own: own + skipped
