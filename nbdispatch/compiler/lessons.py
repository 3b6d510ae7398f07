"""What one pass over a loop, or a run of its code, has found out for the next."""

from collections import defaultdict
from typing import Any

from nbdispatch.compiler.types import Type, type_held
from nbdispatch.compiler.values import Choices
from nbdispatch.runtime.unbound import UNBOUND

MOST_TYPES = 5
"""That one place is compiled for."""


class Lessons:
    """A site is a node of the source with the calls that lead to it. No data is kept past a compilation."""

    def __init__(self) -> None:
        self.types: dict[Any, dict[Type, Any]] = defaultdict(dict)
        """What has come from Python's objects at a site, with an example of each."""
        self.heads: dict[Any, Choices] = defaultdict(Choices)
        """What a variable has held at the head of a loop."""
        self.facts: set[tuple[Any, ...]] = set()
        """Such as that an attribute is assigned, or that the plain way to do an op has failed."""
        self.stored: dict[Any, dict[Type, Any]] = defaultdict(dict)
        """What the loop stores in a container, by its id, or in an attribute, by its name."""
        self.stand_ins: dict[int, Any] = {}
        """The examples made for new objects, by their ids. Unlike the user's, they may be filled in."""
        self.trees: dict[Any, Any] = {}
        """Source that was made up for a node, so that its sites stay the same."""

    def is_new(self, lesson: tuple[Any, ...], culprit: Any) -> bool:
        if lesson[0] != "type":
            return lesson not in self.facts
        known = self.types[lesson[1]]
        return culprit is not UNBOUND and type_held(culprit) not in known and len(known) < MOST_TYPES

    def learn(self, lesson: tuple[Any, ...], culprit: Any) -> None:
        if lesson[0] == "type":
            self.types[lesson[1]][type_held(culprit)] = culprit
        else:
            self.facts.add(lesson)

    def forget_examples(self) -> None:
        self.stored.clear()
        self.stand_ins.clear()
        for types in self.types.values():
            types.update(dict.fromkeys(types, UNBOUND))
        for site, choices in self.heads.items():
            self.heads[site] = Choices()
            self.heads[site].merge(choices, with_examples=False)
