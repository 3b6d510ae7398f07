"""Try each of NumPy's loops once before relying on it, in case this NumPy does not work as we expect."""

from functools import cache

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.fused.chains import Chain
from nbdispatch.backends.fused.native import launch_of
from nbdispatch.backends.fused.schedule import Schedule
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Op
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.reasons import Refusal

_LENGTH = 200
_BLOCK = 37
"""Odd, so that a loop's last elements are cut off where NumPy's own call does not cut them."""


@cache
def _agrees(op: Op, loop: Loop) -> bool:
    assert loop.ufunc
    ramp = np.linspace(0.05, 3, _LENGTH)
    samples = [
        np.roll(
            ramp + 0.3j * ramp[::-1] if d.kind == "c" else ramp * (1 + 2 * (d.kind in "iu")), 61 * n
        ).astype(d)
        for n, d in enumerate(loop.dtypes)
    ]
    builder = KernelBuilder(map(Value.of, samples))
    builder.apply(op, loop, range(len(samples)))
    schedule = Schedule(builder.finish(), 1)
    schedule.block, schedule.report_flags = _BLOCK, lambda flags: None
    launches = [launch_of(schedule, chain=chain) for chain in {schedule.chain, Chain()}]
    with np.errstate(all="ignore"):
        expected = loop.ufunc(*samples)
        return all(np.array_equal(launch(*samples), expected, equal_nan=True) for launch in launches)


def check_loops(kernel: Kernel) -> None:
    for instruction in kernel.body:
        if instruction.ufunc and not _agrees(instruction.op, instruction.loop):
            raise Refusal(reasons.LOOP_DIFFERS)
