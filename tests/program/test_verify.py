"""The verifier rejects each kind of bad kernel, and sees every kernel that a test builds."""

from dataclasses import replace

import numpy as np
import pytest

from nbdispatch.backends.fused.steps import LOOK_UP
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.registry import registry
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Value
from tests.program.verifier import InvalidKernel, verify

F8, F4, U1 = map(np.dtype, ("f8", "f4", "u1"))
PLATE, ROW = Value(F8, (3, 4), (32, 8)), Value(F8, (4,), (8,))
ADD = Loop(np.add, (F8, F8), F8)


def total():
    """`(plate + row).astype(float).sum(axis=0)`"""
    builder = KernelBuilder([PLATE, ROW])
    builder.apply(registry["astype"], Loop(None, (F8,), F8), [builder.apply(registry["add"], ADD, [0, 1])])
    builder.reduce(registry["sum"], Loop(np.add, (F8,), F8), [0])
    return builder.finish()


def lookup():
    builder = KernelBuilder([Value(U1, (4,), (1,)), Value(F8, (256,), (8,))])
    builder.apply(LOOK_UP, Loop(None, (U1,), F8), [0])
    return builder.finish()


def changed(number, make=total, **fields):
    instructions = list((kernel := make()).instructions)
    instructions[number] = replace(instructions[number], **fields)
    return replace(kernel, instructions=tuple(instructions))


def with_row(row):
    return replace(total(), inputs=(PLATE, row))


def along(axis):
    return changed(2, attrs=(("axis", axis), ("keepdims", False)))


FAULTS = [
    ("no instruction", lambda: replace(total(), instructions=())),
    ("one stride for each axis", lambda: with_row(Value(F8, (4,)))),
    ("is empty", lambda: with_row(Value(F8, (0,), (8,)))),
    ("is empty", lambda: replace(total(), target=Value(F8, (0, 4), (32, 8)))),
    ("byte order", lambda: with_row(replace(ROW, dtype=F8.newbyteorder()))),
    ("not aligned", lambda: with_row(replace(ROW, strides=(9,)))),
    ("not an earlier value", lambda: changed(0, args=(0, 2))),
    ("not an earlier value", lambda: changed(0, args=(0, -1))),
    ("one dtype for each argument", lambda: changed(0, dtypes=(F8,))),
    ("no loop", lambda: changed(0, ufunc=np.negative)),
    ("no loop", lambda: changed(0, dtypes=(F8, F4))),
    ("no loop", lambda: changed(0, ufunc=np.less)),
    ("no loop", lambda: changed(0, ufunc=None)),
    ("no loop", lambda: changed(1, dtypes=(F4,))),
    ("no loop", lambda: changed(1, op=registry["where"], args=(0, 1, 2), dtypes=(F8,) * 3)),
    ("not elementwise", lambda: changed(0, op=registry["matmul"])),
    ("not elementwise", lambda: changed(0, attrs=(("axis", (0,)),))),
    ("does not broadcast", lambda: with_row(Value(F8, (3,), (8,)))),
    ("does not broadcast", lambda: changed(0, result=ROW)),
    ("has gaps", lambda: changed(0, result=replace(PLATE, strides=(64, 8)))),
    ("reduction is not last", lambda: changed(1, op=registry["sum"])),
    ("binary ufunc", lambda: changed(2, ufunc=np.negative)),
    ("one argument", lambda: changed(2, args=(2, 3), dtypes=(F8, F8))),
    ("axis and keepdims", lambda: changed(2, attrs=())),
    *[("sorted tuple", lambda axis=axis: along(axis)) for axis in [(1, 0), (0, 0), (-2,), (2,), [0]]],
    ("what the axes leave", lambda: along((1,))),
    ("never used", lambda: changed(0, args=(0, 0))),
    ("never used", lambda: changed(2, args=(2,))),
    ("does not fit the target", lambda: replace(total(), target=Value(F8, (4, 3), (24, 8)))),
    ("array of integers", lambda: changed(0, lookup, args=(1,))),
    ("not a table", lambda: replace(lookup(), inputs=(lookup().inputs[0], ROW))),
    ("not the argument's", lambda: changed(0, lookup, result=PLATE)),
]


@pytest.mark.parametrize(("fault", "make"), FAULTS, ids=[fault for fault, _ in FAULTS])
def test_a_bad_kernel_is_rejected(fault, make):
    with pytest.raises(InvalidKernel, match=fault):
        verify(make())


def test_every_kernel_that_a_test_builds_is_verified(invalid_kernels):
    builder = KernelBuilder([PLATE, ROW])
    builder.apply(registry["add"], ADD, [0, 0])
    builder.finish()
    assert invalid_kernels.pop().startswith("a value is never used")
