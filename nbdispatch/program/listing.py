"""A recorded program as data: its inputs, its instructions and what it returns. It holds no arrays."""

import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.registry import find
from nbdispatch.ops.tables import words
from nbdispatch.program.ir import NOWHERE, Kernel, Place, Value

MOST_INSTRUCTIONS = 250_000
MOST_LEVELS = 16
"""Of lists, tuples and dicts inside an argument or a result."""

ATTRIBUTES = words("T mT real imag")
CHOOSERS = ("min", "max")
_OF_MATH = "acos asin atan cos cosh erf exp expm1 fabs log log10 log1p log2 radians sin sinh sqrt tan tanh"
BUILTINS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "float": float,
    **{f"math.{name}": getattr(math, name) for name in _OF_MATH.split()},
}
"""Python's functions that a program can apply to scalars."""
_RESERVED = re.compile(
    r"t[0-9]+|np|cp|special|abs|bool|complex|float|int|slice|Ellipsis|ValueError|program|__debug__"
)
_LONGEST_INLINING = 24


class Spelling(StrEnum):
    """How an instruction was written, which can matter to its last bits."""

    FUNCTION = "function"
    METHOD = "method"
    OPERATOR = "operator"
    IN_PLACE = "in_place"
    ATTRIBUTE = "attribute"
    WINDOW = "window"  # a view given by dtype, shape, offset and strides
    BUILTIN = "builtin"
    CHECK = "check"  # that a `value`, a `truth`, a `shape` or a `dtype` is what the recording saw


@dataclass(frozen=True, slots=True)
class Ref:
    """An input or a result, by number."""

    number: int


@dataclass(slots=True, eq=False)
class Statement:
    """One instruction of a program: any op, as it was spelled. Those that a site fuses also form a Kernel.

    Its arguments are Refs and constants, perhaps in lists and tuples.
    """

    op: str
    spelling: Spelling
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    result: Ref | tuple[Ref, ...] | None = None
    """None where it only writes to an argument, or checks."""
    place: Place = NOWHERE
    backend: str = "numpy"
    kernel: int | None = None
    seconds: float | None = 0.0
    """None on a device, whose work is timed later than it is recorded."""
    formulas: Mapping[int, str] = field(default_factory=dict)
    """How the source wrote the constants among `args`, such as `0.5 * dt`. They may be stale."""

    @property
    def attrs(self) -> Any:
        """Its arguments that are not arrays."""
        from nbdispatch.ops.attrs import attrs_of

        if self.spelling not in (Spelling.FUNCTION, Spelling.METHOD, Spelling.OPERATOR, Spelling.IN_PLACE):
            return None
        return attrs_of(find(self.op), self.args, self.kwargs, lambda value: any(refs_in(value)))

    @property
    def operands(self) -> list[Ref]:
        return refs_in((self.args, self.kwargs))

    @property
    def results(self) -> tuple[Ref, ...]:
        return (self.result,) if isinstance(self.result, Ref) else self.result or ()


@dataclass
class Listing:
    inputs: dict[str, Ref] = field(default_factory=dict)
    keywords: dict[str, tuple[Ref, float]] = field(default_factory=dict)
    """A traced function's float arguments, with their recorded values."""
    any_shape: set[Ref] = field(default_factory=set)
    """The inputs whose lengths the code did not depend on."""
    names: dict[Ref, str] = field(default_factory=dict)
    """What the source called a value. Many may have one name."""
    constants: dict[str, complex] = field(default_factory=dict)
    """The values of the names in formulas."""
    types: list[Value] = field(default_factory=list)
    """By the number of a Ref."""
    statements: list[Statement] = field(default_factory=list)
    returns: Any = field(default_factory=dict)
    kernels: dict[int, Kernel] = field(default_factory=dict)
    omitted: list[str] = field(default_factory=list)
    """What ran but could not be recorded."""
    refusal: str | None = None
    """Why a replay could give other answers than the code would."""


def is_recordable(op: Op) -> bool:
    """Not what draws random numbers, touches files, calls back or turns an array into Python objects."""
    return op.kind not in (Kind.RANDOM, Kind.COMPOSITE) and op.recordable


def substitute(tree: Any, value_of: Callable[[Ref], Any]) -> Any:
    if isinstance(tree, Ref):
        return value_of(tree)
    if isinstance(tree, slice):
        return slice(*substitute((tree.start, tree.stop, tree.step), value_of))
    if isinstance(tree, dict):
        return {key: substitute(item, value_of) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)([substitute(item, value_of) for item in tree])
    return tree


def refs_in(tree: Any) -> list[Ref]:
    found: list[Ref] = []
    substitute(tree, found.append)
    return found


def as_name(text: str, taken: Container[str] = ()) -> str:
    """A name that generated code can use, as near to `text` as may be."""
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", text[:200]))
    name = name if name.isidentifier() else f"x{name}"
    name += "_" * (keyword.iskeyword(name) or bool(_RESERVED.fullmatch(name)))
    unique, count = name, 1
    while unique in taken:
        unique = f"{name}_{(count := count + 1)}"
    return unique


def inlined(listing: Listing) -> set[Ref]:
    """Results that can be written inside the one expression that uses them, as they were in the source."""
    uses = Counter(ref for statement in listing.statements for ref in statement.operands)
    uses.update(refs_in(listing.returns))
    found: set[Ref] = set()
    waiting: dict[Ref, tuple[Place, int]] = {}
    for statement in listing.statements:
        size = 1
        for ref in statement.operands:
            place, ops = waiting.pop(ref, (None, 0))
            if (
                place == statement.place
                and size + ops <= _LONGEST_INLINING
                and statement.spelling not in (Spelling.CHECK, Spelling.WINDOW)
            ):
                found.add(ref)
                size += ops
        if statement.result is None or "out" in statement.kwargs:
            waiting.clear()  # what is computed before a write must stay before it
        elif isinstance(statement.result, Ref) and uses[statement.result] == 1:
            waiting[statement.result] = statement.place, size
    return found


def last_uses(listing: Listing) -> dict[Ref, int]:
    """The number of the last statement that needs each value. What is returned is needed after them all."""
    last = {
        ref: number
        for number, statement in enumerate(listing.statements)
        for ref in (*statement.results, *statement.operands)
    }
    return last | dict.fromkeys(refs_in(listing.returns), len(listing.statements))
