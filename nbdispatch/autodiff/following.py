"""What a followed function's calls, reads and stores do. `rewrite/following.py` puts them in its code."""

import builtins
import functools
import inspect
import itertools
import logging
import math
import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from nbdispatch.autodiff import mapping, scalars, scipy_calls, scipy_linalg
from nbdispatch.autodiff.rules import untraced
from nbdispatch.autodiff.shadows import seen, shadowed
from nbdispatch.autodiff.tape import Tape
from nbdispatch.autodiff.tracer import Tracer
from nbdispatch.backends.nested import rebuilt
from nbdispatch.numpy._array import Array
from nbdispatch.numpy._calls import DEEPEST, INERT
from nbdispatch.numpy._function import Function, function_for, named
from nbdispatch.numpy._operators import innermost
from nbdispatch.ops.registry import by_callee
from nbdispatch.ops.tables import OPERATORS
from nbdispatch.runtime import scopes
from nbdispatch.runtime.native import MISSING, hooks
from nbdispatch.runtime.relay import relay
from nbdispatch.runtime.user_code import is_users

if not MISSING:
    from nbdispatch.rewrite.following import Helpers, followed_code
    from nbdispatch.rewrite.limits import CannotRewrite

Run = Callable[..., Any]

_MOST_FUNCTIONS = 2048
_ATTRIBUTES_SEARCHED = 3
"""How far into an argument's objects a traced value is looked for."""
_ARRAYS = (np.ndarray, Array)
_IN_PLACE = {name: row.in_place for name, row in OPERATORS.items() if row.in_place}
_log = logging.getLogger("nbdispatch")
_codes: dict[int, tuple[CodeType, CodeType | None]] = {}
"""By the id of a function's code: that code, to keep the id its own, and the followed form."""


def _looked_at(thing: Any, tapes: list[Tape], depth: int = 0) -> Any:
    """With shadows for the arrays in its lists. The open tapes of its traced values are added to `tapes`."""
    if isinstance(thing, list | tuple | deque) and depth < DEEPEST:
        if INERT.issuperset(map(type, thing)):
            return thing
        before = len(tapes)
        items = [_looked_at(item, tapes, depth + 1) for item in thing]
        if len(tapes) == before:
            return thing
        return items if isinstance(thing, deque) else rebuilt(thing, items)
    layer = thing = seen(thing)
    while type(layer) is Tracer and not layer._tape.is_open:
        layer = layer._value
    if type(layer) is Tracer:
        tapes.append(layer._tape)
    return thing


