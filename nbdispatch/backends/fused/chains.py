"""A kernel of nothing but float arithmetic, as the moves that `chains.c` makes on a strip in registers."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nbdispatch.program.ir import Kernel

_ACTIONS = {
    np.add: ("ADD", "ADD"),
    np.subtract: ("SUBTRACT", "SUBTRACT_FROM"),
    np.multiply: ("MULTIPLY", "MULTIPLY"),
    np.divide: ("DIVIDE", "DIVIDE_INTO"),
    np.negative: ("NEGATIVE",),
    np.absolute: ("ABSOLUTE",),
    np.square: ("SQUARE",),
    np.sqrt: ("SQRT",),
}
"""By which of its arguments the registers hold. The names are those in `engine.h`."""


class Move(NamedTuple):
    action: str
    operand: int


class Chain(NamedTuple):
    moves: tuple[Move, ...] = ()
    """Empty for a kernel that is no chain."""
    spills: int = 0


def chain_of(kernel: Kernel) -> Chain:
    dtype, count = kernel.root.result.dtype, len(kernel.inputs)
    values = (*kernel.inputs, *(instruction.result for instruction in kernel.instructions), kernel.domain)
    if dtype.char not in "fd" or any(value.dtype != dtype for value in values):
        return Chain()
    ends_without_arithmetic = kernel.reduces or kernel.root.op.name == "setitem"
    body = kernel.instructions[: -1 if ends_without_arithmetic else None]
    if ends_without_arithmetic and kernel.root.args != (count + len(body) - 1,):
        return Chain()
    uses = Counter(arg for instruction in body for arg in instruction.args)
    moves: list[Move] = []
    operands = list(range(count))  # the value that each holds: the inputs, and then the spills
    held = -1
    for number, instruction in enumerate(body, count):
        if instruction.ufunc not in _ACTIONS:
            return Chain()
        args = instruction.args
        if held >= count and uses[held] > (held in args):
            free = next((n for n in range(count, len(operands)) if not uses[operands[n]]), len(operands))
            operands[free : free + 1] = [held]
            moves.append(Move("SPILL", free))
        if held not in args:
            held = args[0]
            moves.append(Move("TAKE", operands.index(held)))
        position = args.index(held)
        other = operands.index(args[1 - position]) if args[1:] else 0
        moves.append(Move(_ACTIONS[instruction.ufunc][position], other))
        uses.subtract(args)
        held = number
    return Chain(tuple(moves), len(operands) - count)
