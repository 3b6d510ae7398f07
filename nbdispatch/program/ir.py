"""Typed instructions, and the kernel that they form. `builder.py` makes one."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Kind, Op, Pairs
from nbdispatch.ops.origins import Origin

Shape = tuple[int, ...]
DType = np.dtype[Any]


class Place(NamedTuple):
    """A line of the user's source."""

    file: str
    line: int


NOWHERE = Place("", 0)


@dataclass(frozen=True, slots=True)
class Value:
    """The type of an array: never its data. Strides are in bytes. A scalar has the shape ()."""

    dtype: DType
    shape: Shape = ()
    strides: Shape = ()

    @classmethod
    def of(cls, array: Any) -> "Value":
        return cls(array.dtype, array.shape, array.strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class Instruction:
    """One op. Each argument is first cast to its entry in `dtypes`.

    `ufunc` does the arithmetic, and may differ from the op: `x ** 2` is the op `power` with the
    ufunc `square` and one argument. Without a ufunc the op is `where`, or a plain cast (`astype`,
    `setitem`). A reduction has the ufunc it reduces with, and the attrs `axis` (a sorted tuple of
    non-negative axes) and `keepdims`; `mean` reduces with `add` and then divides.

    Only the fused engine makes and runs `take`, whose argument indexes the kernel's last input.
    """

    op: Op
    ufunc: np.ufunc | None
    args: tuple[int, ...]
    dtypes: tuple[DType, ...]
    result: Value
    attrs: Pairs = ()
    place: Place = NOWHERE
    origin: Origin | None = None

    @property
    def loop(self) -> Loop:
        return Loop(self.ufunc, self.dtypes, self.result.dtype)


@dataclass(frozen=True, slots=True)
class Kernel:
    """Elementwise instructions over one shape; the last may be a reduction.

    Values are numbered: first the inputs, then each instruction's result. The last result is the
    kernel's, laid out as NumPy would lay it out. With a `target` it is cast and stored there instead.

    Array inputs broadcast to `shape`. A scalar input is passed as a Python or NumPy scalar that fits
    its dtype. No array is empty, and all are aligned and in native byte order. The tests check all this.
    """

    inputs: tuple[Value, ...]
    instructions: tuple[Instruction, ...]
    target: Value | None = None

    def value(self, number: int) -> Value:
        count = len(self.inputs)
        return self.inputs[number] if number < count else self.instructions[number - count].result

    @property
    def root(self) -> Instruction:
        return self.instructions[-1]

    @property
    def is_plain_store(self) -> bool:
        """A copy or a fill with nothing to compute or cast."""
        is_store = len(self.instructions) == 1 and self.root.op.name == "setitem"
        return is_store and self.target is not None and self.inputs[0].dtype == self.target.dtype

    @property
    def reduces(self) -> bool:
        return self.root.op.kind is Kind.REDUCTION

    @property
    def body(self) -> tuple[Instruction, ...]:
        """The elementwise instructions."""
        return self.instructions[:-1] if self.reduces else self.instructions

    @property
    def axes(self) -> Shape:
        """Those that are reduced."""
        return tuple(dict(self.root.attrs).get("axis", ()))

    @property
    def domain(self) -> Value:
        """The array whose elements the kernel visits."""
        return self.value(self.root.args[0]) if self.reduces else self.target or self.root.result

    @property
    def shape(self) -> Shape:
        return self.domain.shape
