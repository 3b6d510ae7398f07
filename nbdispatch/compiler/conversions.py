"""One type of number as another, as NumPy converts an operand or a stored value."""

from collections.abc import Sequence

import numpy as np

from nbdispatch.compiler.boxes import as_number, constant, evaluated
from nbdispatch.compiler.context import FLOAT_WARNING, Context, Unsupported
from nbdispatch.compiler.emitter import real
from nbdispatch.compiler.types import FACTS, FLOAT, FLOAT32, INT, UNION, Type
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.unbound import UNBOUND

OUT_OF_RANGE = "a number that does not fit its type"
ZERO = real(0.0)
ALL_FLAGS = FACTS["FLAG_DIVIDE"] | FACTS["FLAG_OVERFLOW"] | FACTS["FLAG_INVALID"]


def bits_of(kind: Type) -> int:
    return int(kind.parts[0][1:])


def limits(kind: Type) -> tuple[int, int]:
    bits = bits_of(kind)
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if kind.kind == "i" else (0, (1 << bits) - 1)


def is_nonzero(c: Context, value: Typed) -> str:
    kind = value.type.parts[0]
    if value.constant is not UNBOUND:
        return "true" if value.constant else "false"
    if value.type.kind in "fc":
        tests = [c.pure(f"fcmp une {kind} {part}, {ZERO}") for part in value.parts]
        return tests[0] if len(tests) == 1 else c.pure(f"or i1 {tests[0]}, {tests[1]}")
    return value.part if kind == "i1" else c.pure(f"icmp ne {kind} {value.part}, 0")


def resized(c: Context, value: Typed, bits: int) -> str:
    """An integer or a bool."""
    own = bits_of(value.type)
    if value.constant is not UNBOUND:
        return str(int(value.constant))
    how = "trunc" if bits < own else "sext" if value.type.kind == "i" else "zext"
    return value.part if bits == own else c.pure(f"{how} i{own} {value.part} to i{bits}")


def is_within(c: Context, value: Typed, lowest: int, highest: int) -> str:
    if value.constant is not UNBOUND:
        return "true" if lowest <= value.constant <= highest else "false"
    (low, high), kind = limits(value.type), value.type.parts[0]
    sign = "s" if value.type.kind == "i" else "u"
    above = c.pure(f"icmp {sign}ge {kind} {value.part}, {lowest}") if lowest > low else "true"
    return c.both(
        above, c.pure(f"icmp {sign}le {kind} {value.part}, {highest}") if highest < high else "true"
    )


def require_exact_as_float(c: Context, value: Typed) -> None:
    for option in value.options:
        if option.type.kind in "iu":
            is_exact = is_within(c, option, -(2**53), 2**53)
            c.require(c.select(c.has_type(value, option.type), "i1", is_exact, "true"), "an int past 53 bits")


def check_float(
    c: Context, kind: str, result: str, operands: Sequence[str], flags: int, passed: int = 0
) -> None:
    """Leave if the op would have raised one of the flags. The first `passed` operands need no check of
    their own any more, since the result is not finite where one of them is not."""
    if not flags & ALL_FLAGS:
        return
    if not c.knows("careful"):
        for operand in operands[:passed]:
            c.unchecked.pop(operand, None)
        c.unchecked[result] = kind
        return
    if kind == "float":  # whose NaNs are all quiet once they are widened
        result, *operands = (c.pure(f"fpext float {each} to double") for each in (result, *operands))

    def look_closer() -> None:
        args = [("double", each) for each in (result, operands[0], operands[-1])]
        c.succeeds(c.emit(c.call_text("is_quiet", "i32", *args, ("i64", str(flags)))), FLOAT_WARNING)

    c.either([(c.is_finite("double", result), lambda: None), ("true", look_closer)], is_likely=True)


def check_underflow(c: Context, kind: str, result: str, operands: Sequence[str]) -> None:
    if c.watched & FACTS["FLAG_UNDERFLOW"]:
        size = c.intrinsic(f"fabs.{'f64' if kind == 'double' else 'f32'}", kind, (kind, result))
        tiny = real(float(np.finfo("d" if kind == "double" else "f").tiny))
        tests = [c.pure(f"fcmp une {kind} {operand}, {ZERO}") for operand in operands]
        c.require(c.negated(c.both(c.pure(f"fcmp ole {kind} {size}, {tiny}"), *tests)), FLOAT_WARNING)


