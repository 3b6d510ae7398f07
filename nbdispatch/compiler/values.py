"""Values in registers, and how they meet where paths join."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nbdispatch.compiler.emitter import BasicBlock
from nbdispatch.compiler.types import NOTHING, UNION, Type, sample_of
from nbdispatch.runtime.unbound import UNBOUND


@dataclass(eq=False, slots=True)
class Typed:
    """A value of one type, or a union of several with a tag that says which it has."""

    type: Type
    parts: Sequence[str] = ()
    """A union's is its tag: the address of a layout."""
    example: Any = UNBOUND
    """What it would be in the present turn, or something like that. Types are inferred from it."""
    items: Sequence["Typed"] = ()
    """A composite's items, a union's options, or the operands of an array expression."""
    constant: Any = UNBOUND
    slot: int = 0
    """The word of the input that it is, if it stays the same for the whole run."""
    home: BasicBlock | None = None
    """Where an array's fields may be loaded."""
    details: dict[str, Any] = field(default_factory=dict)
    """An array's fields, once they are known."""

    def __post_init__(self) -> None:
        if self.example is UNBOUND:
            self.example = self.items[0].example if self.type is UNION else sample_of(self.type)

    @property
    def part(self) -> str:
        return self.parts[0]

    @property
    def options(self) -> Sequence["Typed"]:
        return self.items if self.type is UNION else (self,)

    def __str__(self) -> str:
        if self.type.form == "COMPOSITE" and self.type.of is tuple:
            return f"({', '.join(map(str, self.items))})"
        return " | ".join(map(str, self.items)) if self.type is UNION else str(self.type)


ABSENT = Typed(NOTHING)


def mark_shared(value: Typed, name: str) -> None:
    """As one that may become an object more than once, being that variable's."""
    if value.type.is_number or value.items:
        value.details.setdefault("variable", name)


class Choices(dict[Type, tuple[Any, list["Choices"]]]):
    """The types that a value may have, each with an example and with the choices for its items."""

    def add(self, value: Typed) -> None:
        for option in value.options:
            for choices, item in zip(self._row(option.type, option.example), option.items, strict=True):
                choices.add(item)

    def merge(self, other: "Choices", with_examples: bool = True) -> None:
        for kind, (example, items) in other.items():
            for choices, item in zip(
                self._row(kind, example if with_examples else UNBOUND), items, strict=True
            ):
                choices.merge(item, with_examples)

    def _row(self, kind: Type, example: Any) -> list["Choices"]:
        if kind not in self or self[kind][0] is UNBOUND:
            count = kind.ndim if kind.form == "COMPOSITE" else 0
            self[kind] = example, self[kind][1] if kind in self else [Choices() for _ in range(count)]
        return self[kind][1]

    def covers(self, other: "Choices") -> bool:
        return all(
            kind in self and all(map(Choices.covers, self[kind][1], items))
            for kind, (_, items) in other.items()
        )


class Join:
    """What a variable holds where paths meet. It costs no code until it is read."""

    def __init__(
        self, block: BasicBlock, incoming: list[tuple[BasicBlock, "Bound"]], site: Any = None
    ) -> None:
        self.block, self.incoming = block, incoming
        self.site = site
        """Set at the head of a loop, whose later paths are added when its body is done."""
        self.value: Typed | None = None

    def sources(self) -> Iterator["Bound"]:
        """All that flows into it, itself included."""
        seen: dict[int, Bound] = {}
        stack: list[Bound] = [self]
        while stack:
            if id(bound := stack.pop()) not in seen:
                yield seen.setdefault(id(bound), bound)
                if isinstance(bound, Join) and (bound is self or not bound.value):
                    stack += [source for _, source in reversed(bound.incoming)]


@dataclass(eq=False)
class OnEntry:
    """What a variable that the loop assigns holds before the first turn. It is checked only if it is read."""

    name: str
    is_global: bool
    example: Any
    value: Typed | None = None


Bound = Typed | Join | OnEntry
