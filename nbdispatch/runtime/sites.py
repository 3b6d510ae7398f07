"""From the ops that the hooks have gathered to a typed kernel."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops import loops
from nbdispatch.ops.op import Kind, Pairs
from nbdispatch.program import layout
from nbdispatch.program.estimates import loop_seconds
from nbdispatch.program.ir import Instruction, Kernel, Place, Shape, Value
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


def _check_special() -> Reason | None:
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
        check=_check_special if spelling.op.name.startswith("special.") else None,
        seconds=loop_seconds(spelling.op, loop.ufunc, loop.dtypes),
        spelling=spelling,
        loop=loop,
        place=place,
    )


def type_of(array: Any) -> Value:
    """An array that is not in memory counts as being in C order."""
    if isinstance(array, np.ndarray):
        return Value(array.dtype, array.shape, array.strides)
    return layout.dense(array.dtype, tuple(array.shape), range(array.ndim))


def _result(node: Node, loop: loops.Loop, operands: list[Value]) -> tuple[Value, Pairs]:
    spelling = node.typed.spelling
    if node.typed.reduces:
        attrs = spelling.attrs or (("axis", tuple(range(len(node.shape)))), ("keepdims", False))
        return layout.reduction_layout(loop.result, operands[0], attrs[0][1], attrs[1][1]), attrs
    if node.reused >= 0:
        return operands[node.reused], ()
    if len(operands) == 1 and loop.ufunc is None:
        return layout.copy_layout(loop.result, operands[0]), ()
    uncast = loop.ufunc is not None and all(o.dtype == d for o, d in zip(operands, loop.dtypes, strict=True))
    return layout.ufunc_layout(loop.result, node.shape, operands, uncast=uncast), ()


def make_kernel(nodes: Iterable[Node], leaves: Sequence[Any], has_target: bool) -> Kernel:
    count = len(leaves) - has_target
    values: dict[int, Value] = {}
    instructions = []
    for number, node in enumerate(nodes, count):
        loop = node.typed.loop
        args = [ref if ref >= 0 else count + ~ref for ref in node.operands]
        for arg, dtype in zip(args, loop.dtypes, strict=True):
            if arg < count:
                values[arg] = type_of(leaves[arg]) if getattr(leaves[arg], "ndim", 0) else Value(dtype)
        values[number], attrs = _result(node, loop, [values[arg] for arg in args])
        if node.reused == 1:
            args.reverse()
        op, place = node.typed.spelling.op, node.typed.place
        instructions.append(
            Instruction(op, loop.ufunc, tuple(args), loop.dtypes, values[number], attrs, place)
        )
    inputs = tuple(values[number] for number in range(count))
    return Kernel(inputs, tuple(instructions), type_of(leaves[-1]) if has_target else None)
