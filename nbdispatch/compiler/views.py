"""Elements and views of arrays. A view is a few registers until it is needed as an object."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdispatch.compiler.boxes import composite, constant, with_example
from nbdispatch.compiler.context import Context, Unsupported
from nbdispatch.compiler.conversions import as_index, converted, is_integer
from nbdispatch.compiler.types import FACTS, INT, NONE, POINTER, Type, array, exactly
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.unbound import UNBOUND

BAD_INDEX = "an index out of range"
_ELLIPSIS = exactly(...)


def data_of(c: Context, value: Typed) -> str:
    if "data" not in value.details:
        value.details["data"] = c.load(value.part, FACTS["data"], POINTER, value.home)
    return str(value.details["data"])


def lengths(c: Context, value: Typed, name: str = "shape") -> list[str]:
    """Or the strides."""
    if name not in value.details:
        place = c.load(value.part, FACTS[name], POINTER, value.home)
        value.details[name] = [c.load(place, 8 * axis, "i64", value.home) for axis in range(value.type.ndim)]
        for length in value.details[name] if name == "shape" else ():
            c.bounded(length)
    return list(value.details[name])


def require_writable(c: Context, value: Typed) -> None:
    value = value.details.get("parent", value)
    if "writable" not in value.details:  # the highest flag makes NumPy warn
        flags, bit = c.load(value.part, FACTS["flags"], "i32", value.home), FACTS["NPY_ARRAY_WRITEABLE"]
        kept = c.emit(f"and i32 {flags}, {bit - 2**31}", value.home)
        value.details["writable"] = c.emit(f"icmp eq i32 {kept}, {bit}", value.home)
    c.require(value.details["writable"], "a store into a read-only array")


def wrapped(c: Context, index: Typed, length: str, may_guess: bool = True) -> tuple[str, str]:
    """The index from the start, and whether it is in range. It is taken as not negative until one is."""
    index = as_index(c, index)
    (lowest, highest), place = c.bounds_of(index.part), index.part
    if lowest < 0 and (index.example < 0 or lowest > -(2**32) or not may_guess or c.knows("negative")):
        is_negative = "true" if highest < 0 else c.pure(f"icmp slt i64 {place}, 0")
        place = c.select(is_negative, "i64", c.pure(f"add i64 {length}, {place}"), place)
    return place, c.pure(f"icmp ult i64 {place}, {length}")


def _clamped(c: Context, bound: Typed, length: str, lowest: str, highest: str, default: str) -> str:
    if bound.type == NONE:
        return default
    bound = as_index(c, bound)
    is_negative = c.pure(f"icmp slt i64 {bound.part}, 0")
    if bound.constant is not UNBOUND:
        is_negative = "true" if bound.constant < 0 else "false"
    from_end = from_start = ""
    if is_negative != "false":
        from_end = c.intrinsic(
            "smax.i64", "i64", ("i64", c.pure(f"add i64 {bound.part}, {length}")), ("i64", lowest)
        )
    if is_negative != "true":
        from_start = c.intrinsic("smin.i64", "i64", ("i64", bound.part), ("i64", highest))
    return c.select(is_negative, "i64", from_end, from_start)


def sliced(c: Context, bounds: Sequence[Typed], length: str, stride: str) -> tuple[str, str, str]:
    """The first index, the length and the stride."""
    start, stop, step = bounds
    step = constant(c, 1) if step.type == NONE else as_index(c, step)
    if start.type == stop.type == NONE and step.constant == 1:
        return "0", length, stride
    sign = 1 if step.example > 0 else -1
    size = step.part if sign > 0 else c.pure(f"sub i64 0, {step.part}")
    if step.constant is UNBOUND or not 0 < abs(step.constant) < 2**31:
        c.guard(
            c.pure(f"icmp ult i64 {c.pure(f'sub i64 {size}, 1')}, {2**31}"), "a step that changes its sign"
        )
    ends = ("0", length) if sign > 0 else ("-1", c.pure(f"sub i64 {length}, 1"))
    first, last = (
        _clamped(c, bound, length, *ends, end) for bound, end in zip(bounds, ends[::sign], strict=False)
    )
    span = c.pure(f"sub i64 {last}, {first}" if sign > 0 else f"sub i64 {first}, {last}")
    is_full, count = c.pure(f"icmp sgt i64 {span}, 0"), span
    if step.constant != 1:
        count = c.emit(f"sdiv i64 {c.pure(f'add i64 {span}, ' + c.pure(f'sub i64 {size}, 1'))}, {size}")
        stride = c.select(is_full, "i64", c.pure(f"mul i64 {stride}, {step.part}"), stride)
    return c.select(is_full, "i64", first, "0"), c.select(is_full, "i64", count, "0"), stride


def is_slice(value: Typed) -> bool:
    return value.type.form == "COMPOSITE" and value.type.of is slice


def index_items(index: Typed) -> Sequence[Typed]:
    return index.items if index.type.form == "COMPOSITE" and index.type.of is tuple else [index]


def is_basic(index: Typed) -> bool:
    items = index_items(index)
    return bool(items) and all(
        is_integer(item) or is_slice(item) or item.type in (NONE, _ELLIPSIS) for item in items
    )


def view(c: Context, of: Typed, data: str, shape: list[str], strides: list[str]) -> Typed:
    if len(shape) > FACTS["MOST_AXES"]:
        raise Unsupported("an array with very many axes")
    details = {"data": data, "shape": shape, "strides": strides, "parent": of.details.get("parent", of)}
    return Typed(Type("VIEW", of.type.of, len(shape)), of.parts, details=details)


def part_of(c: Context, value: Typed, index: Typed, is_inside: bool = False) -> Typed:
    """By basic indexing. A view with no axes stands for the place of an element."""
    items = list(index_items(index))
    spare = value.type.ndim - sum(item.type not in (NONE, _ELLIPSIS) for item in items)
    ellipses = [n for n, item in enumerate(items) if item.type == _ELLIPSIS]
    if spare < 0 or len(ellipses) > bool(spare):
        raise Unsupported("more indices than axes")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [composite(slice, [Typed(NONE)] * 3)] * spare
    axes = zip(lengths(c, value), lengths(c, value, "strides"), strict=True)
    offset, shape, strides, conditions = "0", [], [], []
    for item in items:
        length, stride = ("1", "0") if item.type == NONE else next(axes)
        if item.type == NONE or is_slice(item):
            first, *kept = (
                ("0", length, stride) if item.type == NONE else sliced(c, item.items, length, stride)
            )
            shape.append(kept[0])
            strides.append(kept[1])
        elif is_inside:
            first = item.part
        else:
            first, condition = wrapped(c, item, length)
            conditions.append(condition)
        if first != "0":
            step = c.pure(f"mul i64 {first}, {stride}")
            offset = step if offset == "0" else c.pure(f"add i64 {offset}, {step}")
    c.guard(c.both(*conditions), BAD_INDEX, ("negative",))
    c.spare(150 if shape else 60)
    data = data_of(c, value)
    result = view(
        c,
        value,
        data if offset == "0" else c.pure(f"getelementptr i8, i8* {data}, i64 {offset}"),
        shape,
        strides,
    )
    return with_example(result, operator.getitem, value, index) if shape else result


def load(c: Context, value: Typed, index: Typed, is_inside: bool = False) -> Typed:
    part = part_of(c, value, index, is_inside)
    if part.type.ndim:
        return part
    kind = value.type.element
    parts = [c.load(part.details["data"], 8 * n, each) for n, each in enumerate(kind.parts)]
    return with_example(Typed(kind, parts), operator.getitem, value, index)


def store_element(c: Context, place: Typed, value: Typed) -> None:
    element = converted(c, value, place.type.element)
    require_writable(c, place)
    c.effect()
    for n, (kind, part) in enumerate(zip(element.type.parts, element.parts, strict=True)):
        c.store(place.details["data"], 8 * n, kind, part)


def transposed(c: Context, value: Typed) -> Typed:
    result = view(c, value, data_of(c, value), lengths(c, value)[::-1], lengths(c, value, "strides")[::-1])
    return with_example(result, np.transpose, value)


def shape_of(c: Context, value: Typed) -> list[Typed]:
    return [
        Typed(INT, [length], example)
        for length, example in zip(lengths(c, value), value.example.shape, strict=True)
    ]


def made(c: Context, helper: str, args: Sequence[Typed], kind: Type, obstacle: str, **details: Any) -> Typed:
    operation = c.operation(list(map(c.argument, args)), [kind], **details)
    c.succeeds(c.call_helper(helper, operation), obstacle)
    c.spend(20)
    c.spare(300 * (helper == "make_array"))
    return c.read_slot(operation.out, {kind: UNBOUND})


def as_object(c: Context, value: Typed) -> Typed:
    result = made(c, "make_view", [value], array(value.type, value.type.ndim), "too little memory")
    result.example, result.details = (
        value.example,
        {name: value.details[name] for name in ("data", "shape", "strides")},
    )
    return result


def new_array(c: Context, element: Type, shape: Sequence[Typed], **details: Any) -> Typed:
    if not 0 < len(shape) <= FACTS["MOST_AXES"]:
        raise Unsupported("an array with no axes, or very many")
    shape = [as_index(c, length) for length in shape]
    result = made(c, "make_array", shape, array(element, len(shape)), "a negative length", **details)
    result.details["shape"] = [length.part for length in shape]
    return result
