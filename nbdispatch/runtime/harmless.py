"""What foreign code is known to leave array memory alone. All else needs a barrier."""

import builtins
import collections
import gc
import itertools
import math
import random
import sys
import time
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.ops.tables import words

Arrays = list[NDArray[Any]]

CONTAINERS = frozenset(
    {
        list,
        tuple,
        dict,
        set,
        frozenset,
        collections.deque,
        type({}.keys()),
        type({}.values()),
        type({}.items()),
    }
)
_NUMPY_SCALARS = {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
_INERT = frozenset({bool, int, float, complex, str, bytes, range, type(None), type(...), *_NUMPY_SCALARS})
_GENERATORS = (np.random.Generator, np.random.RandomState)
_ITERABLES: list[Any] = [
    [],
    (),
    {},
    {}.values(),
    {}.items(),
    set(),
    "",
    "\xff",
    range(0),
    collections.deque(),
]
_ITERATORS = {type(iter(x)) for x in _ITERABLES} | {type(reversed([])), itertools.count, itertools.product}
_WRAPPING_ITERATORS = frozenset(
    {enumerate, zip, reversed, itertools.islice, itertools.repeat, type(iter(np.empty(0)))}
)
_MOST_ITEMS = 100_000


def _public(module: types.ModuleType) -> list[Any]:
    return [value for name, value in vars(module).items() if callable(value) and not name.startswith("_")]


# These use their arguments as numbers or as text, and nothing else.
_CLOCKS = words("time time_ns perf_counter perf_counter_ns monotonic process_time sleep")
_BUILTINS = words(
    "all any bool complex divmod float format int max min print range repr round slice sorted str sum"
)
_READERS = frozenset(
    [*_public(math), *map(vars(time).get, _CLOCKS), *map(vars(builtins).get, _BUILTINS), *_NUMPY_SCALARS]
) | {np.dtype, np.finfo, np.iinfo, itertools.count, itertools.product}
# These look at a container or at an array's shape, and never at the values in it.
_MEASURERS = frozenset(
    [len, enumerate, zip, reversed, iter, np.shape, np.ndim, np.size, np.isscalar, np.iscomplexobj]
)
_KEEPERS: dict[type, set[str]] = {
    list: {"append", "clear", "copy", "pop", "reverse"},
    collections.deque: {"append", "appendleft", "clear", "pop", "popleft"},
    dict: {"items", "keys", "values", "copy", "clear"},
}


def arrays_in(values: Iterable[Any]) -> Arrays | None:
    """The arrays that a use of these values could read. None if it could run code that we cannot see."""
    arrays: Arrays = []
    stack = list(values)
    for _ in range(_MOST_ITEMS):
        if not stack:
            return arrays
        value = stack.pop()
        kind = type(value)
        if (
            kind in _INERT
            or kind in _GENERATORS
            or isinstance(value, np.dtype)
            or (kind is type and value in _INERT)
        ):
            continue
        if kind is np.ndarray and not value.dtype.hasobject:
            arrays.append(value)
        elif kind is slice:
            stack += [value.start, value.stop, value.step]
        elif kind in CONTAINERS and len(value) < _MOST_ITEMS:
            stack += [*value, *value.values()] if kind is dict else value
        else:
            break
    return None


def _is_progress_bar(value: object) -> bool:
    return "tqdm" in sys.modules and type(value).__module__.partition(".")[0] == "tqdm"


def read_by_iterating(iterable: Any) -> Arrays | None:
    """The same for taking an item from an iterable or an iterator."""
    kind = type(iterable)
    if kind in _ITERATORS or kind in CONTAINERS or kind in _INERT:
        return []
    if kind is np.ndarray:
        return [iterable] if iterable.ndim < 2 else []  # rows are views
    if kind is types.GeneratorType and iterable.gi_frame and "tqdm" in sys.modules:
        iterable = (
            iterable.gi_frame.f_locals.get("self")
            if iterable.gi_frame.f_globals.get("__package__") == "tqdm"
            else iterable
        )
    if _is_progress_bar(iterable):
        return read_by_iterating(iterable.iterable)
    if kind not in _WRAPPING_ITERATORS:
        return None
    inner = gc.get_referents(iterable)
    if kind is zip:  # its iterators, in a tuple, and its latest items in another
        inner = list(iterable.__reduce__()[1])
    return _joined(read_by_iterating(item) for item in inner if item is not kind)


def _joined(parts: Iterable[Arrays | None]) -> Arrays | None:
    arrays = []
    for part in parts:
        if part is None:
            return None
        arrays += part
    return arrays


def read_by_call(callee: Any, args: tuple[Any, ...]) -> Arrays | None:
    """The same for a call. `args` has the keywords' values too."""
    kind, owner = type(callee), None
    if kind in (types.BuiltinFunctionType, types.MethodType):
        owner = callee.__self__
    if kind is types.BuiltinFunctionType and callee.__name__ in _KEEPERS.get(type(owner), ()):
        return [] if callee.__name__ != "pop" else arrays_in(args)
    if callee is id or (callee is type and len(args) == 1) or (callee is super and not args):
        return []
    if callee is isinstance:
        plain = len(args) == 2 and (type(args[0]) in CONTAINERS | _INERT or type(args[0]) is np.ndarray)
        return (
            []
            if plain and all(type(c) is type for c in (args[1] if type(args[1]) is tuple else args[1:]))
            else None
        )
    if type(owner) is dict and callee.__name__ == "get":
        return arrays_in(args[:1])
    if type(owner) in _INERT - {type(None)} or type(owner) is random.Random or _is_progress_bar(owner):
        return arrays_in(args)
    if kind is type and callee.__module__.partition(".")[0] == "tqdm":
        return _joined(map(read_by_iterating, args))
    if kind not in (type, types.BuiltinFunctionType, type(np.shape), types.FunctionType, type(np.dtype)):
        return None  # whose hash might run anything
    if callee in _MEASURERS:
        return [] if _joined(map(read_by_iterating, args)) is not None else None
    if callee in (list, tuple):
        return _joined(map(read_by_iterating, args))
    return arrays_in(args) if callee in _READERS else None
