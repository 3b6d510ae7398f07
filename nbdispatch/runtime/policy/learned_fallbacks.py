"""Learned rules: work at which a backend failed and NumPy did not, and which it is not given again."""

import logging
import os
from collections.abc import Iterator
from typing import NamedTuple

from nbdispatch.program import files

FORMAT = "nbdispatch rules"
VERSION = 1
MOST_RULES = 10_000
LARGEST_FILE = 4_000_000


class LearnedRule(NamedTuple):
    backend: str
    op: str
    """For a kernel, its ops joined by `+`."""
    dtypes: tuple[str, ...]
    """Of the array operands."""
    reason: str


class Rules:
    """The learned fallbacks. Iterate to list them."""

    def __init__(self) -> None:
        self._rules: dict[tuple[str, str, tuple[str, ...]], LearnedRule] = {}

    def __iter__(self) -> Iterator[LearnedRule]:
        return iter(list(self._rules.values()))

    def __len__(self) -> int:
        return len(self._rules)

    def __repr__(self) -> str:
        lines = (
            f"{rule.op}({', '.join(rule.dtypes)}) is kept off {rule.backend}: {rule.reason}" for rule in self
        )
        return "\n".join(lines) or "No rules have been learned."

    def query(self, op: str | None = None, backend: str | None = None) -> list[LearnedRule]:
        """The rules that concern an op, alone or in a kernel, or a backend."""
        return [r for r in self if op in (None, r.op, *r.op.split("+")) and backend in (None, r.backend)]

    def remove(self, rule: LearnedRule) -> None:
        """Give the backend another try at this work."""
        self._rules.pop(rule[:3], None)

    def clear(self) -> None:
        """Forget every rule."""
        self._rules.clear()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rules as JSON. A failure leaves any earlier file as it was."""
        files.write(path, FORMAT, VERSION, {"rules": [rule._asdict() for rule in self]})

    def load(self, path: str | os.PathLike[str]) -> None:
        """Add the rules of a file. Raises ValueError for a bad one, and then adds none."""
        listed = files.read(path, FORMAT, VERSION, LARGEST_FILE).get("rules")
        if not isinstance(listed, list):
            raise ValueError(f"{os.fspath(path)} is damaged: it has no list of rules")
        loaded = [
            _checked(item, f"{os.fspath(path)} is damaged: rule {number}")
            for number, item in enumerate(listed, 1)
        ]
        combined = self._rules | {rule[:3]: rule for rule in loaded}
        if len(combined) > MOST_RULES:
            raise ValueError(f"{os.fspath(path)} would make more than {MOST_RULES:,} rules")
        self._rules = combined

    def _find(self, key: tuple[str, str, tuple[str, ...]]) -> LearnedRule | None:
        return self._rules.get(key)

    def _learn(self, rule: LearnedRule) -> None:
        logging.getLogger("nbdispatch").info("%s is kept off %s: %s", rule.op, rule.backend, rule.reason)
        if len(self._rules) < MOST_RULES:
            self._rules[rule[:3]] = rule


def _checked(item: object, which: str) -> LearnedRule:
    if not isinstance(item, dict):
        raise ValueError(f"{which} is not an object")
    for name in ("backend", "op", "reason"):
        if not isinstance(item.get(name), str):
            raise ValueError(f"{which} has no text for {name!r}")
    dtypes = item.get("dtypes")
    if not isinstance(dtypes, list) or not all(isinstance(dtype, str) for dtype in dtypes):
        raise ValueError(f"{which} has no list of names for 'dtypes'")
    return LearnedRule(item["backend"], item["op"], tuple(dtypes), item["reason"])


rules = Rules()
