"""The loops that were compiled last, for the panel."""

import ast
from typing import Any, Protocol

MOST_LISTINGS = 20


class HasText(Protocol):
    @property
    def text(self) -> str: ...


latest: dict[str, Any] = {}


def keep(loop: ast.stmt, code: HasText) -> None:
    global latest
    latest = dict([*latest.items(), (f"line {loop.lineno}", code)][-MOST_LISTINGS:])
