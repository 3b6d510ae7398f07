"""Operators on numbers, with Python's or NumPy's rules. None is for what is left to their own code."""

import operator
import sys
from collections.abc import Callable
from functools import cache
from numbers import Number
from typing import Any

import numpy as np

from nbdispatch.compiler.boxes import evaluated, with_example
from nbdispatch.compiler.context import FLOAT_WARNING, Context
from nbdispatch.compiler.conversions import (
    ALL_FLAGS,
    OUT_OF_RANGE,
    ZERO,
    bits_of,
    check_float,
    check_underflow,
    converted,
    is_nonzero,
    is_within,
    limits,
    require_exact_as_float,
    resized,
)
from nbdispatch.compiler.emitter import real
from nbdispatch.compiler.types import BOOL, FACTS, FLOAT, FLOAT64, INT, NP_BOOL, NUMBERS, UNION, Type
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.unbound import UNBOUND

Operator = Callable[..., Any]
ZERO_DIVISOR = "a division by zero"
COMPARISONS: dict[Operator, str] = {
    getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_BASIC: dict[Operator, str] = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
}
_BITWISE: dict[Operator, str] = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_MIXES_REAL_AND_COMPLEX = sys.version_info >= (3, 14)


@cache
def result_type(op: Operator, *types: Type) -> Type | None:
    return NUMBERS.get(type(evaluated(op, *(kind.of(1) for kind in types))))


def require_no_overflow(c: Context, condition: str, kind: Type) -> None:
    if kind is INT:
        c.require(condition, "an int past 64 bits", c.by_objects)
    elif c.watched & FACTS["FLAG_OVERFLOW"]:
        c.require(condition, FLOAT_WARNING)


def checked(c: Context, name: str, kind: Type, left: str, right: str) -> str:
    """A sum, difference or product of integers."""
    width, sign = kind.parts[0], "s" if kind.kind == "i" else "u"
    if width == "i64" and sign == "s":
        corners = [getattr(operator, name)(a, b) for a in c.bounds_of(left) for b in c.bounds_of(right)]
        if min(corners) >= -(2**63) and max(corners) < 2**63:
            return c.bounded(c.pure(f"{name} i64 {left}, {right}"), min(corners), max(corners))
    pair = f"{{{width}, i1}}"
    result = c.intrinsic(f"{sign}{name}.with.overflow.{width}", pair, (width, left), (width, right))
    require_no_overflow(c, c.negated(c.pure(f"extractvalue {pair} {result}, 1")), kind)
    return c.pure(f"extractvalue {pair} {result}, 0")


def _floor_division(c: Context, op: Operator, kind: Type, left: Typed, right: Typed) -> str:
    width, a, b, divisor = kind.parts[0], left.part, right.part, right.constant
    is_quotient = op is operator.floordiv
    if divisor is not UNBOUND and divisor > 0 and not divisor & (divisor - 1):
        shift = f"{'a' if kind.kind == 'i' else 'l'}shr {width} {a}, {int(divisor).bit_length() - 1}"
        return (
            c.pure(shift)
            if is_quotient
            else c.bounded(c.pure(f"and {width} {a}, {divisor - 1}"), 0, int(divisor))
        )
    c.guard(is_nonzero(c, right), ZERO_DIVISOR)
    if kind.kind == "u":
        return c.emit(f"{'udiv' if is_quotient else 'urem'} {width} {a}, {b}")
    if divisor is UNBOUND or divisor == -1:
        c.guard(is_within(c, left, limits(kind)[0] + 1, limits(kind)[1]), OUT_OF_RANGE)
    rest = c.emit(f"srem {width} {a}, {b}")
    has_other_sign = c.pure(f"icmp slt {width} {c.pure(f'xor {width} {rest}, {b}')}, 0")
    is_short = c.both(c.pure(f"icmp ne {width} {rest}, 0"), has_other_sign)
    if is_quotient:
        return c.pure(
            f"sub {width} {c.emit(f'sdiv {width} {a}, {b}')}, {c.pure(f'zext i1 {is_short} to {width}')}"
        )
    return c.pure(f"add {width} {rest}, {c.select(is_short, width, b, '0')}")


def _shift(c: Context, op: Operator, kind: Type, left: Typed, right: Typed) -> str:
    width, down = kind.parts[0], "ashr" if kind.kind == "i" else "lshr"
    c.guard(is_within(c, right, 0, bits_of(kind) - 1), "a shift by many bits", c.by_objects)
    result = c.emit(f"{'shl' if op is operator.lshift else down} {width} {left.part}, {right.part}")
    if op is operator.lshift and kind is INT:
        restored = c.pure(f"ashr i64 {result}, {right.part}")
        require_no_overflow(c, c.pure(f"icmp eq i64 {restored}, {left.part}"), kind)
    return result


