"""What runs on a worker: one chunk of a formula, as one fused kernel."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends import interpret
from nbdispatch.backends.base import Launch
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.ops import registry
from nbdispatch.ops.loops import Loop
from nbdispatch.program import layout
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import DType, Kernel, Shape, Value
from nbdispatch.reasons import Refusal


class Term(NamedTuple):
    """An elementwise instruction without a shape. An argument is a leaf's number, or ~n for term n."""

    op: str
    ufunc: np.ufunc | None
    args: tuple[int, ...]
    dtypes: tuple[DType, ...]
    dtype: DType


class Reduction(NamedTuple):
    """A chunk's share of a reduction. It keeps its axes."""

    op: str | None
    """None for one that the fused engine does not have."""
    ufunc: np.ufunc
    axes: Shape
    dtype: DType


class ChunkWork(NamedTuple):
    leaves: tuple[DType, ...]
    terms: tuple[Term, ...]
    reduction: Reduction | None


def _kernel(work: ChunkWork, shape: Shape, inputs: tuple[Value, ...]) -> Kernel:
    builder, order = KernelBuilder(inputs), layout.axis_order(shape, inputs)
    for term in work.terms:
        loop, result = Loop(term.ufunc, term.dtypes, term.dtype), layout.dense(term.dtype, shape, order)
        builder.apply(registry.find(term.op), loop, builder.numbers(term.args), result=result)
    if reduction := work.reduction:
        if reduction.op is None:
            raise Refusal(reasons.NO_KERNEL)
        loop = Loop(reduction.ufunc, (reduction.dtype,), reduction.dtype)
        builder.reduce(registry.find(reduction.op), loop, reduction.axes, keepdims=True)
    return builder.finish()


@lru_cache(maxsize=256)
def _prepare(work: ChunkWork, shape: Shape, inputs: tuple[Value, ...]) -> Launch | None:
    try:
        return FusedBackend(threads=1).prepare(_kernel(work, shape, inputs))
    except Refusal:
        return None


def _evaluate(work: ChunkWork, shape: Shape, operands: Sequence[Any]) -> Any:
    if not work.terms and not work.reduction:
        return np.array(operands[0])
    inputs = tuple(map(Value.of, operands))
    try:
        if launch := _prepare(work, shape, inputs):
            return launch(*operands)
    except Refusal:
        pass
    if reduction := work.reduction:
        source = _evaluate(work._replace(reduction=None), shape, operands) if work.terms else operands[0]
        return reduction.ufunc.reduce(source, axis=reduction.axes, dtype=reduction.dtype, keepdims=True)
    return interpret.evaluate(_kernel(work, shape, inputs), operands)


def _operand(shape: Shape, piece: Any, dtype: DType) -> Any:
    if isinstance(piece, np.generic):
        return piece
    array = np.asarray(piece, dtype)
    return np.broadcast_to(array if array.flags.aligned else array.copy(), shape)


def run_chunk(work: ChunkWork, shape: Shape, *pieces: Any) -> Any:
    """`pieces` has each leaf's part in the chunk."""
    with np.errstate(all="ignore"):
        return _evaluate(work, shape, list(map(partial(_operand, shape), pieces, work.leaves)))
