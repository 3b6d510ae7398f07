"""What the dispatcher tells the hooks. `hooks.h` reads the leading fields of each by position."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from nbdispatch.backends.base import Launch
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Op, Pairs
from nbdispatch.program.ir import NOWHERE, DType, Kernel, Place, Shape


class Route(IntEnum):
    FUSABLE = 0
    NUMPY = 1
    VIEW = 2  # counted only when it copies


class RecipeSize(IntEnum):
    """What tells whether a call is large enough for the op's decomposition."""

    NO_RECIPE = 0
    LARGEST = 1
    PRODUCT = 2  # of two operands
    INDEXED = 3  # the index, times the length of the rows that it picks from


class OpSpelling(NamedTuple):
    """One way to spell an op: an operator, a function or a method, perhaps with its attrs bound."""

    function: Callable[..., Any] | None
    route: Route
    arity: int
    """A call with this many positional arguments and no others needs no binding."""
    operator: int
    """The operator's number in the hooks' table, or -1."""
    reason: str
    op: Op
    decomposition_size: RecipeSize = RecipeSize.NO_RECIPE
    attrs: Pairs = ()
    spelled: Pairs | None = None
    """The attrs as the user gave them, where that differs."""


class TypedOp(NamedTuple):
    """A form at one place in the source, for one combination of operand types."""

    refusal: str | None
    dtype: DType | None = None
    limits: tuple[tuple[float, float] | None, ...] = ()
    """For each operand that the loop reads, the range that a scalar must lie in."""
    stride_sensitive: bool = False
    whole_from: int = 3
    """Array operands from this one on may not be broadcast."""
    reduces: bool = False
    check: Callable[[], str | None] | None = None
    seconds: float = 0.0
    """For one element, roughly."""
    spelling: Any = None
    loop: Loop | None = None
    place: Place = NOWHERE


class Node(NamedTuple):
    """One op of a site. An operand is the number of a leaf, or ~n for node n."""

    typed: TypedOp
    operands: tuple[int, ...]
    reused: int
    shape: Shape


class Share(NamedTuple):
    """One op's part of a launch."""

    counter: Any
    nbytes: int
    time: float = 1.0
    item_bytes: int = 0
    """For a plan that stretches: of the op's arrays that have the kernel's size."""
    smaller: tuple[int, ...] = ()
    """And the numbers of its other inputs, with -1 for the result of a reduction."""


class Plan(NamedTuple):
    """How a site runs, for one combination of types, shapes and strides."""

    launch: Launch | None
    reason: str
    root_only: bool = False
    """Without a launch: only the last op runs on NumPy, and its operands are sites of their own."""
    shares: tuple[Share, ...] = ()
    shape_generic: bool = False
    """Whether it also serves other lengths and strides, where all arrays are in C order."""
    backend: Any = ""
    """Its name, or an object whose `backend` tells it after each launch."""
    kernel: Kernel | None = None
    nodes: object = None
    """Keeps alive the typed ops whose addresses are the plan's key."""
