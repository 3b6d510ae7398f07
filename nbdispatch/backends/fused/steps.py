"""Lower a kernel's instructions to the engine's steps, on as few buffers as will do."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.loops import depends_on_strides
from nbdispatch.ops.op import Kind, Op
from nbdispatch.program.ir import DType, Instruction, Kernel
from nbdispatch.reasons import Refusal

LOOK_UP = Op("take", np.take, Kind.ELEMENTWISE)
"""The engine's own instruction: its argument indexes the kernel's last input."""


class InnerLoop(NamedTuple):
    ufunc: np.ufunc
    number: int
    """In the ufunc's table of loops."""


@dataclass(slots=True)
class BlockStep:
    """One pass over a block. `engine.h` lists the kinds."""

    kind: str
    args: tuple[int, ...]
    out: int
    dtype: DType
    source: DType
    """The dtype of the first argument."""
    owners: list[int]
    """The instructions that its floating-point flags belong to."""
    loop: InnerLoop | None = None
    low: float = 0
    high: float = 0
    """For CHECK_RANGE: what the floats must lie between."""


@cache
def find_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> InnerLoop:
    """The first entry of the ufunc's loop table for these types, as NumPy picks it."""
    for index, types in enumerate(ufunc.types):
        if tuple(map(np.dtype, types.replace("->", ""))) == dtypes:
            return InnerLoop(ufunc, index)
    raise Refusal(reasons.PRIVATE_LOOP)


class _StepWriter:
    """Emits steps whose `args` and `out` are values, numbered as the kernel's and onwards."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.steps: list[BlockStep] = []
        self.owner = 0
        self.dtypes = [value.dtype for value in kernel.inputs]
        self.made: dict[tuple[Any, ...], BlockStep] = {}
        self.packed: set[int] = set()

    def emit(self, kind: str, args: tuple[int, ...], dtype: DType, loop: InnerLoop | None = None) -> int:
        """What the kernel repeats is computed once, and warns for each of its instructions."""
        if step := self.made.get(work := (kind, args, dtype.char, loop)):
            step.owners.append(self.owner)
            return step.out
        out = len(self.dtypes)
        self.made[work] = BlockStep(kind, args, out, dtype, self.dtypes[args[0]], [self.owner], loop)
        self.steps.append(self.made[work])
        self.dtypes.append(dtype)
        if kind != "LOAD":
            self.packed.add(out)
        return out

    def emit_in_place(self, kind: str, value: int, low: float = 0, high: float = 0) -> None:
        dtype = self.dtypes[value]
        self.steps.append(BlockStep(kind, (value,), value, dtype, dtype, [self.owner], None, low, high))

    def load(self, number: int) -> int:
        is_array = self.kernel.inputs[number].shape
        return self.emit("LOAD", (number,), self.dtypes[number]) if is_array else number

    def pack(self, value: int) -> int:
        if value not in self.packed:
            self.packed.add(value)
            self.emit_in_place("PACK", value)
        return value

    def cast(self, value: int, dtype: DType) -> int:
        source = self.dtypes[value]
        if source == dtype:
            return value
        if source.kind == "f" and dtype.kind in "iu":
            if source.itemsize == 2:
                return self.cast(self.cast(value, np.dtype(np.float32)), dtype)
            limits = np.iinfo(dtype)
            self.emit_in_place("CHECK_RANGE", self.pack(value), float(limits.min - 1), float(limits.max + 1))
        return self.emit("CAST", (self.pack(value),), dtype)

    def apply(self, instruction: Instruction, args: tuple[int, ...]) -> int:
        dtype = instruction.result.dtype
        if instruction.op is LOOK_UP:
            return self.emit("LOOK_UP", args, dtype)
        if instruction.op.name == "where":
            return self.emit("WHERE", (self.pack(args[0]), *args[1:]), dtype)
        if instruction.ufunc is None or instruction.attrs:  # a cast or a reduction has its operand ready
            return self.pack(args[0])
        return self.emit("UFUNC", args, dtype, find_loop(instruction.ufunc, (*instruction.dtypes, dtype)))

    def build(self) -> None:
        kernel, results = self.kernel, list[int]()
        count = len(kernel.inputs)
        for self.owner, instruction in enumerate(kernel.instructions):
            args = (self.load(arg) if arg < count else results[arg - count] for arg in instruction.args)
            cast = tuple(self.cast(arg, dtype) for arg, dtype in zip(args, instruction.dtypes, strict=True))
            results.append(self.apply(instruction, cast))
        self.pack(self.cast(results[-1], kernel.target.dtype) if kernel.target else results[-1])


def _works_in_place(step: BlockStep, source: DType) -> bool:
    return step.loop is not None and source == step.dtype and not depends_on_strides(step.loop.ufunc, source)


def lower(kernel: Kernel) -> tuple[tuple[BlockStep, ...], int]:
    """The steps, and how many slots have a buffer. Scalar input `i` has the slot `buffers + i`."""
    writer = _StepWriter(kernel)
    writer.build()
    inputs = len(kernel.inputs)
    uses = Counter(arg for step in writer.steps for arg in step.args)
    slots: dict[int, int] = {}
    free: list[int] = []
    buffers = 0
    for step in writer.steps:
        uses.subtract(step.args)
        if step.out in slots:
            continue
        dead = [arg for arg in dict.fromkeys(step.args) if arg >= inputs and not uses[arg]]
        reusable = [arg for arg in dead if _works_in_place(step, writer.dtypes[arg])]
        if reusable:
            slots[step.out] = slots[reusable[0]]
        elif free:
            slots[step.out] = free.pop()
        else:
            slots[step.out] = buffers
            buffers += 1
        free += [slots[arg] for arg in dead if slots[arg] != slots[step.out]]
    for step in writer.steps:
        step.out = slots[step.out]
        if step.kind != "LOAD":
            step.args = tuple(slots.get(arg, buffers + arg) for arg in step.args)
    return tuple(writer.steps), buffers
