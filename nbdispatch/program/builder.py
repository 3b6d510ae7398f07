"""The one way to make a kernel: it numbers the values, and lays out each result as NumPy would."""

from collections.abc import Iterable, Sequence

import numpy as np

from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Op, Pairs
from nbdispatch.ops.origins import Origin
from nbdispatch.program import layout
from nbdispatch.program.ir import NOWHERE, Instruction, Kernel, Place, Shape, Value


class KernelBuilder:
    """Takes instructions one by one, each on the numbers of earlier values.

    A caller that knows better than NumPy's rules how a result lies in memory gives it as `result`.
    """

    def __init__(self, inputs: Iterable[Value], instructions: Sequence[Instruction] = ()) -> None:
        self.inputs, self.instructions = tuple(inputs), list(instructions)
        self.values = [*self.inputs, *[instruction.result for instruction in instructions]]

    def numbers(self, refs: Iterable[int]) -> list[int]:
        """For those who count inputs and instructions apart: ~n is the result of instruction n."""
        return [ref if ref >= 0 else len(self.inputs) + ~ref for ref in refs]

    def apply(
        self,
        op: Op,
        loop: Loop,
        args: Sequence[int],
        *,
        shape: Shape | None = None,
        result: Value | None = None,
        place: Place = NOWHERE,
        origin: Origin | None = None,
    ) -> int:
        """An elementwise op. Without a `shape`, it is the one that the arguments broadcast to."""
        if result is None:
            operands = [self.values[arg] for arg in args]
            if shape is None:
                shape = np.broadcast_shapes(*[operand.shape for operand in operands])
            if loop.ufunc is None and len(args) == 1:
                result = layout.copy_layout(loop.result, operands[0])
            else:
                uncast = loop.ufunc is not None and tuple([each.dtype for each in operands]) == loop.dtypes
                result = layout.ufunc_layout(loop.result, shape, operands, uncast=uncast)
        self.instructions.append(
            Instruction(op, loop.ufunc, tuple(args), loop.dtypes, result, (), place, origin)
        )
        self.values.append(result)
        return len(self.values) - 1

    def reduce(
        self,
        op: Op,
        loop: Loop,
        axis: Iterable[int] | None = None,
        keepdims: bool = False,
        *,
        result: Value | None = None,
        place: Place = NOWHERE,
    ) -> None:
        """Reduce the latest value along these axes, none of them negative, or else along all."""
        source, args = self.values[-1], (len(self.values) - 1,)
        axes = tuple(range(len(source.shape)) if axis is None else sorted(axis))
        attrs: Pairs = (("axis", axes), ("keepdims", keepdims))
        result = result or layout.reduction_layout(loop.result, source, axes, keepdims)
        self.instructions.append(Instruction(op, loop.ufunc, args, loop.dtypes, result, attrs, place))

    def finish(self, target: Value | None = None) -> Kernel:
        return Kernel(self.inputs, tuple(self.instructions), target)
