"""Which kernels a GPU takes, and for which values. The simulated device asks the same questions."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.cupy import formulas
from nbdispatch.backends.interpret import values_of
from nbdispatch.ops.registry import of_ufunc
from nbdispatch.program.ir import DType, Kernel
from nbdispatch.program.layout import may_overlap_itself
from nbdispatch.reasons import Reason, Refusal

# A launch may carry 4,096 bytes of arguments.
_MOST_ARGUMENTS = 480


class Condition(NamedTuple):
    """Something that must hold of a value for the GPU's answer to be NumPy's."""

    reason: Reason
    number: int
    dtype: DType


def check_kernel(kernel: Kernel) -> None:
    root, casts = kernel.root, list(_casts(kernel))
    dtypes = [root.result.dtype, *(dtype for _, source, to in casts for dtype in (source, to))]
    if not formulas.DTYPES.issuperset(dtypes):
        raise Refusal(reasons.GPU_DTYPE)
    if kernel.target and may_overlap_itself(kernel.target):
        raise Refusal(reasons.SHARED_ELEMENTS)
    if (len(kernel.inputs) + 2) * (len(kernel.shape) + 2) > _MOST_ARGUMENTS:
        raise Refusal(reasons.TOO_LONG)
    if root.op.name == "mean" and root.dtypes[0].kind not in "fc":
        raise Refusal(reasons.GPU_LACKS("a mean in an integer type"))
    for _, source, to in casts:
        formulas.cast("", source, to)
    for instruction in kernel.body:
        if instruction.ufunc:
            formulas.apply(instruction.ufunc, [""] * len(instruction.args), instruction.dtypes)
    if kernel.reduces and root.ufunc:
        formulas.identity(root.ufunc, root.dtypes[0])
        formulas.identity(root.ufunc, root.result.dtype)


def _casts(kernel: Kernel) -> Iterator[tuple[int, DType, DType]]:
    for instruction in kernel.instructions:
        for number, dtype in zip(instruction.args, instruction.dtypes, strict=False):
            yield number, kernel.value(number).dtype, dtype
    if kernel.target:
        yield len(kernel.inputs) + len(kernel.instructions) - 1, kernel.root.result.dtype, kernel.target.dtype


def conditions(kernel: Kernel) -> tuple[list[Condition], list[Condition]]:
    """Those about scalar inputs, which the host tests without waiting, and those that a launch tests."""
    found = [
        Condition(reasons.BAD_CAST, n, to)
        for n, source, to in _casts(kernel)
        if source.kind == "f" and to.kind in "iu"
    ]
    for number, instruction in enumerate(kernel.instructions, len(kernel.inputs)):
        ufunc, dtype = instruction.ufunc, instruction.dtypes[0]
        if ufunc is np.power and dtype.kind == "i" and kernel.value(instruction.args[1]).dtype.kind != "b":
            found.append(Condition(reasons.NEGATIVE_POWER, instruction.args[1], dtype))
        if ufunc and of_ufunc(ufunc).cuda_finite and dtype.kind == "c":
            found.append(Condition(reasons.NOT_FINITE, number, dtype))
    scalars = {number for number, value in enumerate(kernel.inputs) if not value.shape}
    return [c for c in found if c.number in scalars], [c for c in found if c.number not in scalars]


def holds(condition: Condition, value: Any) -> bool:
    if condition.reason is reasons.NEGATIVE_POWER:
        return bool(np.asarray(value).astype(condition.dtype, copy=False).min() >= 0)
    if condition.reason is reasons.NOT_FINITE:
        return bool(np.isfinite(value).all())
    low, past_high = formulas.integer_range(condition.dtype)
    return bool(np.trunc(float(np.min(value))) >= low and float(np.max(value)) < past_high)


def reason_for(failed: Sequence[Condition]) -> Reason:
    """A kernel has one flag for all its conditions, so it cannot tell which of them failed."""
    return reasons.GPU_CONDITION(", or ".join(dict.fromkeys(condition.reason.text for condition in failed)))


def check_values(kernel: Kernel, operands: Sequence[Any]) -> None:
    """Test on host arrays what a launch tests as it runs."""
    on_host, on_device = conditions(kernel)
    check_scalars(on_host, operands)
    last = max((condition.number for condition in on_device), default=-1)
    values = values_of(kernel, operands[: len(kernel.inputs)])
    with np.errstate(all="ignore"):
        for number, value in enumerate(itertools.islice(values, last + 1)):
            if not all(holds(condition, value) for condition in on_device if condition.number == number):
                raise Refusal(reason_for(on_device))


def check_scalars(wanted: Sequence[Condition], inputs: Sequence[Any]) -> None:
    for condition in wanted:
        if not holds(condition, inputs[condition.number]):
            raise Refusal(condition.reason)
