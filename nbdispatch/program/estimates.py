"""Rough times of array work on one core, for deciding what is worth handing over."""

from functools import lru_cache

import numpy as np

from nbdispatch import costs
from nbdispatch.ops.op import Op
from nbdispatch.ops.registry import of_ufunc
from nbdispatch.ops.tables import facts_of
from nbdispatch.program.ir import DType, Instruction


@lru_cache(maxsize=1024)
def loop_seconds(op: Op, ufunc: np.ufunc | None, dtypes: tuple[DType, ...]) -> float:
    """For one element."""
    facts = of_ufunc(ufunc) if ufunc else facts_of(op.name)
    factor = facts.cost or (costs.TRANSCENDENTAL if ufunc and "f" not in facts.exact else 1)
    if dtypes[0].kind == "c":
        factor = facts.complex_cost or max(factor, 1 if "c" in facts.exact else 2)
    return factor * costs.SECONDS_PER_BYTE * max(4 * (factor > 1), *(dtype.itemsize for dtype in dtypes))


def element_seconds(instruction: Instruction) -> float:
    return loop_seconds(instruction.op, instruction.ufunc, instruction.dtypes)
