"""Rough costs of array work on one core, for deciding what is worth handing over."""

from nbdispatch.ops.tables import STRIDE_BLIND
from nbdispatch.program.ir import Instruction, Kernel

CALL_SECONDS = 0.45e-6
"""What NumPy spends on an op before it touches an element."""

_SECONDS_PER_BYTE = 0.03e-9
_SLOWER_THAN_ADDING = {
    "where": 3,
    "take": 4,
    "divide": 3,
    "sqrt": 5,
    "reciprocal": 3,
    "floor_divide": 20,
    "remainder": 20,
    "fmod": 20,
}
_TRANSCENDENTAL = 16


def element_seconds(instruction: Instruction) -> float:
    name = instruction.ufunc.__name__ if instruction.ufunc else instruction.op.name
    simple = not instruction.ufunc or name in STRIDE_BLIND or name.startswith(("bitwise", "invert", "clip"))
    factor = _SLOWER_THAN_ADDING.get(name, 1 if simple else _TRANSCENDENTAL)
    return (
        factor * _SECONDS_PER_BYTE * max(4 * (factor > 1), *(dtype.itemsize for dtype in instruction.dtypes))
    )


def kernel_seconds(kernel: Kernel) -> float:
    """The arithmetic alone, with the data in cache."""
    return kernel.domain.size * sum(map(element_seconds, kernel.instructions))
