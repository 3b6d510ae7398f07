"""From the ops that the hooks have gathered to a typed kernel."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops import loops
from nbdispatch.ops.op import Kind
from nbdispatch.program import layout
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.estimates import loop_seconds
from nbdispatch.program.ir import Kernel, Place, Shape, Value
from nbdispatch.reasons import Reason, Refusal
from nbdispatch.runtime.native import hooks


class Node(NamedTuple):
    """One op of a site. An operand is the number of a leaf, or ~n for node n."""

    typed: "hooks.TypedOp"
    operands: tuple[int, ...]
    reused: int
    """The operand whose memory NumPy would compute into, or -1."""
    shape: Shape


def _operand(value: Any) -> loops.Operand:
    if type(value) in (int, float, complex):
        return loops.Operand(type(value), is_scalar=True)
    return loops.Operand(np.dtype(getattr(value, "dtype", bool)), is_scalar=not getattr(value, "ndim", 0))


def check_special() -> Reason | None:
    modes = sys.modules["scipy.special"].geterr()
    quiet = all(mode == "ignore" for error, mode in modes.items() if error != "memory")
    return None if quiet else reasons.SPECIAL_ERRSTATE


def make_typed(
    place: Place, spelling: "hooks.OpSpelling", values: Sequence[Any], target: Any, exponent: object
) -> "hooks.TypedOp":
    operands = tuple(map(_operand, values))
    if operands[0].is_scalar:
        exponent = None
    try:
        loop = loops.resolve(
            spelling.op, spelling.attrs, operands, None if target is None else target.dtype, exponent
        )
    except Refusal as refusal:
        return hooks.TypedOp(refusal=refusal.reason, spelling=spelling)
    limits = [
        loops.scalar_limits(dtype, operand.type)
        for dtype, operand in zip(loop.dtypes, operands, strict=False)
    ]
    if loop.ufunc is np.power and loop.result.kind == "i":
        limits[1] = (0, np.iinfo(loop.result).max)
    has_shortcuts = loop.ufunc in (np.power, loops.CLIP) and loop.result.kind in "fc"
    return hooks.TypedOp(
        dtype=loop.result,
        lowest=tuple(limit and limit[0] for limit in limits),
        highest=tuple(limit and limit[1] for limit in limits),
        stride_sensitive=loop.ufunc is not None and loops.depends_on_strides(loop.ufunc, loop.dtypes[0]),
        whole_from=1 if has_shortcuts else len(operands),
        reduces=spelling.op.kind is Kind.REDUCTION,
        reads_floats=loop.result.kind == "f" and all(dtype == loop.result for dtype in loop.dtypes),
        check=check_special if spelling.op.name.startswith("special.") else None,
        seconds=loop_seconds(spelling.op, loop.ufunc, loop.dtypes),
        spelling=spelling,
        loop=loop,
        place=place,
    )


def type_of(array: Any) -> Value:
    """An array that is not in memory counts as being in C order."""
    if isinstance(array, np.ndarray):
        return Value.of(array)
    return layout.dense(array.dtype, tuple(array.shape), range(array.ndim))


def make_kernel(nodes: Sequence[Node], leaves: Sequence[Any], has_target: bool) -> Kernel:
    node_loops: list[Any] = [node.typed.loop for node in nodes]
    read_as: dict[int, Any] = {}  # a scalar takes the dtype of the loop that reads it
    for node, loop in zip(nodes, node_loops, strict=True):
        read_as.update(zip(node.operands, loop.dtypes, strict=True))
    inputs = enumerate(leaves[: len(leaves) - has_target])
    builder = KernelBuilder(
        [type_of(leaf) if getattr(leaf, "ndim", 0) else Value(read_as[number]) for number, leaf in inputs]
    )
    for node, loop in zip(nodes, node_loops, strict=True):
        spelling, place = node.typed.spelling, node.typed.place
        if node.typed.reduces:
            builder.reduce(spelling.op, loop, **dict(spelling.attrs), place=place)
            continue
        args = builder.numbers(node.operands)
        if node.reused == 1:  # NumPy computes in the temporary, which becomes the left operand
            args.reverse()
        reused = builder.values[args[0]] if node.reused >= 0 else None
        builder.apply(
            spelling.op, loop, args, shape=node.shape, result=reused, place=place, origin=spelling.origin
        )
    return builder.finish(type_of(leaves[-1]) if has_target else None)
