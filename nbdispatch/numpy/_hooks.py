"""How the dispatch module reaches the dispatcher: through the hooks that rewritten code uses."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any, TypeVar

from nbdispatch import reasons
from nbdispatch.ops.tables import OPERATORS
from nbdispatch.runtime import scopes
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policy.policies import check_backend
from nbdispatch.runtime.policy.settings import Settings, for_backend

if not MISSING:
    from nbdispatch.rewrite import functions, limits
    from nbdispatch.rewrite.hooks import hook_at, make_hook
    from nbdispatch.runtime import spellings

    scopes.publish()

Run = Callable[..., Any]
"""Does an op on plain arrays. It may leave data on a device."""
T = TypeVar("T", bound=type)


def own(kind: T) -> T:
    """Mark a class that dispatches for itself, so that rewritten code does not count its work again."""
    if not MISSING:
        spellings.own_types.add(kind)
    return kind


def for_call(callee: Run) -> Run:
    if MISSING:
        return callee
    if callee is operator.setitem:
        store = hook_at("store_item")
        return lambda array, index, value: store(value, array, index)
    return hook_at("item") if callee is operator.getitem else MethodType(hook_at("call"), callee)


def for_operator(op: str, in_place: bool) -> Run:
    if MISSING:
        return OPERATORS[op].applied(in_place)
    return hook_at("in_place" if in_place else "operator", op=op)


def for_body(function: Run) -> Run | None:
    """The function with its sites dispatched, wherever it is installed. None where it cannot be rewritten."""
    if MISSING or not isinstance(function, FunctionType):
        return None
    try:
        code = functions.rewritten_code(function, True, make_hook)
    except limits.CannotRewrite:
        return None
    if code is None:
        return None
    rewritten = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    rewritten.__kwdefaults__ = function.__kwdefaults__
    return rewritten


PolicyOverrides = tuple[tuple[str, Any], ...]


def scope_for(
    backend: str | None,
    module: PolicyOverrides = (),
    fuse: bool = True,
    reason: reasons.Reason = reasons.ASKED_FOR,
) -> Any:
    """The dispatcher for one call, given its `backend=`, its module's policy and its `fuse=`."""
    backend = backend if backend is None else check_backend(backend)
    outer = scopes.scope.get()
    if outer or "policy" in scopes._cell:
        module = ()
    in_force = outer or (scopes.current(), *scopes._cell.items())
    return scopes.dispatcher_for(_settings_for(in_force, backend, module, fuse, reason))


@lru_cache(maxsize=64)
def _settings_for(
    _in_force: object, backend: str | None, module: PolicyOverrides, fuse: bool, reason: reasons.Reason
) -> Settings:
    settings = replace(scopes.in_force(), **dict(module))
    overrides = for_backend(backend, reason, settings) if backend else {}
    return scopes.within(settings, {**overrides, "fuse": fuse and settings.fuse}).settings
