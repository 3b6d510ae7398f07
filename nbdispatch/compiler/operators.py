"""An operator on any values, and their truth."""

import operator
from typing import Any

import numpy as np

from nbdispatch.compiler import arithmetic, containers, elementwise, products
from nbdispatch.compiler.arithmetic import COMPARISONS, Operator
from nbdispatch.compiler.boxes import (
    as_number,
    call_pure,
    check_lengths,
    composite,
    constant,
    evaluated,
    search,
)
from nbdispatch.compiler.context import Context, Unsupported
from nbdispatch.compiler.conversions import is_nonzero
from nbdispatch.compiler.types import BOOL, CHAR, NANS, NONE, NUMBERS, POINTER, STR, UNION, instance
from nbdispatch.compiler.values import Typed
from nbdispatch.ops import loops
from nbdispatch.ops.registry import registry
from nbdispatch.ops.tables import OPERATORS
from nbdispatch.reasons import Refusal
from nbdispatch.runtime.unbound import UNBOUND

_UFUNCS: dict[Operator, Any] = {row.function: registry[name].function for name, row in OPERATORS.items()}
_HASHED = (*containers.DICTS, instance(set), instance(frozenset))


def as_bool(condition: str, example: Any = UNBOUND) -> Typed:
    known = {"true": True, "false": False}.get(condition, UNBOUND)
    return Typed(BOOL, [condition], example, constant=known)


def _truth_of_one(c: Context, value: Typed) -> Typed:
    kind = value.type
    if kind.is_number:
        return as_bool(is_nonzero(c, value))
    if kind == NONE or kind.form == "FUNCTION":
        return constant(c, kind != NONE)
    if kind.is_array or kind.of in NUMBERS:
        return call_pure(c, operator.truth, [value], examples=[True])
    if (
        kind.form == "INSTANCE"
        and not containers.is_sequence(c, value)
        and kind not in containers.OTHER_SIZED
    ):
        if any(
            containers.class_member(c, kind, name).example is not UNBOUND for name in ("__bool__", "__len__")
        ):
            raise Unsupported(f"the truth of a {kind}")
        return constant(c, True)
    if kind == instance(np.ndarray):
        raise Unsupported("the truth of an unusual array")
    return as_bool(is_nonzero(c, containers.length(c, value)))


def truth(c: Context, value: Typed) -> str:
    value = as_number(c, value)
    registers = {(each.type.parts, *each.parts) for each in value.options}
    if len(registers) == 1 and all(each.type.is_number for each in value.options):
        value = value.options[0]
    return str(c.each([value], lambda option: _truth_of_one(c, option)).part)


def _of_arrays(c: Context, op: Operator, operands: list[Typed]) -> Typed | None:
    ufunc = _UFUNCS[op]
    if op is operator.matmul:
        return products.matmul(c, *(elementwise.computed(c, each) for each in operands))
    if op is operator.pow and operands[0].type.is_array:
        exponent = operands[1].constant
        if exponent is UNBOUND:
            return None
        types = (
            loops.Operand(np.dtype(operands[0].type.of), False),
            loops.Operand(np.dtype(type(exponent)), True),
        )
        try:
            ufunc = loops.resolve(registry["power"], (), types, None, exponent).ufunc
        except Refusal:
            return None
    return elementwise.apply(c, ufunc, operands[: ufunc.nin])


def _code_of(value: Typed) -> str:
    is_character = type(value.constant) is str and len(value.constant) == 1
    return value.part if value.type is CHAR else str(ord(value.constant)) if is_character else ""


