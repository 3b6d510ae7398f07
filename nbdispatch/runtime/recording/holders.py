"""The names under which the user's objects and containers hold a recording's results."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import MemberDescriptorType, ModuleType
from typing import Any

from nbdispatch.program.listing import MOST_INSTRUCTIONS, Ref, refs_in
from nbdispatch.runtime.recording.reach import attribute, is_users_class

_MOST_OBJECTS = 100_000
_PLAIN = (bool, int, float, str, type(None))
_SEQUENCES = (list, tuple, deque)
_OTHER: Any = object()

ResultOf = Callable[[Any], Ref | None]


def _row(value: Any, result_of: ResultOf, levels: int = 3) -> Any:
    """An item of a sequence as a program would return it, or _OTHER."""
    if (ref := result_of(value)) or type(value) in _PLAIN:
        return ref or value
    if not levels or type(value) not in (list, tuple, dict) or len(value) > MOST_INSTRUCTIONS:
        return _OTHER
    is_dict = type(value) is dict
    items = [_row(item, result_of, levels - 1) for item in (value.values() if is_dict else value)]
    if any(item is _OTHER for item in items) or (is_dict and not set(map(type, value)) <= {str, int}):
        return _OTHER
    return dict(zip(value, items, strict=True)) if is_dict else type(value)(items)


def _stretch(path: str, items: Any, result_of: ResultOf) -> tuple[str, Any] | None:
    """From a sequence's first result to its last, unless something else lies between."""
    rows = [_row(item, result_of) for item in items]
    found = [number for number, row in enumerate(rows) if type(row) not in _PLAIN and refs_in(row)]
    if not found or any(row is _OTHER for row in rows[found[0] : found[-1]]):
        return None
    start, stop = found[0], found[-1] + 1
    if stop - start == len(rows):
        return path, tuple(rows) if type(items) is tuple else rows
    if stop - start == 1:
        return f"{path}[{start}]", rows[start]
    return f"{path}[{start or ''}:{stop if stop < len(rows) else ''}]", rows[start:stop]


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        yield from ((f"{path}[{key!r}]", x) for key, x in dict.items(value) if type(key) in (str, int))
    elif kind in _SEQUENCES:
        yield from ((f"{path}[{n}]", item) for n, item in enumerate(value) if type(item) not in _PLAIN)
    elif issubclass(kind, tuple):
        fields = getattr(kind, "_fields", ())
        yield from ((f"{path}.{name}", x) for name, x in zip(fields, tuple.__iter__(value), strict=False))
    elif kind.__module__ not in ("builtins", "numpy") and kind is not ModuleType and is_users_class(kind):
        slots = [n for base in kind.__mro__ for n, x in vars(base).items() if type(x) is MemberDescriptorType]
        fields = {name: attribute(value, name) for name in slots if name != "__dict__"}
        yield from ((f"{path}.{name}", x) for name, x in (fields | getattr(value, "__dict__", {})).items())


def held(variables: Iterable[tuple[str, Any]], result_of: ResultOf, wanted: set[Ref]) -> dict[str, Any]:
    """Each of `wanted` that can be found, under its shortest path, such as `flow.k2` or `history[1:]`."""
    found: dict[str, Any] = {}
    queue, met, wanted = deque(variables), set[int](), set(wanted)
    while queue and wanted and len(met) < _MOST_OBJECTS:
        path, value = queue.popleft()
        if id(value) in met:
            continue
        met.add(id(value))
        if type(value) in _SEQUENCES and len(value) > 4 * MOST_INSTRUCTIONS:
            continue
        entry = _stretch(path, value, result_of) if type(value) in _SEQUENCES else None
        path, tree = entry or (path, result_of(value))
        if tree is None:
            queue += _parts(path, value)
        elif not wanted.isdisjoint(refs := refs_in(tree)):
            found[path] = tree
            wanted.difference_update(refs)
    return found
