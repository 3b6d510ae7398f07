"""Arrays known by type alone. Ufuncs and operators on them build a tree, and a tree becomes a kernel."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbdispatch import reasons
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.op import Kind, Op, Pairs
from nbdispatch.ops.registry import of_ufunc, registry
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import DType, Kernel, Shape, Value
from nbdispatch.reasons import Refusal


@dataclass(frozen=True, eq=False)
class Expression(np.lib.mixins.NDArrayOperatorsMixin):
    dtype: DType
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> "Operation":
        return apply(ufunc, *args, **kwargs)


@dataclass(frozen=True, eq=False)
class Slot(Expression):
    """A call's array with this number, or a view that starts `offset` bytes after it."""

    strides: Shape
    number: int
    offset: int = 0

    @property
    def value(self) -> Value:
        return Value.of(self)

    def __getitem__(self, index: Any) -> "Slot":
        """Basic indexing, done by NumPy on an array that is never read."""
        outline = np.lib.stride_tricks.as_strided(np.empty(1, self.dtype), self.shape, self.strides)
        items = index if isinstance(index, tuple) else (index,)
        view = outline[items if any(item is ... for item in items) else (*items, ...)]
        if not view.size:
            raise Refusal(reasons.EMPTY)
        offset = self.offset + view.ctypes.data - outline.ctypes.data
        return replace(self, shape=view.shape, strides=view.strides, offset=offset)

    def part(self, which: int) -> "Slot":
        """The real (0) or imaginary (1) parts of complex numbers."""
        dtype = np.finfo(self.dtype).dtype
        return replace(self, dtype=dtype, offset=self.offset + which * dtype.itemsize)


@dataclass(frozen=True, eq=False)
class Operation(Expression):
    op: Op
    ufunc: np.ufunc | None
    args: tuple[Any, ...]
    dtypes: tuple[DType, ...]
    attrs: Pairs = ()


@dataclass(frozen=True, eq=False)
class Spread:
    """A scalar or an array, to be broadcast to a shape."""

    source: Any
    shape: Shape


class Store(NamedTuple):
    target: Slot
    source: Any


class BoundKernel(NamedTuple):
    """A kernel, and the slots and scalars that its launch takes."""

    kernel: Kernel
    operands: tuple[Any, ...]


def _shape(*operands: Any) -> Shape:
    return np.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in operands))


def convert(scalar: Any, dtype: DType) -> Any:
    try:
        with np.errstate(all="raise"):
            return np.array(scalar, dtype)[()]
    except (ArithmeticError, TypeError, ValueError):
        raise Refusal(reasons.SCALAR_DOES_NOT_FIT) from None


def apply(ufunc: np.ufunc, *args: Any, dtype: Any = None) -> Operation:
    # Python's numbers are weak: they take the type of the arrays they meet.
    types = [type(arg) if type(arg) in (int, float, complex) else common_dtype(arg) for arg in args]
    signature = (*[None] * ufunc.nin, None if dtype is None else np.dtype(dtype))
    *dtypes, result = ufunc.resolve_dtypes((*types, None), signature=signature)
    return Operation(result, _shape(*args), of_ufunc(ufunc), ufunc, args, tuple(dtypes))


def common_dtype(*operands: Any) -> DType:
    return np.result_type(
        *(operand.dtype if isinstance(operand, Expression) else operand for operand in operands)
    )


def cast(operand: Any, dtype: DType) -> Operation:
    return Operation(dtype, _shape(operand), registry["astype"], None, (operand,), (dtype,))


def where(condition: Any, x: Any, y: Any, dtype: DType | None = None) -> Operation:
    dtype = common_dtype(x, y) if dtype is None else dtype
    args = (condition, x, y)
    return Operation(dtype, _shape(*args), registry["where"], None, args, (np.dtype(bool), dtype, dtype))


@functools.cache
def _reduction(ufunc: np.ufunc) -> Op:
    return Op(f"{ufunc.__name__}.reduce", ufunc.reduce, Kind.REDUCTION)


def reduced(
    ufunc: np.ufunc, operand: Expression, axis: Any = None, keepdims: Any = False, op: Op | None = None
) -> Operation:
    """A reduction, which must be the root of its tree. It accumulates in the dtype of the result."""
    axes = tuple(range(operand.ndim) if axis is None else sorted(normalize_axis_tuple(axis, operand.ndim)))
    shape = tuple(1 if a in axes else n for a, n in enumerate(operand.shape) if keepdims or a not in axes)
    attrs = (("axis", axes), ("keepdims", bool(keepdims)))
    return Operation(
        operand.dtype, shape, op or _reduction(ufunc), ufunc, (operand,), (operand.dtype,), attrs
    )


def lower(tree: Any, result: Value, target: Slot | None = None) -> BoundKernel:
    """The kernel that computes `tree` as an array of type `result`."""
    reduces = isinstance(tree, Operation) and tree.op.kind is Kind.REDUCTION
    root = tree if reduces else cast(tree.source if isinstance(tree, Spread) else tree, result.dtype)
    leaves: dict[int, Any] = {}
    operations: dict[int, tuple[Operation, list[Any]]] = {}

    def visit(operation: Operation) -> None:
        pairs = zip(operation.args, operation.dtypes, strict=True)
        args = [arg if isinstance(arg, Expression) else convert(arg, dtype) for arg, dtype in pairs]
        for arg in args:
            if not isinstance(arg, Operation):
                leaves[id(arg)] = arg
            elif id(arg) not in operations:
                visit(arg)
        operations[id(operation)] = operation, args

    visit(root)
    builder = KernelBuilder(map(Value.of, leaves.values()))
    numbers = {key: number for number, key in enumerate(leaves)}
    for key, (operation, args) in operations.items():
        op, given = operation.op, result if operation is root else None
        if op.kind is Kind.REDUCTION:
            loop = Loop(operation.ufunc, (result.dtype,), result.dtype)
            builder.reduce(op, loop, **dict(operation.attrs), result=given)
        else:
            loop = Loop(operation.ufunc, operation.dtypes, operation.dtype)
            numbers[key] = builder.apply(op, loop, [numbers[id(arg)] for arg in args], result=given)
    if target is None:
        return BoundKernel(builder.finish(), tuple(leaves.values()))
    return BoundKernel(builder.finish(target.value), (*leaves.values(), target))
