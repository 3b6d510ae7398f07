"""Rough costs of array work on one core, for deciding what is worth handing over."""

from functools import lru_cache

import numpy as np

from nbdispatch.ops.op import Op
from nbdispatch.ops.tables import STRIDE_BLIND, STRIDE_BLIND_COMPLEX
from nbdispatch.program.ir import DType, Instruction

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


@lru_cache(maxsize=1024)
def _seconds(name: str, has_ufunc: bool, dtypes: tuple[DType, ...]) -> float:
    simple = not has_ufunc or name in STRIDE_BLIND or name.startswith(("bitwise", "invert", "clip"))
    factor = _SLOWER_THAN_ADDING.get(name, 1 if simple else _TRANSCENDENTAL)
    if dtypes[0].kind == "c" and name not in STRIDE_BLIND_COMPLEX:
        factor = max(factor, 2) * (3 if name in ("absolute", "divide") else 1)
    return factor * _SECONDS_PER_BYTE * max(4 * (factor > 1), *(dtype.itemsize for dtype in dtypes))


def loop_seconds(op: Op, ufunc: np.ufunc | None, dtypes: tuple[DType, ...]) -> float:
    """For one element."""
    return _seconds(ufunc.__name__ if ufunc else op.name, ufunc is not None, dtypes)


def element_seconds(instruction: Instruction) -> float:
    return loop_seconds(instruction.op, instruction.ufunc, instruction.dtypes)
