"""The items of a `for` loop. A sequence's are found by one position, which `zip` and `enumerate` share."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbdispatch.compiler import attributes, containers, elementwise, operators, views
from nbdispatch.compiler.boxes import call_pure, composite, constant, evaluated
from nbdispatch.compiler.context import Context, Unsupported
from nbdispatch.compiler.conversions import OUT_OF_RANGE, as_index, is_within
from nbdispatch.compiler.types import INT, NONE, UNION
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.frames import is_quiet
from nbdispatch.runtime.unbound import UNBOUND

_LARGEST_BOUND = 2**61


class Items(NamedTuple):
    has: Callable[[Typed], str]
    """Whether there is one at a position."""
    at: Callable[[Typed], Typed]


def next_example(iterator: Any) -> Any:
    """What a quiet iterator will give, without taking it."""
    if not is_quiet(iterator) or type(iterator).__module__ == "itertools":
        return UNBOUND
    _, args, *state = iterator.__reduce__()
    if type(iterator) in (enumerate, zip):
        items = (
            (args[1], next_example(args[0]))
            if type(iterator) is enumerate
            else tuple(map(next_example, args))
        )
        return UNBOUND if any(item is UNBOUND for item in items) else items
    return evaluated(operator.getitem, args[0], (state and state[0]) or 0)


def _bounds(c: Context, value: Typed) -> Sequence[Typed]:
    names = ("start", "stop", "step")
    if value.items or value.slot:
        return value.items or [attributes.field(c, value, name) for name in names]
    return [call_pure(c, operator.attrgetter(name), [value]) for name in names]


def _of_range(c: Context, value: Typed) -> Items:
    start, stop, step = (as_index(c, bound) for bound in _bounds(c, value))
    unknown = (each for each in (start, stop, step) if max(map(abs, c.bounds_of(each.part))) > _LARGEST_BOUND)
    c.require(
        c.both(*(is_within(c, each, -_LARGEST_BOUND, _LARGEST_BOUND) for each in unknown)), OUT_OF_RANGE
    )
    rises = (
        c.pure(f"icmp sgt i64 {step.part}, 0") if step.constant is UNBOUND else str(step.constant > 0).lower()
    )
    lowest = max(-_LARGEST_BOUND, c.bounds_of(start.part)[0]) if rises == "true" else -_LARGEST_BOUND

    def item(position: Typed) -> str:
        distance = position.part if step.constant == 1 else c.pure(f"mul i64 {position.part}, {step.part}")
        return distance if start.constant == 0 else c.pure(f"add i64 {start.part}, {distance}")

    def has(position: Typed) -> str:
        tests = {"true": ["slt"], "false": ["sgt"]}.get(rises, ["slt", "sgt"])
        conditions = [c.pure(f"icmp {test} i64 {item(position)}, {stop.part}") for test in tests]
        return c.select(rises, "i1", conditions[0], conditions[-1])

    def at(position: Typed) -> Typed:
        part = c.bounded(item(position), lowest, _LARGEST_BOUND)
        return Typed(INT, [part], start.example + position.example * step.example)

    return Items(has, at)


def as_iterable(c: Context, value: Typed) -> Typed:
    """As a slot can keep it for a whole loop."""
    if value.type is UNION:
        raise Unsupported(f"a loop over a {value}")
    return (
        containers.as_object(c, value) if containers.is_spelled_out(value) else elementwise.settled(c, value)
    )


def by_position(c: Context, value: Typed) -> Items | None:
    if value.type.of is range and value.type.form != "CONSTANT":
        return _of_range(c, value)
    if value.type.form == "COMPOSITE" and value.type.of in (zip, enumerate):
        is_zip = value.type.of is zip
        parts = [items for each in value.items[: None if is_zip else 1] if (items := by_position(c, each))]

        def at(position: Typed) -> Typed:
            number = [] if is_zip else [operators.apply(c, operator.add, value.items[1], position)]
            return composite(tuple, [*number, *(part.at(position) for part in parts)])

        return Items(lambda position: c.both(*(part.has(position) for part in parts)), at)
    if not containers.is_sequence(c, value):
        return None
    return Items(
        lambda position: c.pure(f"icmp slt i64 {position.part}, {containers.length(c, value).part}"),
        lambda position: containers.item_at(
            c, value, position.part, position.example, (*c.site, "item", value.example.__class__)
        ),
    )


def _has_positions(c: Context, value: Typed) -> bool:
    return containers.is_sequence(c, value) or (
        value.type.form != "CONSTANT"
        and value.type.of in (range, zip, enumerate)
        and (value.type.of is range or bool(value.items))
    )


def of_call(c: Context, function: Any, args: Sequence[Typed], keywords: Sequence[str]) -> Typed:
    """What one of `reviewed.ITERATORS` makes in the head of a loop, where nothing else can advance it."""
    args = [as_iterable(c, arg) for arg in args]
    if (
        function is enumerate
        and 0 < len(args) < 3
        and {*keywords} <= {"start"}
        and _has_positions(c, args[0])
    ):
        return composite(enumerate, [args[0], as_index(c, args[1]) if len(args) > 1 else constant(c, 0)])
    if function is zip and args and not keywords and all(_has_positions(c, arg) for arg in args):
        return composite(zip, args)
    if function is reversed and len(args) == 1 and args[0].type.is_array:
        backwards = composite(slice, [Typed(NONE), Typed(NONE), constant(c, -1)])
        return elementwise.settled(c, views.load(c, args[0], backwards))
    if (
        function is reversed
        and len(args) == 1
        and args[0].type.of is range
        and args[0].items[2:]
        and args[0].items[2].constant == 1
    ):
        start, stop = (operators.apply(c, operator.sub, bound, constant(c, 1)) for bound in args[0].items[:2])
        return composite(range, [as_index(c, stop), as_index(c, start), constant(c, -1)])
    if "strict" in keywords or not all(arg.type.is_number or is_safe(c, arg) for arg in args):
        raise Unsupported(f"{function.__name__} of such arguments")
    count = len(args) - len(keywords)
    examples = [arg.details.get("items", arg.example) for arg in args]
    example = evaluated(function, *examples[:count], **dict(zip(keywords, examples[count:], strict=True)))
    result = call_pure(c, function, args, keywords, examples=[example], unchecked=-1)
    result.details["items"] = [] if example is UNBOUND else list(itertools.islice(example, 8))
    return result


def is_safe(c: Context, value: Typed) -> bool:
    return containers.is_container(value) or "items" in value.details or _has_positions(c, value)


def iterator_of(c: Context, value: Typed) -> tuple[Typed, list[Any]]:
    """And examples of its items."""
    if "items" in value.details:
        return value, value.details["items"]
    if not containers.is_container(value):
        raise Unsupported(f"a loop over a {value}")
    examples = containers.samples(c, value.example, lambda each: itertools.islice(each, 8), key=c.site)
    return call_pure(c, iter, [value], examples=[evaluated(iter, value.example)], unchecked=1), examples