def _integer_power(c: Context, kind: Type, left: Typed, right: Typed) -> str:
    if kind is INT and right.constant in (2, 3):
        square = checked(c, "mul", kind, left.part, left.part)
        return square if right.constant == 2 else checked(c, "mul", kind, square, left.part)
    args = [("i64", converted(c, each, INT).part) for each in (left, right)]
    result = Typed(INT, [c.pure(c.call_text("integer_power", "i64", *args))])
    lowest, highest = limits(kind)
    c.require(is_within(c, result, max(lowest, 1 - 2**63), highest), OUT_OF_RANGE, c.by_objects)
    return resized(c, result, bits_of(kind))


def _of_integers(c: Context, op: Operator, kind: Type, left: Typed, right: Typed) -> str | None:
    if op in _BITWISE:
        return c.pure(f"{_BITWISE[op]} {kind.parts[0]} {left.part}, {right.part}")
    if kind.kind == "b":
        name = {operator.add: "or", operator.mul: "and"}.get(op)
        return name and c.pure(f"{name} i1 {left.part}, {right.part}")
    if op in _BASIC:
        return checked(c, _BASIC[op], kind, left.part, right.part)
    if op in (operator.floordiv, operator.mod):
        return _floor_division(c, op, kind, left, right)
    return _integer_power(c, kind, left, right) if op is operator.pow else _shift(c, op, kind, left, right)


def _of_floats(
    c: Context, op: Operator, left: Typed, right: Typed, may_be_pythons: bool, may_be_numpys: bool
) -> str | None:
    width, a, b = left.type.parts[0], left.part, right.part
    flags = c.watched * may_be_numpys
    if op in (operator.floordiv, operator.mod):
        if width != "double" or flags & FACTS["FLAG_UNDERFLOW"]:
            return None
        c.require(is_nonzero(c, right), ZERO_DIVISOR)
        helper = "floor_remainder" if op is operator.mod else "floor_quotient"
        result = c.pure(c.call_text(helper, width, (width, a), (width, b)))
        if flags:
            c.require(
                c.both(*(c.is_finite(width, each) for each in (a, b, result))),
                FLOAT_WARNING,
                c.by_objects,
            )
        return result
    if op is operator.pow:
        args = [(width, a)] if width == "double" and right.constant == 2 else [(width, a), (width, b)]
        helper = "square_by_pow" if len(args) == 1 else "pow" if width == "double" else "powf"
        result = c.pure(c.call_text(helper, width, *args))
        if right.constant is UNBOUND:  # C has a quiet answer for zero to the power of minus infinity
            c.require(c.pure(f"fcmp une {width} {b}, {real(-float('inf'))}"), FLOAT_WARNING)
        check_float(c, width, result, [a, b], flags | ALL_FLAGS * may_be_pythons)
    else:
        if op is operator.truediv and may_be_pythons:
            c.require(is_nonzero(c, right), ZERO_DIVISOR)
        result = c.pure(f"f{_BASIC[op]} {width} {a}, {b}")
        check_float(c, width, result, [a, b], flags, passed=1 if op is operator.truediv else 2)
    if may_be_numpys and op not in (operator.add, operator.sub):
        check_underflow(c, width, result, [a, b] if op is operator.mul else [a])
    return result


@cache
def _rounds_each_product(kind: type) -> bool:
    """On arm64, the compiler that built Python or NumPy may have fused one product with the sum."""
    x = 1 + 2**-30
    return bool(
        (kind(complex(x, x)) * kind(complex(x, x))).real
        == 0
        == (kind(complex(x, x)) * kind(complex(x, -x))).imag
    )


