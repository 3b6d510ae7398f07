"""Try each of NumPy's loops once before relying on it, in case this NumPy does not work as we expect."""

from collections.abc import Callable
from functools import cache

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.backends.fused.chains import Chain
from nbdispatch.backends.fused.plan import Plan, make_plan
from nbdispatch.ops.op import Kind, Op
from nbdispatch.program.ir import DType, Instruction, Kernel, Value
from nbdispatch.reasons import Refusal

DIFFERS = "this NumPy's loop for the op does not behave as the engine expects"
_LENGTH = 200
_BLOCK = 37
"""Odd, so that a loop's last elements are cut off where NumPy's own call does not cut them."""


@cache
def _agrees(
    build: Callable[[Plan], Launch], ufunc: np.ufunc, dtypes: tuple[DType, ...], result: DType
) -> bool:
    ramp = np.linspace(0.05, 3, _LENGTH)
    samples = [
        np.roll(
            ramp + 0.3j * ramp[::-1] if d.kind == "c" else ramp * (1 + 2 * (d.kind in "iu")), 61 * n
        ).astype(d)
        for n, d in enumerate(dtypes)
    ]
    inputs = tuple(Value(dtype, (_LENGTH,), (dtype.itemsize,)) for dtype in (*dtypes, result))
    instruction = Instruction(
        Op(ufunc.__name__, ufunc, Kind.ELEMENTWISE), ufunc, tuple(range(len(dtypes))), dtypes, inputs[-1]
    )
    plan = make_plan(Kernel(inputs[:-1], (instruction,)), 1)._replace(
        block=_BLOCK, report_flags=lambda flags: None
    )
    with np.errstate(all="ignore"):
        return all(
            np.array_equal(build(plan._replace(chain=chain))(*samples), ufunc(*samples), equal_nan=True)
            for chain in {plan.chain, Chain()}
        )


def check_loops(build: Callable[[Plan], Launch], kernel: Kernel) -> None:
    for instruction in kernel.instructions:
        is_loop = instruction.ufunc and instruction.op.kind is Kind.ELEMENTWISE
        if is_loop and not _agrees(build, instruction.ufunc, instruction.dtypes, instruction.result.dtype):
            raise Refusal(DIFFERS)