def _to_float(c: Context, value: Typed, to: Type) -> str:
    source, target = value.type.parts[0], to.parts[0]
    if value.type.kind != "f":
        if to is FLOAT32 and source == "i64":
            require_exact_as_float(c, value)
        return c.pure(f"{'s' if value.type.kind == 'i' else 'u'}itofp {source} {value.part} to {target}")
    if source == target:
        return value.part
    result = c.pure(f"{'fpext' if source == 'float' else 'fptrunc'} {source} {value.part} to {target}")
    if target == "float":
        overflows = c.both(c.is_finite(source, value.part), c.negated(c.is_finite(target, result)))
        c.require(c.negated(overflows), FLOAT_WARNING)
        if c.watched & FACTS["FLAG_UNDERFLOW"]:
            raise Unsupported("float32 under an errstate that reports underflow")
    return result


def _to_integer(c: Context, value: Typed, to: Type) -> str:
    lowest, highest = limits(to)
    if value.type.kind != "f":
        c.require(is_within(c, value, lowest, highest), OUT_OF_RANGE)
        return resized(c, value, bits_of(to))
    number = _to_float(c, value, FLOAT)
    above = c.pure(f"fcmp oge double {number}, {real(lowest)}")
    c.guard(c.both(above, c.pure(f"fcmp olt double {number}, {real(highest + 1)}")), OUT_OF_RANGE)
    return c.emit(f"fpto{'s' if lowest else 'u'}i double {number} to {to.parts[0]}")


def converted(c: Context, value: Typed, to: Type) -> Typed:
    """The value may be a union of numbers."""
    value = as_number(c, value)
    if not all(option.type.is_number for option in value.options):
        raise Unsupported(f"a {value} where a number is needed")
    example = evaluated(to.of, value.example)
    if value.type is UNION:
        if to.parts == ("double",) and all(option.type.kind != "c" for option in value.items):
            result = ""
            for option in value.items:
                part = _to_float(c, option, to)
                result = c.select(c.has_type(value, option.type), "double", part, result) if result else part
            return Typed(to, [result], example)
        result_of_all: Typed = c.each([value], lambda option: converted(c, option, to))
        return result_of_all
    if value.type == to:
        return value
    if value.type.kind == "c" and to.kind not in "cb":
        raise Unsupported("a complex number where a real one is needed")
    if (
        value.constant is not UNBOUND
        and type(example) is to.of
        and np.asarray(example).item() == value.constant
    ):
        return constant(c, example)
    if to.kind == "c":
        parts = value.parts if value.type.kind == "c" else [_to_float(c, value, FLOAT), ZERO]
    elif to.kind == "b":
        parts = [is_nonzero(c, value)]
    else:
        parts = [(_to_float if to.kind == "f" else _to_integer)(c, value, to)]
    return Typed(to, parts, example)


def is_integer(value: Typed) -> bool:
    return all(option.type.is_number and option.type.kind in "iu" for option in value.options)


def as_index(c: Context, value: Typed) -> Typed:
    if not is_integer(value):
        raise Unsupported(f"a {value} where an integer is needed")
    return converted(c, value, INT)


def chosen(c: Context, condition: str, yes: Typed, no: Typed) -> Typed:
    """With no branch, where both are plain numbers."""
    pools = [
        {option.type.parts: option.part for option in value.options if option.parts} for value in (yes, no)
    ]
    if not all(
        option.type.is_number and [pool[option.type.parts]] == list(option.parts)
        for pool, value in zip(pools, (yes, no), strict=True)
        for option in value.options
    ):
        result: Typed = c.either([(condition, lambda: yes), ("true", lambda: no)])
        return result
    pool = pools[0] | pools[1]
    for kinds in pools[0].keys() & pools[1].keys():
        pool[kinds] = c.select(condition, kinds[0], pools[0][kinds], pools[1][kinds])
    options = {
        each.type: Typed(each.type, [pool[each.type.parts]], each.example)
        for each in (*yes.options, *no.options)
    }
    if len(options) == 1:
        return options.popitem()[1]
    return Typed(UNION, [c.select(condition, "i64", c.tag(yes), c.tag(no))], items=list(options.values()))