def _of_complex(c: Context, op: Operator, kind: Type, left: Typed, right: Typed) -> list[str] | None:
    def product(a: str, b: str, x: str, y: str) -> list[str]:
        terms = [c.pure(f"fmul double {p}, {q}") for p, q in ((a, x), (b, y), (a, y), (b, x))]
        return [c.pure(f"fsub double {terms[0]}, {terms[1]}"), c.pure(f"fadd double {terms[2]}, {terms[3]}")]

    is_mixed = left.type.kind != right.type.kind and not kind.is_numpy and _MIXES_REAL_AND_COMPLEX
    is_square = op is operator.pow and right.constant == 2 and left.type.kind == "c" and not kind.is_numpy
    if is_mixed or c.watched & FACTS["FLAG_UNDERFLOW"] or not (is_square or _BASIC.get(op, "div") != "div"):
        return None
    if (is_square or op is operator.mul) and not _rounds_each_product(kind.of):
        return None
    first, second = converted(c, left, kind).parts, converted(c, right, kind).parts
    if is_square:
        parts = product(real(1.0), ZERO, *product(*first, *first))
    elif op is operator.mul:
        parts = product(*first, *second)
    else:
        parts = [c.pure(f"f{_BASIC[op]} double {a}, {b}") for a, b in zip(first, second, strict=True)]
    if kind.is_numpy or is_square or _MIXES_REAL_AND_COMPLEX:
        c.require(c.both(*(c.is_finite("double", part) for part in parts)), FLOAT_WARNING, c.by_objects)
    return parts


def _compare_floats(c: Context, op: Operator, left: Typed, right: Typed, kind: Type) -> str:
    first, second = converted(c, left, kind), converted(c, right, kind)
    name = "une" if op is operator.ne else "o" + COMPARISONS[op]
    tests = [
        c.pure(f"fcmp {name} {kind.parts[0]} {a}, {b}")
        for a, b in zip(first.parts, second.parts, strict=True)
    ]
    return (
        c.pure(f"or i1 {tests[0]}, {tests[-1]}") if op is operator.ne and len(tests) > 1 else c.both(*tests)
    )


def _compare(c: Context, op: Operator, left: Typed, right: Typed) -> str | None:
    if left.type.kind in "biu" and right.type.kind in "biu":
        bits = (
            128 if any(each.type.kind == "u" and bits_of(each.type) == 64 for each in (left, right)) else 64
        )
        name = COMPARISONS[op] if op in (operator.eq, operator.ne) else "s" + COMPARISONS[op]
        return c.pure(f"icmp {name} i{bits} {resized(c, left, bits)}, {resized(c, right, bits)}")
    common = result_type(operator.add, left.type, right.type)
    if not common or (common.kind == "c" and op not in (operator.eq, operator.ne)):
        return None
    require_exact_as_float(c, left)
    require_exact_as_float(c, right)
    return _compare_floats(c, op, left, right, common)


def _of_one_type_each(c: Context, op: Operator, left: Typed, right: Typed) -> Typed | None:
    kind = result_type(op, left.type, right.type)
    if not kind:
        return None
    part: str | None
    if op in COMPARISONS:
        part = _compare(c, op, left, right)
    elif kind.kind == "c":
        parts = _of_complex(c, op, kind, left, right)
        return Typed(kind, parts) if parts else None
    elif kind is INT and op is operator.pow and right.example < 0:
        c.require(is_within(c, right, -(2**63), -1), OUT_OF_RANGE, c.by_objects)
        kind, part = (
            FLOAT,
            _of_floats(c, op, converted(c, left, FLOAT), converted(c, right, FLOAT), True, False),
        )
    elif kind.kind == "f":
        if left.type.kind != "f" and right.type.kind != "f":
            for operand in (left, right):
                require_exact_as_float(c, operand)
                converted(
                    c, operand, result_type(operator.add, left.type, right.type) or kind
                )  # for its check
        first, second = converted(c, left, kind), converted(c, right, kind)
        part = _of_floats(c, op, first, second, not kind.is_numpy, kind.is_numpy)
    else:
        part = _of_integers(c, op, kind, converted(c, left, kind), converted(c, right, kind))
    return Typed(kind, [part]) if part else None


def _of_unions(c: Context, op: Operator, left: Typed, right: Typed) -> Typed | None:
    """Once for all their types, where each pair of those would be computed in double precision."""
    pairs = [(a.type, b.type) for a in left.options for b in right.options]
    if not (op in _BASIC or op in COMPARISONS or op is operator.pow) or not all(
        "f" in (a.kind, b.kind) and result_type(operator.add, a, b) in (FLOAT, FLOAT64) for a, b in pairs
    ):
        return None
    kinds = {result_type(op, *pair) for pair in pairs}
    if op in COMPARISONS:
        require_exact_as_float(c, left)
        require_exact_as_float(c, right)
        part, pythons, numpys = _compare_floats(c, op, left, right, FLOAT), BOOL, NP_BOOL
    else:
        first, second = converted(c, left, FLOAT), converted(c, right, FLOAT)
        part = _of_floats(c, op, first, second, FLOAT in kinds, FLOAT64 in kinds) or ""
        pythons, numpys = FLOAT, FLOAT64
    options = [Typed(kind, [part]) for kind in (pythons, numpys) if kind in kinds]
    if len(options) == 1:
        return options[0]
    tag = c.tag(pythons)
    for a, b in pairs:
        if result_type(op, a, b) is numpys:
            tag = c.select(c.both(c.has_type(left, a), c.has_type(right, b)), "i64", c.tag(numpys), tag)
    return Typed(UNION, [tag], items=options)


