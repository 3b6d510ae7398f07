"""What a valid kernel is. Backends assume all of this, and check none of it."""

import numpy as np

from nbdispatch.ops.op import Kind
from nbdispatch.program import layout
from nbdispatch.program.ir import Instruction, Kernel, Shape, Value


class InvalidKernel(Exception):
    """A fault of the code that built the kernel, never of the user's."""


def _need(condition: object, fault: str) -> None:
    if not condition:
        raise InvalidKernel(fault)


def _broadcasts(shape: Shape, to: Shape) -> bool:
    """As in a store, where the source may have more leading axes if their length is 1."""
    wanted = (*reversed(to), *[1] * len(shape))
    return all(own in (1, length) for own, length in zip(reversed(shape), wanted, strict=False))


def _verify_value(value: Value) -> None:
    _need(len(value.strides) == len(value.shape), "an array needs one stride for each axis")
    _need(all(length > 0 for length in value.shape), "an array is empty")
    _need(value.dtype.isnative, "an array is not in native byte order")
    strides = layout.broadcast_strides(value, value.shape)
    _need(not any(stride % value.dtype.alignment for stride in strides), "an array is not aligned")


def _has_its_dtypes(instruction: Instruction) -> bool:
    dtypes, result = instruction.dtypes, instruction.result.dtype
    if instruction.ufunc is None:
        others = {"where": (np.dtype(bool), result, result), "astype": (result,), "setitem": (result,)}
        return dtypes == others.get(instruction.op.name)
    try:
        return bool(instruction.ufunc.resolve_dtypes((*dtypes, result), casting="no"))
    except TypeError:
        return False


def _verify_elementwise(instruction: Instruction, operands: list[Value]) -> None:
    _need(instruction.op.kind is Kind.ELEMENTWISE and not instruction.attrs, "the op is not elementwise")
    _need(_has_its_dtypes(instruction), "the op has no loop for these arguments and dtypes")
    fits = all(_broadcasts(operand.shape, instruction.result.shape) for operand in operands)
    _need(fits, "an argument does not broadcast to the result")


def _verify_reduction(instruction: Instruction, operands: list[Value]) -> None:
    is_binary = instruction.ufunc and instruction.ufunc.nin == 2
    _need(is_binary and len(operands) == 1, "a reduction needs one argument and a binary ufunc")
    attrs, source = dict(instruction.attrs), operands[0]
    _need(list(attrs) == ["axis", "keepdims"], "a reduction needs the attrs axis and keepdims")
    in_order = tuple(axis for axis in range(len(source.shape)) if axis in attrs["axis"])
    _need(attrs["axis"] == in_order, "the axes are not a sorted tuple of the argument's axes")
    reduced = layout.reduction_layout(source.dtype, source, attrs["axis"], attrs["keepdims"])
    _need(instruction.result.shape == reduced.shape, "the result's shape is not what the axes leave")


def _verify_lookup(instruction: Instruction, operands: list[Value], table: Value) -> None:
    _need(len(operands) == 1 and operands[0].dtype.kind in "iu", "a lookup needs one array of integers")
    whole = layout.dense(instruction.result.dtype, (256 ** operands[0].dtype.itemsize,), [0])
    _need(table == whole, "the last input is not a table with an entry for each integer")
    _need(instruction.result.shape == operands[0].shape, "the result's shape is not the argument's")


def verify(kernel: Kernel) -> None:
    """Raises InvalidKernel for the first fault."""
    _need(kernel.instructions, "there is no instruction")
    results = [instruction.result for instruction in kernel.instructions]
    for value in filter(None, (*kernel.inputs, *results, kernel.target)):
        _verify_value(value)
    unused = set(range(len(kernel.inputs) + len(results) - 1))
    for number, instruction in enumerate(kernel.instructions, len(kernel.inputs)):
        args, result, is_last = instruction.args, instruction.result, instruction is kernel.root
        _need(all(0 <= arg < number for arg in args), "an argument is not an earlier value")
        _need(len(args) == len(instruction.dtypes), "an instruction needs one dtype for each argument")
        operands = [kernel.value(arg) for arg in args]
        unused -= set(args)
        if instruction.op.kind is Kind.REDUCTION:
            _need(is_last, "a reduction is not last")
            _verify_reduction(instruction, operands)
        elif instruction.op.name == "take":
            _verify_lookup(instruction, operands, kernel.inputs[-1])
            unused.discard(len(kernel.inputs) - 1)
        else:
            _verify_elementwise(instruction, operands)
        is_stored = is_last and kernel.target
        _need(is_stored or layout.is_contiguous(result, layout.stride_order(result)), "a result has gaps")
    _need(not unused, "a value is never used")
    if kernel.target:
        _need(_broadcasts(results[-1].shape, kernel.target.shape), "the result does not fit the target")
