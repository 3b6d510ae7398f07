"""Subscripts, lengths and unpacking of arrays, lists, tuples, strings and dicts."""

import itertools
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nbdispatch.compiler import elementwise, views
from nbdispatch.compiler.boxes import (
    as_it_came,
    boxed,
    call_pure,
    call_with_effect,
    composite,
    constant,
    evaluated,
    is_plain,
    run_helper,
    search,
    unboxed,
    with_example,
)
from nbdispatch.compiler.context import Context, Unsupported
from nbdispatch.compiler.conversions import converted, is_integer
from nbdispatch.compiler.lessons import MOST_TYPES
from nbdispatch.compiler.types import (
    CHAR,
    FACTS,
    INT,
    LIST,
    NONE,
    POINTER,
    STR,
    TUPLE,
    Type,
    exactly,
    instance,
    type_held,
    type_of,
)
from nbdispatch.compiler.values import Typed
from nbdispatch.runtime.unbound import UNBOUND

DICTS = tuple(map(instance, (dict, defaultdict, Counter, OrderedDict)))
OTHER_SIZED = (*DICTS, *map(instance, (set, frozenset, deque, range, bytes, np.ndarray)))
_SAMPLES = 8
_VIEWS_OF_DICTS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_CONTAINERS = (list, tuple, str, range, set, frozenset, deque, dict, defaultdict, Counter, *_VIEWS_OF_DICTS)


def is_spelled_out(value: Typed) -> bool:
    return value.type.form == "COMPOSITE" and value.type.of in (tuple, list)


def is_container(value: Typed) -> bool:
    """One whose iterator runs no code of the user's."""
    return value.type.is_array or (
        value.type.form in ("INSTANCE", "COMPOSITE") and value.type.of in _CONTAINERS
    )


def class_member(c: Context, kind: Type, name: str, is_exact: bool = False) -> Typed:
    """What an instance's class has under the name. Entering checks that it still does."""
    found = next((vars(base)[name] for base in kind.of.__mro__ if name in vars(base)), UNBOUND)
    pinned = exactly(found) if is_exact and found is not UNBOUND else None
    return c.input("LOOKUP", None, (c.layout(kind), name), found, pinned)


def is_tuple(c: Context, value: Typed) -> bool:
    """Or a named one."""
    kind = value.type
    if kind.form != "INSTANCE" or not issubclass(kind.of, tuple) or kind == TUPLE:
        return kind == TUPLE
    names = ("__getitem__", "__len__", "__iter__")
    return all(class_member(c, kind, name, is_exact=True).example is vars(tuple)[name] for name in names)


def is_sequence(c: Context, value: Typed) -> bool:
    return value.type.is_array or value.type in (LIST, STR) or is_tuple(c, value)


def length(c: Context, value: Typed) -> Typed:
    if is_spelled_out(value) or value.type is CHAR:
        return constant(c, 1 if value.type is CHAR else len(value.items))
    if value.type.is_array:
        return views.shape_of(c, value)[0]
    if is_sequence(c, value):
        size = c.load(value.part, FACTS["text_length" if value.type == STR else "ob_size"], "i64")
        return with_example(Typed(INT, [c.bounded(size)]), len, value)
    if value.type in (*DICTS, *map(instance, (set, frozenset, deque))):
        size = c.emit(c.call_text("PyObject_Size", "i64", (POINTER, value.part)))
        return with_example(Typed(INT, [c.bounded(size)]), len, value)
    if value.type in OTHER_SIZED or value.type.of is range:
        return call_pure(c, len, [value], unchecked=1, examples=[evaluated(len, value.example), 1])
    raise Unsupported(f"the length of a {value}")


