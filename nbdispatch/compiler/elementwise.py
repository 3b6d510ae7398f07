"""Ufuncs on small arrays and on numbers. Exact ones wait, and so fuse; the others call NumPy's own loop."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nbdispatch.backends.fused import native
from nbdispatch.compiler import views
from nbdispatch.compiler.boxes import as_number, boxed, check_size, composite, constant, with_example
from nbdispatch.compiler.context import FLOAT_WARNING, Context, Unsupported
from nbdispatch.compiler.conversions import check_float, converted
from nbdispatch.compiler.kernels import LANES, TEMPLATES, Step, kernel_text
from nbdispatch.compiler.types import FACTS, FLOAT64, LIST, NP_BOOL, NUMBERS, UNION, Type, array
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.unbound import UNBOUND

_OBSTACLE = "array arithmetic that warns, raises or has an unusual layout"


def _lesson(c: Context) -> tuple[Any, ...]:
    return "by NumPy", c.scope.key, c.scope.pending[0].lineno


@cache
def _loop_types(ufunc: np.ufunc, types: tuple[Type, ...]) -> list[Type] | None:
    given = [kind.of if kind.form in ("INT", "FLOAT", "COMPLEX") else np.dtype(kind.of) for kind in types]
    try:
        dtypes = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        return None
    return [NUMBERS[each.type] for each in dtypes] if all(each.type in NUMBERS for each in dtypes) else None


@cache
def loop_of(ufunc: np.ufunc, *types: Type) -> dict[str, int] | None:
    """As the members of an operation."""
    codes = [np.dtype(kind.of).char for kind in types]
    signature = f"{''.join(codes[:-1])}->{codes[-1]}"
    found = signature in ufunc.types and hooks.ufunc_loop(ufunc, ufunc.types.index(signature))
    return {"loop": found[0], "data": found[1]} if found else None


def _lazy(name: str, element: Type, operands: Sequence[Typed]) -> Typed:
    kind = Type("LAZY", element.of, max(operand.type.ndim for operand in operands))
    leaves = sum(operand.details.get("leaves", 1) for operand in operands)
    return Typed(kind, items=operands, details={"name": name, "leaves": leaves})


def cast(value: Typed, to: Type) -> Typed | None:
    """Of an array, where no value can be out of range."""
    if value.type.of is to.of:
        return value
    is_safe = np.can_cast(value.type.of, to.of) or value.type.kind == to.kind == "f"
    if not is_safe or "c" in (value.type.kind, to.kind):
        return None
    return with_example(_lazy("cast", to, [value]), lambda example: example.astype(to.of), value)


def _flattened(value: Typed, leaves: list[Typed], steps: list[tuple[Typed, list[int]]]) -> int:
    """The number of a leaf, or the inverse of a step's."""
    if value.type.form != "LAZY":
        if value not in leaves:
            leaves.append(value)
        return leaves.index(value)
    steps.append((value, [_flattened(item, leaves, steps) for item in value.items]))
    return -len(steps)


