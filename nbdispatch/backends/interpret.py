"""A kernel run by NumPy, one instruction at a time: slow, and plainly right."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.ops.op import Kind
from nbdispatch.program.ir import Instruction, Kernel


def _run(instruction: Instruction, args: list[NDArray[Any]]) -> NDArray[Any]:
    result, ufunc = instruction.result, instruction.ufunc
    out = np.ndarray(result.shape, result.dtype, strides=result.strides)
    if ufunc and instruction.op.kind is Kind.REDUCTION:
        # NumPy casts a reduction's operand in blocks, which sets the order of the sum.
        is_mean, dtype = instruction.op.name == "mean", instruction.dtypes[0]
        reduction: Any = np.mean if is_mean else ufunc.reduce
        is_widened = is_mean and dtype == np.float16  # to float32, unless a dtype is given
        out[...] = reduction(args[0], dtype=None if is_widened else dtype, **dict(instruction.attrs))
        return out
    args = [arg.astype(dtype, copy=False) for arg, dtype in zip(args, instruction.dtypes, strict=True)]
    if ufunc:
        ufunc(*args, out=out)
    else:
        out[...] = np.where(args[0], args[1], args[2]) if instruction.op.name == "where" else args[0]
    return out


def values_of(kernel: Kernel, inputs: Sequence[Any]) -> Iterator[NDArray[Any]]:
    """Each of the kernel's values in turn, computed when it is asked for."""
    values = [np.asarray(given, value.dtype) for given, value in zip(inputs, kernel.inputs, strict=True)]
    yield from values
    for instruction in kernel.instructions:
        values.append(_run(instruction, [values[number] for number in instruction.args]))
        yield values[-1]


def evaluate(kernel: Kernel, inputs: Sequence[Any], target: NDArray[Any] | None = None) -> Any:
    """What a launch would return. With no `target` given nothing is stored, and the result is not cast."""
    *_, result = values_of(kernel, inputs)
    if target is None:
        return result if result.shape else result[()]
    target[...] = result
    return target