def binary(c: Context, op: Operator, left: Typed, right: Typed) -> Typed | None:
    if op is operator.matmul or c.knows(*c.by_objects):
        return None
    c.spare(50 * (left.options[0].type.is_numpy or right.options[0].type.is_numpy))
    result = (_of_unions if UNION in (left.type, right.type) else _of_one_type_each)(c, op, left, right)
    is_known = issubclass(type(right.example), Number | np.bool)
    may_be_huge = op in (operator.pow, operator.lshift) and not (is_known and abs(right.example) < 64)
    return with_example(result, op, left, right) if result and not may_be_huge else result


def _hypot(c: Context, value: Typed) -> str:
    return c.emit(c.call_text("hypot", "double", *(("double", part) for part in value.parts)))


def _magnitude(c: Context, kind: Type, value: Typed) -> Typed:
    squares = [c.pure(f"fmul double {part}, {part}") for part in value.parts]
    square = c.pure(f"fadd double {squares[0]}, {squares[1]}")
    c.require(c.pure(f"fcmp olt double {square}, {real(1e300)}"), FLOAT_WARNING, c.by_objects)
    part = _hypot(c, value)
    return Typed(kind, [part], details={"magnitude": (value, square, c.block.lines, c.block.lines[-1])})


def compare_magnitude(c: Context, op: Operator, magnitude: Typed, bound: Typed) -> Typed | None:
    """Of an `abs(z)` that nothing else uses. Its square decides, unless that is very near the bound's."""
    if bound.type not in (INT, FLOAT, FLOAT64) or op in (operator.eq, operator.ne):
        return None
    value, square, lines, call = magnitude.details["magnitude"]
    lines.remove(call)
    require_exact_as_float(c, bound)
    limit, name = converted(c, bound, FLOAT).part, f"fcmp o{COMPARISONS[op]} double"
    wanted = c.pure(f"fmul double {limit}, {limit}")
    gap = c.intrinsic("fabs.f64", "double", ("double", c.pure(f"fsub double {square}, {wanted}")))
    margin = c.pure(f"fmul double {wanted}, {real(1e-12)}")
    is_clear = c.both(
        c.pure(f"fcmp ogt double {limit}, {real(1e-100)}"), c.pure(f"fcmp ogt double {gap}, {margin}")
    )
    kind = result_type(op, magnitude.type, bound.type) or BOOL
    cases = [
        (is_clear, lambda: Typed(kind, [c.pure(f"{name} {square}, {wanted}")])),
        ("true", lambda: Typed(kind, [c.emit(f"{name} {_hypot(c, value)}, {limit}")])),
    ]
    result: Typed = c.either(cases, is_likely=True)
    return result


def unary(c: Context, op: Operator, value: Typed) -> Typed | None:
    kind = result_type(op, value.type)
    if not kind or c.knows(*c.by_objects) or (value.type is BOOL and op is operator.invert):
        return None
    value = converted(c, value, INT) if value.type is BOOL else value
    width, parts = value.type.parts[0], value.parts
    if op is operator.invert:
        parts = [c.pure(f"xor {width} {value.part}, -1")]
    elif value.type.kind in "fc" and op is operator.neg:
        parts = [c.pure(f"fneg {width} {part}") for part in parts]
    elif value.type.kind == "f" and op is operator.abs:
        parts = [c.intrinsic(f"fabs.{'f64' if width == 'double' else 'f32'}", width, (width, value.part))]
    elif value.type.kind == "c" and op is operator.abs:
        if c.watched & FACTS["FLAG_UNDERFLOW"]:
            return None
        return with_example(_magnitude(c, kind, value), op, value)
    elif op is operator.neg or (op is operator.abs and kind.kind == "i"):
        negative = checked(c, "sub", kind, "0", value.part)
        is_kept = c.pure(f"icmp sge {width} {value.part}, 0") if op is operator.abs else "false"
        parts = [c.select(is_kept, width, value.part, negative)]
    return with_example(Typed(kind, parts), op, value)
