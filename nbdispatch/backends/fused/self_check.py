"""Try each of NumPy's loops once before relying on it, in case this NumPy does not work as we expect."""

from collections.abc import Callable
from functools import cache

import numpy as np

from nbdispatch.backends.base import Launch, Refusal
from nbdispatch.backends.fused.chains import Chain
from nbdispatch.backends.fused.plan import Plan, make_plan
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Op
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Kernel, Value

DIFFERS = "this NumPy's loop for the op does not behave as the engine expects"
_LENGTH = 200
_BLOCK = 37
"""Odd, so that a loop's last elements are cut off where NumPy's own call does not cut them."""


@cache
def _agrees(build: Callable[[Plan], Launch], op: Op, loop: Loop) -> bool:
    assert loop.ufunc
    ramp = np.linspace(0.05, 3, _LENGTH)
    samples = [
        np.roll(
            ramp + 0.3j * ramp[::-1] if d.kind == "c" else ramp * (1 + 2 * (d.kind in "iu")), 61 * n
        ).astype(d)
        for n, d in enumerate(loop.dtypes)
    ]
    builder = KernelBuilder(map(Value.of, samples))
    builder.apply(op, loop, range(len(samples)), shape=(_LENGTH,))
    plan = make_plan(builder.finish(), 1)._replace(block=_BLOCK, report_flags=lambda flags: None)
    with np.errstate(all="ignore"):
        return all(
            np.array_equal(build(plan._replace(chain=chain))(*samples), loop.ufunc(*samples), equal_nan=True)
            for chain in {plan.chain, Chain()}
        )


def check_loops(build: Callable[[Plan], Launch], kernel: Kernel) -> None:
    for instruction in kernel.body:
        if instruction.ufunc and not _agrees(build, instruction.op, instruction.loop):
            raise Refusal(DIFFERS)
