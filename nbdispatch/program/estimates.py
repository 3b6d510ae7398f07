"""Rough times of array work on one core, for deciding what is worth handing over."""

from functools import lru_cache

import numpy as np

from nbdispatch import costs
from nbdispatch.ops.op import Op
from nbdispatch.ops.registry import of_ufunc
from nbdispatch.ops.tables import facts_of
from nbdispatch.program.ir import DType, Instruction


def _additions(op: Op, ufunc: np.ufunc | None, dtype: DType) -> float:
    facts = of_ufunc(ufunc) if ufunc else facts_of(op.name)
    factor = facts.cost or (costs.TRANSCENDENTAL if ufunc and "f" not in facts.exact else 1)
    if dtype.kind == "c":
        return facts.complex_cost or max(factor, 1 if "c" in facts.exact else 2)
    return factor


def additions_in(instruction: Instruction) -> float:
    """How many additions of real numbers cost as much as the op does for one element."""
    dtype = instruction.dtypes[0]
    return _additions(instruction.op, instruction.ufunc, dtype) * (1 + (dtype.kind == "c"))


@lru_cache(maxsize=1024)
def loop_seconds(op: Op, ufunc: np.ufunc | None, dtypes: tuple[DType, ...]) -> float:
    """For one element."""
    factor = _additions(op, ufunc, dtypes[0])
    return factor * costs.SECONDS_PER_BYTE * max(4 * (factor > 1), *(dtype.itemsize for dtype in dtypes))


def element_seconds(instruction: Instruction) -> float:
    return loop_seconds(instruction.op, instruction.ufunc, instruction.dtypes)