def _run(c: Context, operands: Sequence[Typed], result: Type, target: Typed | None, **details: Any) -> Any:
    size = max(np.size(each.example) for each in (*operands, *filter(None, [target])))
    c.spend(30 + size // 2)
    if target:
        views.require_writable(c, target)
        c.flush()
        details["target"] = c.argument(target)
    operation = c.operation(list(map(c.argument, operands)), [result], **details)
    c.succeeds(
        c.call_helper("elementwise", operation),
        _OBSTACLE,
        None if target and not details.get("may_raise") else _lesson(c),
    )
    return operation


def _run_fused(c: Context, value: Typed, target: Typed | None = None) -> hooks.Operation:
    leaves: list[Typed] = []
    nodes: list[tuple[Typed, list[int]]] = []
    _flattened(value, leaves, nodes)
    steps = [
        Step(
            node.details["name"], [arg if arg >= 0 else len(leaves) + ~arg for arg in args], node.type.element
        )
        for node, args in nodes
    ]
    shape = (target or value).example.shape
    kind = array(value.type, len(shape))
    may_raise = any(each.type.kind == "f" for each in (*leaves, *(node for node, _ in nodes)))
    is_flat = len(shape) == 1 or all(leaf.type.form != "VIEW" for leaf in leaves)
    if (
        len(steps) == 1 and steps[0].name != "cast" and is_flat and not target
    ):  # then there is nothing to compile
        types = [each.type.element for each in (*value.items, value)]
        if all(np.shape(leaf.example) in ((), shape) for leaf in leaves) and (
            loop := loop_of(getattr(np, steps[0].name), *types)
        ):
            single: hooks.Operation = _run(c, value.items, kind, None, may_raise=may_raise, **loop)
            return single
    repeated = {
        n
        for n, leaf in enumerate(leaves)
        if np.shape(leaf.example)[-1:] in ((), (1,)) and (shape[-1] > 1 or not leaf.type.ndim)
    }
    text = kernel_text(
        [leaf.type for leaf in leaves],
        steps,
        repeated,
        np.prod(shape) >= LANES,
        len(shape) > 1,
        c.declarations,
    )
    operation: hooks.Operation = _run(c, leaves, kind, target, may_raise=may_raise, has_rows=True)
    c.kernels.setdefault(text, []).append(operation)
    return operation


def computed(c: Context, value: Typed) -> Typed:
    """With no expression that waits."""
    if value.type.form == "COMPOSITE" and any(item.items for item in value.items):
        return composite(value.type.of, [computed(c, item) for item in value.items])
    if value.type.form != "LAZY":
        return value
    return c.read_slot(_run_fused(c, value).out, {array(value.type, value.type.ndim): value.example})


def settled(c: Context, value: Typed) -> Typed:
    """As a variable can hold it: whatever has an identity is an object."""
    if value.type.form == "COMPOSITE":
        if value.type.of is list:
            return boxed(c, computed(c, value), LIST)
        items = [settled(c, item) for item in value.items]
        return value if items == list(value.items) else composite(value.type.of, items)
    return views.as_object(c, value) if value.type.form == "VIEW" else computed(c, value)


def copied(c: Context, value: Typed, is_in_c_order: bool) -> Typed:
    check_size(c, value.example)
    kind = array(value.type, value.type.ndim)
    operation = _run(c, [computed(c, value)], kind, None, is_final=is_in_c_order)
    return c.read_slot(operation.out, {kind: value.example.copy("C" if is_in_c_order else "K")})


def store(c: Context, target: Typed, value: Typed) -> None:
    """Into a whole array or view."""
    check_size(c, target.example)
    source = (
        cast(value, target.type.element) if value.type.is_array else converted(c, value, target.type.element)
    )
    if not source or source.type.ndim > target.type.ndim:
        raise Unsupported(f"a store of {value} into {target}")
    if source.type.form == "LAZY" and source is value:
        _run_fused(c, source, target)
    else:
        _run(c, [computed(c, source)], array(target.type, target.type.ndim), target, copies_view=True)
    c.effect()


def _on_numbers(c: Context, ufunc: np.ufunc, operands: Sequence[Typed], result: Type) -> Typed | None:
    first = operands[0]
    width = first.type.parts[0]
    if first.type is FLOAT64 and ufunc in (np.sqrt, np.absolute, np.floor, np.ceil):
        name = "fabs" if ufunc is np.absolute else ufunc.__name__
        part = c.intrinsic(f"{name}.f64", width, (width, first.part))
        if ufunc is np.sqrt:
            check_float(c, width, part, [first.part], c.watched, passed=1)
        return Typed(result, [part])
    if first.type.kind == "f" and ufunc in (np.isfinite, np.isnan):
        is_nan = ufunc is np.isnan
        return Typed(
            NP_BOOL,
            [
                c.pure(f"fcmp uno {width} {first.part}, {first.part}")
                if is_nan
                else c.is_finite(width, first.part)
            ],
        )
    if not (loop := _safe_loop(ufunc, operands, result)):
        return None
    operation = c.operation([c.argument(operand) for operand in operands], [result], **loop)
    c.succeeds(c.call_helper("scalar_loop", operation), FLOAT_WARNING)
    c.spend(20)
    return c.read_slot(operation.out, {result: UNBOUND})


def _safe_loop(ufunc: np.ufunc, operands: Sequence[Typed], result: Type) -> dict[str, int] | None:
    """The loop for powers of integers may raise. That for floats depends on how an exponent broadcasts."""
    if ufunc is np.power and (result.kind in "iu" or operands[1].type.is_array):
        return None
    return loop_of(ufunc, *(operand.type.element for operand in operands), result)


def apply(c: Context, ufunc: np.ufunc, operands: Sequence[Typed]) -> Typed | None:
    """None for what NumPy itself must do. A union will do if all its types lead to one loop."""
    operands = [as_number(c, operand) for operand in operands]
    has_arrays = any(operand.type.is_array for operand in operands)
    if has_arrays:
        check_size(c, *(operand.example for operand in operands))
    if (
        len(operands) != ufunc.nin
        or ufunc.nout != 1
        or ufunc.signature
        or (has_arrays and c.knows(*_lesson(c)))
    ):
        return None
    if not all(each.type.is_number or each.type.is_array for operand in operands for each in operand.options):
        return None
    found = _loop_types(ufunc, tuple(operand.options[0].type for operand in operands))
    if any(each.type.is_array for operand in operands if operand.type is UNION for each in operand.items):
        return None
    choices = itertools.product(*([each.type for each in operand.options] for operand in operands))
    if any(_loop_types(ufunc, choice) != found for choice in choices):
        return None
    if not found:
        return None
    *types, result = found
    typed = [
        cast(each, to) if each.type.is_array else converted(c, each, to)
        for each, to in zip(operands, types, strict=True)
    ]
    inputs = [each for each in typed if each]
    if len(inputs) < len(typed):
        return None
    value: Typed | None
    if not has_arrays:
        value = _on_numbers(c, ufunc, inputs, result)
    elif ufunc.__name__ in TEMPLATES.get(types[0].kind, ()) and len(set(types)) == 1:
        is_full = sum(each.details.get("leaves", 1) for each in inputs) > FACTS["MOST_ARGS"]
        value = _lazy(ufunc.__name__, result, [computed(c, each) for each in inputs] if is_full else inputs)
    elif loop := _safe_loop(ufunc, inputs, result):
        c.spend(_broadcast_size(inputs))
        c.spare(3 * _broadcast_size(inputs))
        kind = array(result, max(each.type.ndim for each in inputs))
        operation = _run(
            c,
            [computed(c, each) for each in inputs],
            kind,
            None,
            may_raise=True,
            forwards_only=True,
            shortcut=0 if native.MISSING else native.engine().SHARE_OUT,
            **loop,
        )
        value = c.read_slot(operation.out, {kind: UNBOUND})
    else:
        return None
    if value and has_arrays and _broadcast_size(inputs) >= c.limit:
        check_size(c, np.broadcast_to(0, c.limit))
    c.spare(500 + _broadcast_size(inputs) // 2)
    return value and with_example(value, ufunc, *inputs)


def _broadcast_size(operands: Sequence[Typed]) -> int:
    try:
        return np.broadcast(*(operand.example for operand in operands)).size
    except ValueError:
        return 0


_LITERALS = (np.bool, np.int64, np.float32, np.float64, np.complex128)


def literal_array(c: Context, value: Typed, element: Type | None = None) -> Typed | None:
    """Of nested lists or tuples of numbers that the source spells out."""
    shape, leaves = [], [value]
    while all(each.type.form == "COMPOSITE" and each.type.of in (list, tuple) for each in leaves):
        if len({len(each.items) for each in leaves}) > 1 or not leaves[0].items:
            return None
        shape.append(len(leaves[0].items))
        leaves = [item for each in leaves for item in each.items]
    leaves = [as_number(c, leaf) for leaf in leaves]
    if not shape or not all(option.type.is_number for leaf in leaves for option in leaf.options):
        return None
    if not element:  # which no union may change
        fixed = [leaf.type.of for leaf in leaves if leaf.type is not UNION]
        widest = np.result_type(*(option.type.of for leaf in leaves for option in leaf.options))
        is_settled = any(all(np.dtype(each.type.of) == widest for each in leaf.options) for leaf in leaves)
        if not (is_settled or (fixed and np.result_type(*fixed) == widest)) or widest.type not in _LITERALS:
            return None
        element = NUMBERS[widest.type]
    elements = [converted(c, leaf, element) for leaf in leaves]
    result = views.new_array(c, element, [constant(c, length) for length in shape], is_final=True)
    size = np.dtype(element.of).itemsize
    for n, each in enumerate(elements):
        for k, (kind, part) in enumerate(zip(element.parts, each.parts, strict=True)):
            c.store(views.data_of(c, result), n * size + 8 * k, kind, part)
    result.example = np.array([each.example for each in elements], element.of).reshape(shape)
    return result
