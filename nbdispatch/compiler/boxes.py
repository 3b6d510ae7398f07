"""Between registers and Python's objects, and calls of reviewed functions on objects."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nbdispatch.compiler.context import LARGE, OTHER_TYPE, Context, Unsupported
from nbdispatch.compiler.emitter import real
from nbdispatch.compiler.frames import FRAME
from nbdispatch.compiler.types import (
    FACTS,
    FLOAT,
    FLOAT64,
    INT,
    NANS,
    NONE,
    OBJECT,
    POINTER,
    Type,
    sample_of,
    type_of,
)
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.unbound import UNBOUND

_MOST_TRIALS = 6
_LONGEST_RANGE = 100_000


def constant(c: Context, value: Any) -> Typed:
    value, kind = sys.intern(value) if type(value) is str else value, type_of(value)
    if kind.is_reference:
        return Typed(kind, [c.pointer_to(value)], value, constant=value, home=c.entry)
    if not kind.is_number:
        return Typed(kind, (), value, constant=value)
    if kind.kind in "fc":
        parts = [real(float(value.real)), real(float(value.imag))][: len(kind.parts)]
    else:
        parts = [str(bool(value)).lower() if kind.kind == "b" else str(int(value))]
    return Typed(kind, parts, value, constant=value)


def composite(maker: Any, items: Sequence[Typed]) -> Typed:
    """What `maker` would give for the items. It is made only if it is needed as an object."""
    examples = [item.example for item in items]
    example = maker(examples) if maker in (tuple, list) else evaluated(maker, *examples)
    return Typed(Type("COMPOSITE", maker, len(items)), (), example, items)


def evaluated(function: Callable[..., Any], *examples: Any, **keywords: Any) -> Any:
    """The result of a pure function on examples, or UNBOUND."""
    try:
        return UNBOUND if any(each is UNBOUND for each in examples) else function(*examples, **keywords)
    except Exception:
        return UNBOUND


def with_example(value: Typed, function: Callable[..., Any], *operands: Typed) -> Typed:
    """Give a new value the example that follows from those of its operands."""
    example = evaluated(function, *(operand.example for operand in operands))
    kind = type_of(example)
    if (kind.of, kind.ndim) == (value.type.of, value.type.ndim) and kind.form != "INSTANCE":
        value.example = example
    return value


def check_size(c: Context, *examples: Any) -> None:
    if any(type(example) is np.ndarray and example.size >= c.limit for example in examples):
        raise Unsupported(LARGE)


def is_plain(example: Any, depth: int = 0) -> bool:
    """Whether a function may be tried on it. `is_plain` in `objects.c` decides when the code runs."""
    kind = type(example)
    if kind in (list, tuple, set, frozenset, type({}.keys()), type({}.values())):
        return depth < 4 and all(is_plain(item, depth + 1) for item in example)
    if kind is range:
        return not example[_LONGEST_RANGE:]
    if kind is slice:
        return is_plain((example.start, example.stop, example.step), depth)
    if kind is np.ndarray:
        return bool(example.dtype.kind in "biufc")
    if kind is type:
        return not example.__flags__ & 1 << 9  # written in Python
    is_numpys = issubclass(kind, np.number | np.bool | np.str_ | np.dtype) and not kind.__flags__ & 1 << 9
    return is_numpys or example is None or example is ... or kind in (bool, int, float, complex, str, bytes)


def run_helper(
    c: Context,
    name: str,
    args: Sequence[Typed],
    examples: Iterable[Any],
    obstacle: str,
    site: Any,
    **details: Any,
) -> Typed:
    """A helper with no effect, whose result has the type of one of the examples, or one that it has met."""
    types = c.expected(examples, site, is_load=False)
    operation = c.operation(list(map(c.object_argument, args)), types, **details)
    status = c.call_helper(name, operation)
    if not types:
        raise Unsupported(obstacle, ("type", site))
    c.succeeds(status, obstacle, ("type", site))
    return c.read_slot(operation.out, types)


def search(c: Context, finder: str, args: Sequence[Typed], **details: Any) -> tuple[str, str]:
    """What a finder of `objects.c` lends, and whether that is anything."""
    operation = c.operation(list(map(c.object_argument, args)), (), **details)
    pointer = c.emit(c.call_text(finder, POINTER, FRAME, (POINTER, c.pointer_to(operation))))
    c.guard(c.emit(f"icmp ne i8* {pointer}, null"), "a key that is no number, string or tuple of those")
    return pointer, c.emit(f"icmp ne i8* {pointer}, {c.pointer_to(UNBOUND)}")


def boxed(c: Context, value: Typed, kind: Type = OBJECT) -> Typed:
    if value.type.is_reference:
        return value
    operation = c.operation([c.object_argument(value)], [kind])
    c.succeeds(c.call_helper("box_slot", operation), "too little memory")
    c.spend(50)
    return c.read_slot(operation.out, {kind: value.example})


def _int_of(c: Context, pointer: str, operation: Any, example: int, lesson: Any) -> Typed:
    """One of a single digit is read in place."""
    size = c.load(pointer, FACTS["ob_size"], "i64")
    if sys.version_info >= (3, 12):  # the count of digits, above three bits that have 1 minus the sign
        is_short, sign = (
            c.emit(f"icmp ult i64 {size}, 16"),
            c.emit(f"sub i64 1, {c.emit(f'and i64 {size}, 3')}"),
        )
    else:
        is_short, sign = c.emit(f"icmp ult i64 {c.emit(f'add i64 {size}, 1')}, 3"), size

    def short() -> Typed:
        digit = c.emit(f"zext i32 {c.load(pointer, FACTS['digits'], 'i32')} to i64")
        return Typed(INT, [c.emit(f"mul i64 {digit}, {sign}")], example)

    def long() -> Typed:
        c.succeeds(c.call_helper("unbox_object", operation, (POINTER, pointer)), OTHER_TYPE, lesson)
        return c.read_slot(operation.out, {INT: example})

    result: Typed = c.either([(is_short, short), ("true", long)], is_likely=True)
    result.details["object"] = Typed(OBJECT, [pointer], example), c.snapshot
    return result


def as_it_came(c: Context, value: Typed) -> Typed:
    """The object that an int was read from, while no effect can have freed it. That saves making another."""
    source, snapshot = value.details.get("object", (value, None))
    return source if snapshot is c.snapshot else value


def unboxed(c: Context, pointer: str, examples: Iterable[Any], site: Any = None) -> Typed:
    site = site or c.site
    types, lesson = c.expected(examples, site), ("type", site)
    operation = c.operation((), types)
    kind = next(iter(types)) if len(types) == 1 else OBJECT
    if kind in (FLOAT, FLOAT64, INT) or kind.form == "INSTANCE":
        wanted = c.load(c.pointer_to(c.layout(kind)), FACTS["layout_type"], POINTER)
        fits, other = c.new_block(), c.new_block()
        c.branch(
            c.emit(f"icmp eq i8* {c.load(pointer, FACTS['ob_type'], POINTER)}, {wanted}"), fits, other, True
        )
        if kind in (FLOAT, FLOAT64):
            c.block = fits
            number, fits = c.load(pointer, FACTS["ob_fval"], "double"), c.new_block()
            c.branch(c.emit(f"fcmp ord double {number}, {number}"), fits, other, True)
        c.block = other
        c.call_helper("unbox_object", operation, (POINTER, pointer))  # which notes the object
        c.jump(c.exit(OTHER_TYPE, lesson))
        c.block = fits
        if kind is INT:
            return _int_of(c, pointer, operation, types[kind], lesson)
        return Typed(kind, [pointer if kind.is_reference else number], types[kind])
    status = c.call_helper("unbox_object", operation, (POINTER, pointer))
    if not types:
        raise Unsupported(OTHER_TYPE, lesson)
    c.succeeds(status, OTHER_TYPE, lesson)
    return c.read_slot(operation.out, types)


def as_number(c: Context, value: Typed) -> Typed:
    """With its value in place of a NaN that is kept as an object. Anything else stays as it is."""

    def read(each: Typed) -> Typed:
        kind = NANS.get(each.type)
        return Typed(kind, [c.load(each.part, FACTS["ob_fval"], "double")], each.example) if kind else each

    return c.each([value], read) if any(each.type in NANS for each in value.options) else value


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", None) or type(function).__name__)


def _trials(function: Any, args: Sequence[Typed], keywords: Sequence[str]) -> list[Any]:
    def trial(examples: Sequence[Any]) -> Any:
        count = len(examples) - len(keywords)
        return evaluated(function, *examples[:count], **dict(zip(keywords, examples[count:], strict=True)))

    combinations = list(itertools.islice(itertools.product(*(arg.options for arg in args)), _MOST_TRIALS))
    results = [trial([option.example for option in options]) for options in combinations]
    if all(result is UNBOUND for result in results):  # as in a branch that these values would not take
        samples = ((option.example, sample_of(option.type)) for option in combinations[0])
        return [trial([example if sample is UNBOUND else sample for example, sample in samples])]
    return results


def _is_numpys(function: Any, args: Sequence[Typed]) -> bool:
    """Whether NumPy may compute in the call."""
    owner = getattr(function, "__objclass__", function)
    is_pythons = getattr(owner, "__module__", None) in (
        "builtins",
        "math",
        "_operator",
        "_heapq",
        "collections",
        "random",
    )
    options = (option for arg in args for option in arg.options)
    return not is_pythons or not all(
        each.type.of in (bool, int, float, complex, str, dict, set, None) for each in options
    )


def _check_plain(c: Context, function: Any, args: Sequence[Typed], unchecked: int) -> str:
    """Gives the obstacle for when the call fails."""
    checked = [option for n, arg in enumerate(args) if not unchecked >> n & 1 for option in arg.options]
    check_size(c, *(option.example for option in checked))
    if odd := [each for each in checked if each.example is not UNBOUND and not is_plain(each.example)]:
        raise Unsupported(f"{name_of(function)} of a {type(odd[0].example).__name__}")
    if len(args) > FACTS["MOST_ARGS"]:
        raise Unsupported("a call with very many arguments")
    work = sum(500 + each.example.size for each in checked if each.type.is_array) or 30
    c.spend(20 + work)
    c.spare(work)
    return f"a call of {name_of(function)} that warns, raises or gives a new type"


def call_pure(
    c: Context,
    function: Any,
    args: Sequence[Typed],
    keywords: Sequence[str] = (),
    examples: Sequence[Any] = (),
    unchecked: int = 0,
    **details: Any,
) -> Typed:
    """For a function that the interpreter may call again. The last arguments go by the keywords."""
    obstacle = _check_plain(c, function, args, unchecked)
    examples = examples or _trials(function, args, keywords)
    check_size(c, *examples)
    details |= {
        "callee": function,
        "keywords": tuple(keywords) or None,
        "unchecked": unchecked,
        "may_raise": _is_numpys(function, args),
    }
    return run_helper(c, "call_object", args, examples, obstacle, (*c.site, function), **details)


def check_lengths(c: Context, args: Sequence[Typed]) -> None:
    """Before a function that makes as much as its arguments say is tried on their examples."""
    examples = [
        item for arg in args for item in (arg.example if type(arg.example) is tuple else [arg.example])
    ]
    sizes = (
        each if isinstance(each, int | np.integer) else np.size(each) for each in examples if is_plain(each)
    )
    if math.prod(max(1, abs(int(size))) for size in sizes) > 64 * max(c.limit, 1 << 14):
        raise Unsupported(LARGE)


def call_with_effect(
    c: Context,
    function: Any,
    args: Sequence[Typed],
    keywords: Sequence[str] = (),
    examples: Sequence[Any] = (None,),
    unchecked: int = 0,
    is_sure: bool = False,
    **details: Any,
) -> Typed:
    """Unless it `is_final`, the function must raise before its effect or not at all. With `is_sure`, the
    result has the type of the example."""
    obstacle = _check_plain(c, function, args, unchecked)
    check_size(c, *examples)
    c.flush()
    details |= {"keywords": tuple(keywords) or None, "unchecked": unchecked}
    results = {type_of(examples[0]): examples[0]} if is_sure else {OBJECT: UNBOUND}
    operation = c.operation(
        list(map(c.object_argument, args)),
        results,
        callee=function,
        may_raise=not is_sure and _is_numpys(function, args),
        **details,
    )
    c.succeeds(c.call_helper("call_object", operation), obstacle)
    c.effect()
    if len(examples) == 1 and examples[0] is None:
        return Typed(NONE)
    result = c.read_slot(operation.out, results)
    return result if is_sure else after_effect(c, result.part, examples)


def after_effect(c: Context, pointer: str, examples: Sequence[Any]) -> Typed:
    """The value of the present expression, whose type can be checked only once a snapshot has it."""
    c.mark_done(c.node, Typed(OBJECT, [pointer]))
    c.take_snapshot()
    return unboxed(c, pointer, examples)
