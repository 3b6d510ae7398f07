"""The arrays that foreign code can get at, where that can be proved. It may write to them as well as read."""

import builtins
import contextlib
import datetime
import dis
import functools
import gc
import inspect
import math
import time
import warnings
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbdispatch.ops.tables import words
from nbdispatch.runtime.device import harmless
from nbdispatch.runtime.device.harmless import Arrays
from nbdispatch.runtime.user_code import is_users

_MOST_OBJECTS = 2000
_HEAP_TYPE = 1 << 9
_STATELESS = frozenset(
    f"scipy.{name}"
    for name in words("cluster fft fftpack integrate interpolate linalg ndimage signal spatial special stats")
)
"""Their functions keep no array from one call to the next, and run no code that they are not given."""
_SAVERS = (np.save, np.savez, np.savez_compressed, np.savetxt)
_WARNING_SETTERS = (*harmless.SWITCHES, warnings.simplefilter, warnings.filterwarnings)
_PLAIN_MODULES = (time, math, datetime)
_PLAIN_CLASSES = (object, datetime.datetime, datetime.timedelta, datetime.date)
_PLAIN_BUILTINS = words(
    "abs dict enumerate isinstance len list reversed set super tuple zip Exception ValueError RuntimeError"
)
_LEADS_ANYWHERE = ("__", "f_", "gi_", "tb_", "cr_", "ag_", "mro")


@contextlib.contextmanager
def _sample_manager() -> Iterator[None]:
    yield


_GENERATOR_MANAGER, _MANAGER_MAKER = type(_sample_manager()), _sample_manager.__code__


class _Unknown(Exception):
    pass


def package_of(callee: object) -> str:
    """Its first two names, such as "scipy.fft". For a method, that is of the owner's class."""
    kind = type(callee)
    if kind is MethodType and type(callee.__self__).__name__.endswith("_gen"):  # type: ignore[attr-defined]
        callee = type(callee.__self__)  # type: ignore[attr-defined]
    elif kind is not FunctionType and kind.__module__ != "uarray":  # as `scipy.fft` makes its functions
        return ""
    return ".".join(str(callee.__module__).split(".")[:2])


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> frozenset[str] | None:
    """None if the code may get at more than its variables and their attributes."""
    names: set[str] = set()
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if instruction.opname.startswith("IMPORT") or instruction.opname in ("LOAD_NAME", "LOAD_BUILD_CLASS"):
            return None
        if instruction.opname == "LOAD_GLOBAL":
            names.add(name)
        elif instruction.opcode in dis.hasname and name.startswith(_LEADS_ANYWHERE) and name != "__init__":
            return None
    for inner in code.co_consts:
        if type(inner) is CodeType:
            if (more := _globals_read(inner)) is None:
                return None
            names |= more
    return frozenset(names)


def _used_by(code: CodeType, variables: dict[str, Any]) -> Iterator[Any]:
    if (names := _globals_read(code)) is None:
        raise _Unknown
    for name in names:
        if name in variables or name not in _PLAIN_BUILTINS:
            yield variables.get(name, vars(builtins).get(name))


def _is_made_plainly(kind: Any) -> bool:
    return kind.__new__ is object.__new__


def _parts_of(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind in harmless.CONTAINERS and len(value) < _MOST_OBJECTS:
        return [*value, *value.values()] if kind is dict else value
    if kind in harmless.INERT or kind in _PLAIN_CLASSES or harmless.is_reader(value):
        return ()
    if kind in (ModuleType, type) and value in (*_PLAIN_MODULES, *_PLAIN_CLASSES):
        return ()
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind is FunctionType and is_users(value):
        given = value.__defaults__, value.__kwdefaults__, vars(value), value.__closure__
        return *given, *_used_by(value.__code__, value.__globals__)
    if kind is GeneratorType:  # its function, its variables and what its stack holds
        return [item for item in gc.get_referents(value) if type(item) is not CodeType]
    if kind is CellType:
        return gc.get_referents(value)
    if kind in (property, staticmethod, classmethod):
        return (value.fget, value.fset, value.fdel) if kind is property else (value.__func__,)
    if kind is type and value.__flags__ & _HEAP_TYPE and _is_made_plainly(value):
        skipped = ("__dict__", "__weakref__", "__annotations__")
        return *value.__bases__, *(item for name, item in vars(value).items() if name not in skipped)
    if type(kind) is type and _is_made_plainly(kind) and kind.__dictoffset__:
        return kind, object.__getattribute__(value, "__dict__")
    raise _Unknown


def _from(roots: Iterable[Any]) -> Arrays | None:
    """All that code can come by from these: through variables, containers and attributes."""
    arrays, stack, seen = [], list(roots), dict[int, Any]()
    try:
        while stack and len(seen) < _MOST_OBJECTS:
            if id(value := stack.pop()) not in seen:
                seen[id(value)] = value
                if type(value) is np.ndarray and not value.dtype.hasobject:
                    arrays.append(value)
                    stack.append(value.base)
                else:
                    stack += _parts_of(value)
    except _Unknown:
        return None
    return None if stack else arrays


def _sets_up_warnings(callee: object, args: tuple[Any, ...]) -> bool:
    return any(callee is known for known in _WARNING_SETTERS) and all(
        type(arg) in harmless.ATOMS or (type(arg) is type and issubclass(arg, Warning)) for arg in args
    )


def makes_manager(callee: Any) -> bool:
    """Whether it is a generator function under `contextmanager`, so that a call runs none of it."""
    is_made = type(callee) is FunctionType and callee.__code__ is _MANAGER_MAKER
    return is_made and inspect.isgeneratorfunction(callee.__wrapped__)


def of_call(callee: Any, args: tuple[Any, ...]) -> Arrays | None:
    """`args` has the keywords' values too."""
    if makes_manager(callee) or _sets_up_warnings(callee, args):
        return []
    if package_of(callee) in _STATELESS or any(callee is saver for saver in _SAVERS):
        return harmless.arrays_in(args)
    return _from([*args, callee])


def of_manager(manager: Any) -> Arrays | None:
    return _from([manager.gen if type(manager) is _GENERATOR_MANAGER else manager])
