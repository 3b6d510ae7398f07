"""The order of an array's axes in memory, chosen as NumPy chooses it."""

from collections.abc import Iterable, Sequence

from nbdispatch.program.ir import DType, Shape, Value


def broadcast_strides(value: Value, shape: Shape) -> Shape:
    """The strides with which `value` is read over `shape`: zero along an axis where it repeats.

    A value that is stored may have more leading axes than its target.
    """
    own = [stride if length != 1 else 0 for length, stride in zip(value.shape, value.strides, strict=True)]
    return ((0,) * len(shape) + tuple(own))[len(own) :]


def axis_order(shape: Shape, operands: Iterable[Value]) -> list[int]:
    """The axes, outermost first, as NumPy's iterator visits them. Where operands disagree, C order wins."""
    strides = [broadcast_strides(operand, shape) for operand in operands]
    inner_first: list[int] = []
    for axis in reversed(range(len(shape))):
        position = len(inner_first)
        for index in reversed(range(position)):
            other = inner_first[index]
            votes = [abs(s[other]) > abs(s[axis]) for s in strides if s[axis] and s[other]]
            if not all(votes):
                break
            if votes:
                position = index
        inner_first.insert(position, axis)
    return inner_first[::-1]


def dense(dtype: DType, shape: Shape, order: Sequence[int]) -> Value:
    """An array without gaps whose axes lie in `order`, outermost first."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return Value(dtype, shape, tuple(strides))


def is_contiguous(value: Value, order: Sequence[int]) -> bool:
    step = value.dtype.itemsize
    for axis in reversed(order):
        if value.shape[axis] != 1 and value.strides[axis] != step:
            return False
        step *= value.shape[axis]
    return True


def stride_order(value: Value) -> list[int]:
    """The axes by falling stride."""
    return sorted(range(len(value.shape)), key=lambda axis: -abs(value.strides[axis]))


def _plain_order(ndim: int, arrays: Sequence[Value]) -> range | None:
    """C's order or else Fortran's, if all the arrays are contiguous in it."""
    for order in range(ndim), range(ndim - 1, -1, -1):
        if all(is_contiguous(array, order) for array in arrays):
            return order
    return None


def copy_layout(dtype: DType, source: Value) -> Value:
    """The result of `astype` and of `copy(order="K")`."""
    return dense(dtype, source.shape, _plain_order(len(source.shape), [source]) or stride_order(source))


def ufunc_layout(dtype: DType, shape: Shape, operands: Sequence[Value], *, uncast: bool) -> Value:
    """The result of a ufunc or of `where`.

    A ufunc skips its iterator for operands that need no cast and are contiguous alike, which shows
    in the strides of axes of length 1.
    """
    arrays = [operand for operand in operands if operand.shape]
    is_alike = uncast and all(array.shape == shape for array in arrays)
    order = _plain_order(len(shape), arrays) if is_alike else None
    return dense(dtype, shape, order or axis_order(shape, arrays))


def reduction_layout(dtype: DType, source: Value, axes: Shape, keepdims: bool) -> Value:
    order = axis_order(source.shape, [source])
    if keepdims:
        return dense(dtype, tuple(1 if a in axes else n for a, n in enumerate(source.shape)), order)
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    shape = tuple(source.shape[axis] for axis in kept)
    return dense(dtype, shape, [kept.index(axis) for axis in order if axis in kept])


def may_overlap_itself(value: Value) -> bool:
    """Whether two elements might share an address, as in a broadcast or a sliding window."""
    extent = value.dtype.itemsize
    for axis in reversed(stride_order(value)):
        if value.shape[axis] > 1:
            if abs(value.strides[axis]) < extent:
                return True
            extent += abs(value.strides[axis]) * (value.shape[axis] - 1)
    return False