def _when_traced(stand_in: Run, original: Run, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    tapes: list[Tape] = []
    args, kwargs = _looked_at(args, tapes), kwargs and {k: _looked_at(v, tapes) for k, v in kwargs.items()}
    return stand_in(*args, **kwargs) if tapes else relay(original, args, kwargs)


def _on_numbers(stand_in: Run, original: Run, /, *args: Any, **kwargs: Any) -> Any:
    """As `_when_traced`, and quick for the many calls on Python's own numbers."""
    __tracebackhide__ = True
    if len(args) == 1 and type(args[0]) in INERT and not kwargs:
        return original(args[0])
    return _when_traced(stand_in, original, *args, **kwargs)


def _numpy_call(function: Function, original: Run, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    tapes: list[Tape] = []
    args, kwargs = _looked_at(args, tapes), kwargs and {k: _looked_at(v, tapes) for k, v in kwargs.items()}
    if not tapes:
        return relay(original, args, kwargs)
    op = function._op
    if op.writes_first and args:
        args = (shadowed(args[0], tapes[0]), *args[1:])
    if type(op.function) is np.ufunc and op.function.nout == 1 and len(args) == op.arity + 1:
        args, kwargs = args[:-1], {**kwargs, "out": args[-1]}
    if "out" in kwargs:
        out = kwargs["out"]
        kwargs["out"] = shadowed(out[0] if type(out) is tuple and len(out) == 1 else out, tapes[0])
    return function(*args, **kwargs)


def _with_callback(original: Run, position: int, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return original(*(callee(arg) if n == position else arg for n, arg in enumerate(args)), **kwargs)


def _of_list(query: Run, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    return query(named("asarray")(a), *args, **kwargs)


def _isinstance(thing: Any, kinds: Any, /) -> bool:
    return isinstance(thing, kinds) or (type(thing) is Tracer and isinstance(innermost(thing), kinds))


_TAKE_CALLBACKS: dict[Any, int] = {
    map: 0,
    filter: 0,
    functools.reduce: 0,
    itertools.starmap: 0,
    itertools.accumulate: 1,
}
"""With the position of each one's callback."""
_FIXED: dict[Any, Run] = {
    **{original: partial(_on_numbers, new, original) for original, new in scalars.STAND_INS.items()},
    **{original: partial(_with_callback, original, n) for original, n in _TAKE_CALLBACKS.items()},
    **{
        query: partial(_when_traced, partial(_of_list, query), query)
        for query in (np.shape, np.ndim, np.size)
    },
    builtins.isinstance: _isinstance,
    math.fsum: scalars.fsum,
    np.fromiter: mapping.fromiter,
    np.apply_along_axis: lambda func1d, *args, **kwargs: _when_traced(
        mapping.apply_along_axis, np.apply_along_axis, callee(func1d), *args, **kwargs
    ),
    polyval: partial(_when_traced, mapping.polyval, polyval),
    np.piecewise: partial(_when_traced, mapping.piecewise, np.piecewise),
}
_known: dict[int, tuple[Any, Run]] = {id(original): (original, new) for original, new in _FIXED.items()}
"""By the id of a library's callable: that, and what is called in its place."""


def _code_for(function: FunctionType) -> CodeType | None:
    live = function.__code__
    if (found := _codes.get(id(live))) is None:
        code = None
        try:
            is_library = str(function.__globals__.get("__name__")).partition(".")[0] in ("numpy", "scipy")
            if is_users(function) and not is_library:  # wherever those two are installed
                code = followed_code(function, _HELPERS)
        except CannotRewrite as why:
            _log.info("a gradient runs %s as written: %s", live.co_qualname, why)
        if len(_codes) >= _MOST_FUNCTIONS:
            _codes.clear()
        found = _codes[id(live)] = live, code
    return found[1]


def _holds_traced(thing: Any, depth: int = 0) -> bool:
    tapes: list[Tape] = []
    _looked_at(thing, tapes)
    if tapes or depth > _ATTRIBUTES_SEARCHED or type(thing) in INERT or isinstance(thing, ModuleType | type):
        return bool(tapes)
    parts = thing if isinstance(thing, list | tuple | dict) else getattr(thing, "__dict__", ())
    return any(_holds_traced(x, depth + 1) for x in (parts.values() if isinstance(parts, dict) else parts))


def _dispatched(entry: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An `@nd.dispatch` function keeps its hooks for work on constants, and for a recording to see."""
    __tracebackhide__ = True
    if scopes.recording.get() is not None or not _holds_traced((*args, *kwargs.values())):
        return entry(*args, **kwargs)
    with scopes.scoped(entry._overrides):
        return callee(entry.__wrapped__)(*args, **kwargs)


def _constructed(kind: type, init: Run, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    made: Any = object.__new__(kind)
    if finishes := _finishes_in_python(kind):  # a dataclass's `__init__` has no source, and calls this
        vars(made)["__post_init__"] = callee(made.__post_init__)
    try:
        init(made, *args, **kwargs)
    finally:
        if finishes:
            vars(made).pop("__post_init__", None)
    return made


def _finishes_in_python(kind: type) -> bool:
    return type(getattr(kind, "__post_init__", None)) is FunctionType and bool(kind.__dictoffset__)


def callee(function: Any) -> Any:
    """What a gradient calls in place of `function`."""
    if MISSING:
        return function
    if known := _known.get(id(function)):
        return known[1]
    kind = type(function)
    if kind is FunctionType and (code := _code_for(function)):
        new = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
        new.__kwdefaults__ = function.__kwdefaults__
        return new
    if kind is BuiltinFunctionType:
        owner = function.__self__
        if type(owner) is np.ndarray and (op := function_for(getattr(np.ndarray, function.__name__))):
            return partial(_numpy_call, op, op.__wrapped__, owner)
        if type(owner) is np.ufunc and (op := function_for(function)):
            return partial(_numpy_call, op, function)
    elif kind is MethodType:
        if stand_in := scipy_calls.for_method(function):
            return partial(_when_traced, stand_in, function)
        inner = callee(function.__func__) if type(function.__self__) is not Tracer else function.__func__
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    return _other_callee(function) if callable(function) else function


def _other_callee(function: Any) -> Any:
    kind: Any = type(function)
    if kind is partial:
        return partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, type):
        init = function.__init__  # type: ignore[misc]
        is_simple = kind.__call__ is type.__call__ and function.__new__ is object.__new__  # type: ignore[comparison-overlap]
        is_followed = (
            is_simple and type(init) is FunctionType and (_code_for(init) or _finishes_in_python(function))
        )
        return partial(_constructed, function, callee(init)) if is_followed else function
    if isinstance(function, hooks.Entry):
        return partial(_dispatched, function)
    if isinstance(function, Function):
        return partial(_numpy_call, function, function)
    if kind is np.vectorize:
        return partial(mapping.vectorized, function, callee(function.pyfunc), _holds_traced)
    if (
        type(call := kind.__call__) is FunctionType
        and _code_for(call)
        and inspect.getattr_static(kind, "__call__") is call
    ):
        return MethodType(callee(call), function)
    if kind.__hash__ is object.__hash__ or kind is BuiltinFunctionType:
        if op := function_for(function) if kind is np.ufunc or function in by_callee else None:
            return _known.setdefault(id(function), (function, partial(_numpy_call, op, function)))[1]
        if stand_in := scipy_calls.for_function(function):
            return _known.setdefault(id(function), (function, partial(_when_traced, stand_in, function)))[1]
    return function


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, original: Any, join: Run) -> None:
        self.original, self.join = original, join

    def __getitem__(self, parts: Any) -> Any:
        __tracebackhide__ = True
        return _when_traced(self.join, self.original.__getitem__, parts)


_JOINERS = {"r_": _Joiner(np.r_, mapping.end_to_end), "c_": _Joiner(np.c_, mapping.side_by_side)}


def _attribute(owner: Any, name: str) -> Any:
    __tracebackhide__ = True
    kind: Any = type(owner)
    if owner is np and name in _JOINERS:
        return _JOINERS[name]
    if kind is not ModuleType and type(found := getattr(kind, name, None)) is property:
        is_simple = kind.__getattribute__ is object.__getattribute__ and not hasattr(kind, "__getattr__")
        if is_simple and type(found.fget) is FunctionType:
            return seen(callee(found.fget)(owner))
    return seen(getattr(owner, name))


def _fit_for(target: Any, value: Any) -> tuple[Any, Any]:
    """The target of a store, with a shadow if the value needs one, and the value."""
    if type(target) is np.flatiter:
        base, value = _fit_for(target.base, value)
        return base.flat if type(base) is Tracer else target, value
    if type(target) not in _ARRAYS and type(target) is not Tracer:
        return target, value
    tapes: list[Tape] = []
    value = _looked_at(value, tapes)
    return shadowed(target, tapes[0]) if tapes and type(target) is not Tracer else seen(target), value


def _updated(target: Any, op: str, value: Any) -> Any:
    __tracebackhide__ = True
    in_place = _IN_PLACE[op]
    if type(target) in _ARRAYS:
        return relay(in_place, _fit_for(target, value), {})
    return in_place(target, value)


class _Items:
    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, index: Any) -> "_Updating":
        __tracebackhide__ = True
        return _Updating(seen(self.owner[index]))

    def __setitem__(self, index: Any, value: Any) -> None:
        __tracebackhide__ = True
        owner, value = _fit_for(self.owner, value)
        owner[index] = value


class _Attributes:
    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> "_Updating":
        __tracebackhide__ = True
        return _Updating(_attribute(object.__getattribute__(self, "owner"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        __tracebackhide__ = True
        setattr(object.__getattribute__(self, "owner"), name, value)


class _Updating:
    """The old value of the item or attribute in an augmented assignment."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def _updating(op: str) -> Run:
    return lambda self, other: _updated(self.value, op, other)


for _op in _IN_PLACE:
    setattr(_Updating, OPERATORS[_op].method("i"), _updating(_op))


def _matmul(a: Any, b: Any) -> Any:
    __tracebackhide__ = True
    if type(a) is Tracer or type(b) is Tracer:
        return scipy_linalg.product(a, b)
    return relay(operator.matmul, (a, b), {})


def _formatted(values: Any) -> Any:
    return tuple(map(untraced, values)) if type(values) is tuple else untraced(values)


if not MISSING:
    _HELPERS = Helpers(seen, callee, _attribute, _Items, _Attributes, _updated, _matmul, _formatted)
