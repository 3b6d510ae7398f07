"""`@nd.dispatch`: dispatch a function whoever calls it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from nbdispatch.api.settings import UNCHANGED, Unchanged, overrides
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policy.policies import Policy
from nbdispatch.runtime.scopes import Overrides

F = TypeVar("F", bound=Callable[..., Any])


def _decorate(settings: Overrides, function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(settings, function.__func__))
    if inspect.isclass(function) or not callable(function):
        raise TypeError(
            f"nd.dispatch takes a function or the name of a policy, not {type(function).__name__}"
        )
    if MISSING:
        return function
    from nbdispatch.api.entries import wrap

    return wrap(function, settings)


@overload
def dispatch(policy: F, /) -> F: ...
@overload
def dispatch(
    policy: str | Policy | Unchanged = UNCHANGED,
    *,
    threads: int | Unchanged | None = UNCHANGED,
    min_size: int | Unchanged | None = UNCHANGED,
    fuse: bool | Unchanged = UNCHANGED,
) -> Callable[[F], F]: ...
def dispatch(
    policy: Any = UNCHANGED, *, threads: Any = UNCHANGED, min_size: Any = UNCHANGED, fuse: Any = UNCHANGED
) -> Any:
    """Dispatch a plain NumPy function, and the user's functions that it calls.

    `@nd.dispatch("fused")` names a policy. Bare `@nd.dispatch` follows the policy in force at each
    call. The keywords are `set_policy`'s. The undecorated function is `.__wrapped__`.
    """
    if isinstance(policy, str | Policy | Unchanged):
        return partial(_decorate, overrides(policy=policy, threads=threads, min_size=min_size, fuse=fuse))
    return _decorate(overrides(threads=threads, min_size=min_size, fuse=fuse), policy)