def _by_objects(c: Context, op: Operator, operands: list[Typed]) -> Typed:
    operands = [elementwise.computed(c, each) for each in operands]
    first = operands[0]
    if op in COMPARISONS and all(codes := list(map(_code_of, operands))):
        test = COMPARISONS[op] if op in (operator.eq, operator.ne) else "s" + COMPARISONS[op]
        return as_bool(c.pure(f"icmp {test} i64 {codes[0]}, {codes[1]}"))
    if op in (operator.eq, operator.ne) and all(each.type == STR for each in operands):
        are_equal = c.emit(
            c.call_text("are_equal_texts", "i32", *((POINTER, each.part) for each in operands))
        )
        return as_bool(c.emit(f"icmp {'ne' if op is operator.eq else 'eq'} i32 {are_equal}, 0"))
    if op is operator.add and all(
        each.type.form == "COMPOSITE" and each.type.of is tuple for each in operands
    ):
        return composite(tuple, [item for each in operands for item in each.items])
    if op in (operator.pow, operator.lshift) and all(each.type.of is int for each in operands):
        return call_pure(c, op, operands, examples=[1, 2**64, *[0.5] * (op is operator.pow)])
    sequences = [n for n, each in enumerate(operands) if each.type.of in (list, tuple, str)]
    if op is operator.mul and sequences:
        check_lengths(c, [each for n, each in enumerate(operands) if n not in sequences])
    is_joined = (
        len(sequences) == 2 if op is operator.add else op is operator.mul and operands[-1].type.of is int
    )
    if is_joined and first.type.of in (list, tuple):  # which looks at no item
        return call_pure(
            c, op, operands, unchecked=3, examples=[evaluated(op, *(each.example for each in operands))]
        )
    if all(each.type.of is int for each in operands) and op not in (*COMPARISONS, operator.truediv):
        return call_pure(c, op, operands, examples=[1, 2**64])
    return call_pure(c, op, operands)


def natively(c: Context, op: Operator, operands: list[Typed]) -> Typed | None:
    """It may be an array expression that waits."""
    operands = operands if op is operator.pos else [as_number(c, each) for each in operands]
    if any(each.type.is_array for each in operands):
        return _of_arrays(c, op, operands)
    if not all(option.type.is_number for each in operands for option in each.options):
        return None
    if len(operands) == 2:
        return arithmetic.binary(c, op, *operands)
    return None if operands[0].type is UNION else arithmetic.unary(c, op, operands[0])


def apply(c: Context, op: Operator, *operands: Typed) -> Typed:
    if result := natively(c, op, list(operands)):
        return result
    if all(each.type is not UNION for each in operands):
        return _by_objects(c, op, list(operands))
    computed = [elementwise.computed(c, each) for each in operands]
    joined: Typed = c.each(computed, lambda *options: elementwise.settled(c, apply(c, op, *options)))
    return joined


def is_same(c: Context, left: Typed, right: Typed) -> Typed:
    if left.type.form == "CONSTANT" or type(left.constant) is bool:
        left, right = right, left
    if (
        left.type is UNION
        and right.type.form == "CONSTANT"
        and all(each.type.form != "OBJECT" for each in left.items)
    ):
        return as_bool(c.has_type(left, right.type))

    def compare(first: Typed, second: Typed) -> Typed:
        if first.type.is_reference and second.type.is_reference:
            return as_bool(c.pure(f"icmp eq i8* {first.part}, {second.part}"))
        if first.type is BOOL and second.type is BOOL:
            return as_bool(c.pure(f"icmp eq i1 {first.part}, {second.part}"))
        if first.type.is_number and second.type in NANS:
            c.guard(c.is_nan(as_number(c, second)), f"a test of identity on a {first}")
            return constant(c, False)
        if "OBJECT" in (first.type.form, second.type.form) or not (
            second.type.form == "CONSTANT" or second.type is BOOL
        ):
            raise Unsupported(f"a test of identity on a {first}")
        return constant(c, first.type == second.type)

    result: Typed = c.each([left, right], compare)
    return result


def contains(c: Context, item: Typed, container: Typed) -> Typed:
    def look_in(item: Typed, container: Typed) -> Typed:
        is_exact = item.type.of is str or (item.type.is_number and item.type.kind in "biu")
        if item.type is CHAR and container.type == STR and container.constant is not UNBOUND:
            container = composite(tuple, [constant(c, each) for each in container.constant])
        if is_exact and containers.is_spelled_out(container):
            result = "false"
            for each in container.items:
                result = c.pure(f"or i1 {result}, {truth(c, apply(c, operator.eq, each, item))}")
            return as_bool(result)
        is_hashed = container.type in _HASHED
        if (
            item.type.is_number and item.type.kind in "fc" and not container.type.is_array
        ):  # a NaN is found by identity
            c.guard(truth(c, apply(c, operator.eq, item, item)), "a search for a NaN")
        if (
            container.type.of not in (list, tuple, str, range)
            and not container.type.is_array
            and not is_hashed
        ):
            raise Unsupported(f"a search in a {container}")
        if is_hashed:
            c.spend(20)
            c.spare(15)
            finder = "find_item" if container.type in containers.DICTS else "find_member"
            return as_bool(search(c, finder, [container, item])[1])
        return call_pure(c, operator.contains, [container, item], examples=[True])

    result: Typed = c.each([item, container], look_in)
    return result
