"""An op: one thing that NumPy can do to arrays, under NumPy's name for it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

Pairs = tuple[tuple[str, Any], ...]
"""An op's arguments that are not operands, as (name, value) pairs."""


class Kind(Enum):
    ELEMENTWISE = "elementwise"  # can be any instruction of a kernel
    REDUCTION = "reduction"  # can be the last instruction of a kernel
    VIEW = "view"  # reads shapes and strides; some copy when no view exists
    CREATION = "creation"
    RANDOM = "random"
    COMPOSITE = "composite"  # made of other ops, by `@nd.op`
    OTHER = "other"


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    function: Callable[..., Any]
    kind: Kind

    def __repr__(self) -> str:
        return f"<op {self.name}>"
