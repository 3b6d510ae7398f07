"""What code that no hook sees could get at, found without running any code of the user's."""

import ast
import gc
import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, GeneratorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbdispatch.runtime import spellings
from nbdispatch.runtime.user_code import is_users

UNKNOWN: Any = object()
_MOST_OBJECTS = 10_000


def attribute(owner: Any, name: str) -> Any:
    """A method comes bound, and a property as it is."""
    found = UNKNOWN if owner is UNKNOWN else inspect.getattr_static(owner, name, UNKNOWN)
    if isinstance(owner, ModuleType):
        may_load_now = found is UNKNOWN and owner.__name__.partition(".")[0] in ("nbdispatch", "numpy")
        return getattr(owner, name, UNKNOWN) if may_load_now else found
    if type(found) is staticmethod:
        return found.__func__
    if isinstance(owner, type) or found is not inspect.getattr_static(type(owner), name, UNKNOWN):
        return found
    if type(found) is MemberDescriptorType:
        return getattr(owner, name, UNKNOWN)
    return MethodType(found, owner) if type(found) is FunctionType else found


def library_of(value: Any) -> str:
    """The top package of a function, or of any other value's class."""
    module = value.__globals__.get("__name__") if type(value) is FunctionType else type(value).__module__
    return str(module).partition(".")[0]


def names_read(node: ast.AST) -> list[str]:
    """A function's body runs later, and a write to an array is found by comparison."""
    names, stack = set(), [node]
    while stack:
        match node := stack.pop():
            case ast.Name(name, ast.Load()):
                names.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                stack += [node.args, *node.decorator_list]
            case ast.Subscript(_, index, ast.Store()):
                stack.append(index)
            case _:
                stack += ast.iter_child_nodes(node)
    return sorted(names)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _names_in(inner)


def outer_variables(function: FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    found = {name: scope[name] for name in _names_in(function.__code__) if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            found[name] = cell.cell_contents
    return found


def is_users_class(kind: type) -> bool:
    methods = [item for base in kind.__mro__ for item in vars(base).values() if type(item) is FunctionType]
    return not methods or is_dataclass(kind) or any(map(is_users, methods))


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if kind in (list, set, deque) or issubclass(kind, tuple):
        return tuple.__iter__(value) if issubclass(kind, tuple) else value
    if kind is GeneratorType:
        return gc.get_referents(value)
    if kind is FunctionType:
        own = [*outer_variables(value).values(), value.__defaults__, value.__kwdefaults__]
        return own if is_users(value) else [vars(value).get("__wrapped__")]
    if kind in (MethodType, staticmethod, classmethod, property, partial):
        names = "__self__", "__func__", "fget", "func", "args", "keywords"
        return [getattr(value, name, None) for name in names]
    if kind in (bool, int, float, str, ModuleType) or kind in spellings.own_types:
        return ()
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if is_users_class(value) else ()
    if not is_users_class(kind):
        return ()
    slots = [
        attribute(value, name) for name, item in vars(kind).items() if type(item) is MemberDescriptorType
    ]
    return [kind, getattr(value, "__dict__", None), *slots] if kind.__module__ != "builtins" else ()


def within_reach(value: Any) -> list[Any]:
    """The arrays and scalars in containers, in the user's objects and in what their functions name."""
    met: dict[int, Any] = {}
    found, queue = [], deque([value])
    while queue and len(met) < _MOST_OBJECTS:
        if id(value := queue.popleft()) not in met:
            met[id(value)] = value
            if issubclass(type(value), np.ndarray | np.generic | float | complex):
                found.append(value)
            else:
                queue += islice(_parts(value), _MOST_OBJECTS)
    return found
