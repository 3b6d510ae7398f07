"""A kernel of nothing but float arithmetic, as the moves that `chains.c` makes on a strip in registers."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nbdispatch.program.ir import Kernel

Action = IntEnum(
    "Action",
    "TAKE SPILL ADD SUBTRACT SUBTRACT_FROM MULTIPLY DIVIDE DIVIDE_INTO NEGATIVE ABSOLUTE SQUARE SQRT",
    start=0,
)

_ACTIONS = {
    np.add: (Action.ADD, Action.ADD),
    np.subtract: (Action.SUBTRACT, Action.SUBTRACT_FROM),
    np.multiply: (Action.MULTIPLY, Action.MULTIPLY),
    np.divide: (Action.DIVIDE, Action.DIVIDE_INTO),
    np.negative: (Action.NEGATIVE,),
    np.absolute: (Action.ABSOLUTE,),
    np.square: (Action.SQUARE,),
    np.sqrt: (Action.SQRT,),
}
"""By which of its arguments the registers hold."""


class Chain(NamedTuple):
    moves: bytes = b""
    """Pairs of an action and its operand. Empty for a kernel that is no chain."""
    spills: int = 0


def chain_of(kernel: Kernel) -> Chain:
    dtype, count = kernel.root.result.dtype, len(kernel.inputs)
    values = (*kernel.inputs, *(instruction.result for instruction in kernel.instructions), kernel.domain)
    if dtype.char not in "fd" or any(value.dtype != dtype for value in values):
        return Chain()
    ends_without_arithmetic = kernel.reduces or kernel.root.op.name == "setitem"
    moves: list[int] = []
    spilled: list[int] = []
    spills, held = 0, -1
    for number, instruction in enumerate(
        kernel.instructions[: -1 if ends_without_arithmetic else None], count
    ):
        if instruction.ufunc not in _ACTIONS:
            return Chain()
        args = instruction.args
        if held not in args:
            if held >= count:
                moves += Action.SPILL, count + len(spilled)
                spilled.append(held)
                spills = max(spills, len(spilled))
            held = args[0]
            moves += Action.TAKE, held
        operand = args[-1 - args.index(held)] if len(args) == 2 else 0
        if operand >= count:  # a kernel is a tree, so this is the latest spill
            spilled.pop()
            operand = count + len(spilled)
        moves += _ACTIONS[instruction.ufunc][args.index(held)], operand
        held = number
    return Chain(bytes(moves), spills)
