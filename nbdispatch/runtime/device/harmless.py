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
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.ops.tables import words
from nbdispatch.runtime.user_code import is_users

Arrays = list[NDArray[Any]]

_NAMED_RESULTS = {  # of `eigh`, `svd` and the like
    kind
    for kind in tuple.__subclasses__()
    if kind.__module__.startswith("numpy.") and hasattr(kind, "_fields")
}
_DICT_VIEWS = {type({}.keys()), type({}.values()), type({}.items())}
CONTAINERS = frozenset({list, tuple, dict, set, frozenset, collections.deque, *_DICT_VIEWS, *_NAMED_RESULTS})
_NUMPY_SCALARS = {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
ATOMS = frozenset({bool, int, float, complex, str, bytes, range, type(None), type(...), *_NUMPY_SCALARS})
_GENERATORS = (np.random.Generator, np.random.RandomState)
INERT = ATOMS | set(_GENERATORS)
"""Types whose instances hold no array and run no code of the user's."""
SWITCHES = (np.errstate, warnings.catch_warnings)
"""Context managers that only change how warnings are handled."""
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
_ITERATORS = {type(iter(x)) for x in _ITERABLES} | {type(reversed([])), itertools.product}
ARRAY_ITERATOR = type(iter(np.empty(0)))
BOUND_METHODS = (types.BuiltinFunctionType, types.MethodType)
_WRAPPING_ITERATORS = frozenset(
    {enumerate, zip, reversed, itertools.islice, itertools.repeat, ARRAY_ITERATOR}
)
_MOST_ITEMS = 100_000


def _public(module: types.ModuleType) -> list[Any]:
    return [value for name, value in vars(module).items() if callable(value) and not name.startswith("_")]


# These use their arguments as numbers or as text, and nothing else.
_CLOCKS = frozenset(map(vars(time).get, words("time time_ns perf_counter perf_counter_ns monotonic")))
_BUILTINS = words(
    "all any bool complex divmod float format int max min print range repr round slice sorted str sum"
)
_READERS = frozenset(
    [
        *_public(math),
        *_CLOCKS,
        time.process_time,
        time.sleep,
        *map(vars(builtins).get, _BUILTINS),
        *_NUMPY_SCALARS,
    ]
) | {np.dtype, np.finfo, np.iinfo, itertools.count, itertools.product}
# These look at their first argument's length or shape, and never at the values in it.
_MEASURERS = frozenset([len, enumerate, reversed, iter])
_ARRAY_MEASURERS = frozenset([np.shape, np.ndim, np.size, np.isscalar, np.iscomplexobj])
_BAR_METHODS = words("update refresh close set_description set_description_str set_postfix set_postfix_str")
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
        if kind in INERT or isinstance(value, np.dtype) or (kind is type and value in ATOMS):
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
    return _is_bar_class(type(value))


def _is_bar_class(kind: object) -> bool:
    bar = getattr(sys.modules.get("tqdm"), "tqdm", ())
    return isinstance(kind, type) and issubclass(kind, bar) and kind.__module__.partition(".")[0] == "tqdm"


def _is_users_stream(stream: object) -> bool:
    write = getattr(type(stream), "write", None)
    return type(write) is types.FunctionType and is_users(write)


def _prints_through_user(bar: object) -> bool:
    stream = vars(bar).get("fp")
    return _is_users_stream(getattr(stream, "__dict__", {}).get("_wrapped", stream))


def read_by_iterating(iterable: Any) -> Arrays | None:
    """The same for taking an item from an iterable or an iterator."""
    kind = type(iterable)
    if kind in _ITERATORS or kind in CONTAINERS or kind in ATOMS:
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
        return None if _prints_through_user(iterable) else read_by_iterating(iterable.iterable)
    if kind is itertools.count:  # it adds its step to its value, and either may be an array
        return arrays_in(item for item in gc.get_referents(iterable) if item is not kind)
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


def _owner(callee: Any) -> Any:
    return callee.__self__ if type(callee) in BOUND_METHODS else None


def _has_plain_hash(callee: object) -> bool:
    return type(callee) in (
        type,
        types.BuiltinFunctionType,
        type(np.shape),
        types.FunctionType,
        type(np.dtype),
    )


def is_clock(callee: object) -> bool:
    return _has_plain_hash(callee) and callee in _CLOCKS


def is_reader(callee: object) -> bool:
    return (
        _has_plain_hash(callee)
        and callee in _READERS
        and not (callee is print and _is_users_stream(sys.stdout))
    )


def keeps_arguments(callee: Any, args: tuple[Any, ...]) -> bool:
    """Whether the call at most stores its arguments or asks for their types."""
    if type(callee) is types.BuiltinFunctionType and callee.__name__ in _KEEPERS.get(
        type(_owner(callee)), ()
    ):
        return callee.__name__ != "pop" or all(type(arg) is int for arg in args)
    if callee is isinstance and len(args) == 2:
        is_plain = type(args[0]) in CONTAINERS or type(args[0]) in ATOMS or type(args[0]) is np.ndarray
        return is_plain and all(
            type(kind) is type for kind in (args[1] if type(args[1]) is tuple else args[1:])
        )
    return callee is id or (callee is type and len(args) == 1) or (callee is super and not args)


def measures(callee: Any, args: tuple[Any, ...]) -> bool:
    if not _has_plain_hash(callee):
        return False
    if callee is zip:  # the value of `strict` is among them, and an array has a truth if it has one element
        has_flag = any(type(arg) is np.ndarray and arg.size == 1 for arg in args)
        return not has_flag and _joined(map(read_by_iterating, args)) is not None
    if callee in _MEASURERS:
        first = _joined(map(read_by_iterating, args[:1]))
    else:  # NumPy makes an array of a list to measure it
        first = arrays_in(args[:1]) if callee in _ARRAY_MEASURERS else None
    return first is not None and arrays_in(args[1:]) == []


def makes_text(callee: Any) -> bool:
    owner = _owner(callee)
    is_builtin = any(callee is builtin for builtin in (print, str, repr, format))
    return is_builtin or (type(owner) is str and callee.__name__ == "format") or _is_progress_bar(owner)


def read_by_call(callee: Any, args: tuple[Any, ...]) -> Arrays | None:
    """The same for a call. `args` has the keywords' values too."""
    owner = _owner(callee)
    if keeps_arguments(callee, args) or measures(callee, args):
        return []
    if type(owner) is dict and callee.__name__ == "get":
        return arrays_in(args[:1])
    if isinstance(owner, np.generic):  # its methods take an `out`
        return [] if type(owner) in ATOMS and arrays_in(args) == [] else None
    if type(owner) in (str, int, float) and type(callee) is types.BuiltinFunctionType:
        return arrays_in(args)
    if type(owner) is random.Random and hasattr(random.Random, callee.__name__):
        arrays = arrays_in(args)
        if callee.__name__ == "shuffle" and arrays:  # it writes to an array, and only moves a list's items
            return [] if type(args[0]) is list else None
        return arrays
    if _is_progress_bar(owner):  # it may keep an array and read it later
        is_quiet = callee.__name__ in _BAR_METHODS and not _prints_through_user(owner)
        return [] if is_quiet and arrays_in(args) == [] else None
    if not _has_plain_hash(callee) or (callee is print and _is_users_stream(sys.stdout)):
        return None
    if callee in (list, tuple):
        return _joined(map(read_by_iterating, args))
    if _is_bar_class(callee):
        return _joined(map(read_by_iterating, args[:1])) if arrays_in(args[1:]) == [] else None
    return arrays_in(args) if callee in _READERS else None