def _some(items: Any) -> list[Any]:
    if type(items) is list or isinstance(items, tuple):
        return [*items[:: len(items) // _SAMPLES + 1], *items[-1:]]
    return [] if items is UNBOUND else list(itertools.islice(items, _SAMPLES))


def values_of(container: Any) -> list[Any]:
    return _some(dict.values(container) if isinstance(container, dict) else container)


def samples(
    c: Context,
    example: Any,
    part: Callable[[Any], Iterable[Any]] = values_of,
    first: Any = UNBOUND,
    key: Any = None,
) -> list[Any]:
    """What a load may give: that part of the example and of its like, and what is stored under the key."""
    key = key or c.origins.get(id(example), (id(example),))[0]
    alike = [each for each in (example, *c.siblings.get(id(example), ())) if each is not UNBOUND]
    found = [first, *(item for each in alike for item in part(each)), *c.lessons.stored[key].values()]
    by_type: dict[Type, list[Any]] = defaultdict(list)
    for item in (item for item in found[: 8 * _SAMPLES] if item is not UNBOUND):
        by_type[type_held(item)].append(item)
    for items in by_type.values():
        c.siblings.setdefault(id(items[0]), items[1:_SAMPLES])
    c.examples += found
    c.loaded[key] = c.loaded.get(key, by_type.keys()) & by_type.keys()
    return [items[0] for items in by_type.values()][:MOST_TYPES]


def note_store(c: Context, container: Any, value: Typed, key: Any = None) -> None:
    key = key or c.origins.get(id(container), (id(container),))[0]
    for example in (option.example for option in value.options if option.example is not UNBOUND):
        if type_of(example) not in (stored := c.lessons.stored[key]):
            stored[type_of(example)] = example
            c.wants_another_pass |= type_of(example) not in c.loaded.get(key, [type_of(example)])


def reference_at(c: Context, sequence: Typed, index: str) -> str:
    offset = c.emit(f"shl i64 {index}, 3")
    if sequence.type == LIST:
        return c.load(c.load(sequence.part, FACTS["list_items"], POINTER), offset, POINTER)
    return c.load(sequence.part, c.emit(f"add i64 {offset}, {FACTS['tuple_items']}"), POINTER)


def item_at(c: Context, sequence: Typed, index: str, example: Any, site: Any = None) -> Typed:
    """The index is in range, and `example` is its."""
    if sequence.type.is_array:
        return views.load(c, sequence, Typed(INT, [index], example), is_inside=True)
    first = evaluated(operator.getitem, sequence.example, example)
    if sequence.type == STR:
        code = c.emit(c.call_text("character_at", "i64", (POINTER, sequence.part), ("i64", index)))
        return Typed(CHAR, [code], first)
    item = reference_at(c, sequence, index)
    is_field = index.isdigit() and first is not UNBOUND and len(sequence.example) <= _SAMPLES
    part = (lambda each: each[int(index) : int(index) + 1]) if is_field else values_of
    return unboxed(c, item, samples(c, sequence.example, part, first), site)


def _index_in(c: Context, sequence: Typed, index: Typed) -> str:
    place, is_inside = views.wrapped(c, index, length(c, sequence).part, may_guess=False)
    c.guard(is_inside, views.BAD_INDEX)
    return place


def unpacked(c: Context, value: Typed, count: int) -> Sequence[Typed]:
    if is_spelled_out(value) and len(value.items) == count:
        return value.items
    if not is_sequence(c, value):
        raise Unsupported(f"the unpacking of a {value}")
    if value.slot and is_tuple(c, value) and len(value.example) == count:
        c.input("CALL", value, len, count, exactly(count))
        return [c.input("ENTRY", value, n, item) for n, item in enumerate(value.example)]
    c.guard(c.pure(f"icmp eq i64 {length(c, value).part}, {count}"), "the wrong number of values to unpack")
    return [item_at(c, value, str(n), n, (*c.site, n)) for n in range(count)]


def entry(c: Context, mapping: Typed, key: Typed, if_missing: Callable[[], Typed] | None = None) -> Typed:
    items = mapping.example
    found = dict.get(items, key.example, UNBOUND) if _is_key(items, key) else UNBOUND
    is_fixed = mapping.slot and key.constant is not UNBOUND and found is not UNBOUND
    changes = [["changes dicts"], ["assigns key", key.constant], ["assigns attribute", key.constant]]
    if is_fixed and not any(c.knows(*change) for change in changes):
        return c.input("ENTRY", mapping, key.constant, found)
    part = values_of if key.constant is UNBOUND else lambda each: [dict.get(each, key.constant, UNBOUND)]
    examples = samples(c, items, part, found, key.constant is not UNBOUND and ("key", key.constant))
    c.spare(15)
    if type(key.constant) is str:
        c.spend(6)
        pointer, is_there = search(c, "find_entry", [mapping], callee=key.constant)
    else:
        c.spend(20)
        pointer, is_there = search(c, "find_item", [mapping, key])
    if not if_missing:
        c.guard(is_there, "a key that is missing")
        return unboxed(c, pointer, examples)

    def missing() -> Typed:
        value = if_missing()
        examples.extend(option.example for option in value.options)
        return value

    result: Typed = c.either(
        [(c.negated(is_there), missing), ("true", lambda: unboxed(c, pointer, examples))]
    )
    return result


def _is_key(items: Any, key: Typed) -> bool:
    return items is not UNBOUND and is_plain(key.example) and evaluated(hash, key.example) is not UNBOUND


def _entry_or_default(c: Context, mapping: Typed, key: Typed) -> Typed:
    if mapping.type.of is Counter:
        return entry(c, mapping, key, lambda: constant(c, 0))
    c.open_defaultdicts -= mapping.type.of is defaultdict
    if mapping.type.of is not defaultdict or not mapping.slot or c.open_defaultdicts > 0:
        return entry(c, mapping, key)
    factory = c.input("FIELD", mapping, "default_factory", mapping.example.default_factory)
    if factory.type.form != "CONSTANT" or factory.type.of not in (int, float, list, set, dict):
        return entry(c, mapping, key)
    c.declare("changes dicts")  # a key is added, which nothing that the interpreter may do again has seen
    new = [factory.type.of()]
    return entry(
        c, mapping, key, lambda: call_pure(c, operator.getitem, [mapping, key], (), new, unchecked=1)
    )


def spelled_index(c: Context, container: Typed, index: Typed) -> Typed:
    """A tuple of integers that has come as an object is taken apart, for an array."""
    is_point = (
        index.type == TUPLE
        and index.example is not UNBOUND
        and all(type_of(each).is_number for each in index.example)
    )
    return (
        composite(tuple, unpacked(c, index, len(index.example)))
        if is_point and container.type.is_array
        else index
    )


def _substring(c: Context, text: Typed, bounds: Typed) -> Typed:
    start, count, _ = views.sliced(c, bounds.items, length(c, text).part, "0")
    args = [text, Typed(INT, [start]), Typed(INT, [c.pure(f"add i64 {start}, {count}")])]
    c.spend(30)
    c.spare(50)
    return run_helper(c, "substring", args, [_tried(text, bounds)[0], ""], "too little memory", c.site)


def load(c: Context, container: Typed, index: Typed) -> Typed:
    index = spelled_index(c, container, index)
    if container.type == STR and views.is_slice(index) and index.items[2].type == NONE:
        return _substring(c, container, index)
    if container.type.is_array and views.is_basic(index):
        return views.load(c, container, index)
    if container.type in DICTS:
        return _entry_or_default(c, container, index)
    if is_spelled_out(container):
        if type(index.constant) is int and -len(container.items) <= index.constant < len(container.items):
            return container.items[index.constant]
        container = as_object(c, container)
    if is_integer(index) and is_sequence(c, container):
        if container.slot and is_tuple(c, container) and index.constant in range(len(container.example)):
            return c.input("ENTRY", container, int(index.constant), container.example[index.constant])
        return item_at(c, container, _index_in(c, container, index), index.example)
    if container.type in (LIST, TUPLE, instance(deque)):
        return call_pure(
            c, operator.getitem, [container, index], unchecked=1, examples=_tried(container, index)
        )
    return call_pure(c, operator.getitem, [container, index])


def _tried(container: Typed, index: Typed) -> list[Any]:
    return [
        evaluated(operator.getitem, container.example, index.example) if is_plain(index.example) else UNBOUND
    ]


def as_object(c: Context, value: Typed) -> Typed:
    """Of a tuple or a list that the source spells out."""
    if value.type.of is tuple and all(item.constant is not UNBOUND for item in value.items):
        return constant(c, tuple(item.constant for item in value.items))
    return boxed(c, elementwise.settled(c, value), instance(value.type.of))


def _store_in_array(c: Context, container: Typed, index: Typed, value: Typed) -> None:
    element = container.type.element
    if is_spelled_out(value):
        value = elementwise.literal_array(c, value, element) or elementwise.settled(c, value)
    if views.is_basic(index):
        part = views.part_of(c, container, index)
        if not part.type.ndim:
            return views.store_element(c, part, value)
        if value.type in (LIST, TUPLE):
            value = call_pure(c, np.array, [value, constant(c, element.of)])
        return elementwise.store(c, part, value)
    source = elementwise.cast(value, element) if value.type.is_array else converted(c, value, element)
    if not source:
        raise Unsupported(f"a store of {value} into {container}")
    call_with_effect(c, operator.setitem, [container, index, elementwise.computed(c, source)])


def run_store(c: Context, helper: str, args: Sequence[Typed], **details: Any) -> None:
    args = [*args[:-1], as_it_came(c, args[-1])]
    operation = c.operation(list(map(c.object_argument, args)), (), **details)
    c.flush()
    c.succeeds(c.call_helper(helper, operation), "a store that drops an object with a finalizer")
    c.effect()
    c.spend(15)
    c.spare(15)


def store(c: Context, container: Typed, index: Typed, value: Typed) -> None:
    if container.type.is_array:
        return _store_in_array(c, container, spelled_index(c, container, index), value)
    value = elementwise.settled(c, value)
    note_store(c, container.example, value)
    if container.type in DICTS and index.constant is not UNBOUND:
        note_store(c, None, value, ("key", index.constant))
    if container.type == LIST and is_integer(index):
        return run_store(c, "store_item", [container, Typed(INT, [_index_in(c, container, index)]), value])
    if container.type == LIST and views.is_slice(index) and value.type in (LIST, TUPLE):
        call_with_effect(c, operator.setitem, [container, index, value], unchecked=4)
        return None
    if container.type not in DICTS or container.type.of is OrderedDict:
        raise Unsupported(f"a store into a {container}")
    c.declare(*(["changes dicts"] if index.constant is UNBOUND else ["assigns key", index.constant]))
    run_store(
        c,
        "store_item",
        [container, index, value],
        callee=index.constant if type(index.constant) is str else None,
    )
