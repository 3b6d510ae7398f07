"""Code as trees whose leaves are a program's values and constants, so that a loop's turns can be compared."""

import ast
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from nbdispatch.program.listing import Ref


class Tag(Enum):
    TEXT = auto()  # `about` is a template with {} for each part
    LIST = auto()  # its items
    ITEM = auto()  # a list and an index
    GROUP = auto()
    LINE = auto()  # a group of targets, and the code. `about` is its place
    LOOP = auto()  # the counter, and groups of carries, lines and collections. `about` counts the turns
    CARRY = auto()  # a variable, its value in the first turn, and that in the next
    COLLECT = auto()  # a list, and what is appended to it. `about` has the turns in which that is done


@dataclass(frozen=True, slots=True)
class Form:
    tag: Tag
    about: Any
    parts: tuple[Any, ...]

    def with_parts(self, parts: Iterable[Any]) -> "Form":
        return Form(self.tag, self.about, tuple(parts))


@dataclass(frozen=True, slots=True)
class Literal:
    text: str
    number: Any = field(default=None, compare=False)


def written(template: str, *parts: Any) -> Form:
    return Form(Tag.TEXT, template, parts)


def group(parts: Any) -> Form:
    return Form(Tag.GROUP, None, tuple(parts))


def line(targets: Any, code: Any, place: Any = None) -> Form:
    return Form(Tag.LINE, place, (group(targets), code))


def is_operand(node: Any) -> bool:
    """Whether it only stands for a value, and so may differ among the turns of a loop."""
    return not isinstance(node, Form) or node.tag in (Tag.LIST, Tag.ITEM)


def refs_of(node: Any) -> Iterator[Ref]:
    stack = [node]
    while stack:
        if isinstance(node := stack.pop(), Form):
            stack += node.parts
        elif isinstance(node, Ref):
            yield node


def defined_by(node: Form) -> list[Ref]:
    if node.tag is Tag.LINE:
        return list(node.parts[0].parts)
    counter, carries, body, collections = node.parts
    own = [each.parts[0] for each in (*carries.parts, *collections.parts)]
    return [counter, *own, *(ref for inner in body.parts for ref in defined_by(inner))]


def _number_text(value: complex) -> str:
    if isinstance(value, complex):
        parts = f"complex({_number_text(value.real)}, {_number_text(value.imag)})"
        short = (repr(value), f"-{-value!r}") if np.isfinite(value) else ()
        return next((text for text in short if repr(complex(_value_of(text))) == repr(value)), parts)
    if isinstance(value, float) and not math.isfinite(value):
        return "-" * (value < 0) + f"np.{abs(value)}"
    return repr(value)


def _value_of(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError:
        return math.nan


def literal(value: Any) -> Literal:
    if isinstance(value, np.generic):
        return Literal(f"np.{type(value).__name__}({_number_text(value.item())})")
    if isinstance(value, bool | int | float | complex):
        return Literal(f"({_number_text(value)})", value)
    if isinstance(value, np.dtype):
        has_name = value.isbuiltin == 1 and value.kind in "biufc"
        return literal(value.type) if has_name else Literal(f"np.dtype({value.str!r})")
    if isinstance(value, type):
        return Literal(value.__name__ if value.__module__ == "builtins" else f"np.{value.__name__}")
    return Literal("..." if value is ... else repr(value))
