"""Choosing a policy for all code, for a block or for a function, and a backend for an op."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any, TypeVar, overload

from nbdispatch.runtime import scopes
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policy import pins
from nbdispatch.runtime.policy.policies import Policy, admit, check_backend
from nbdispatch.runtime.policy.settings import Settings


class Unchanged(Enum):
    UNCHANGED = "unchanged"

    def __repr__(self) -> str:
        return self.value


UNCHANGED = Unchanged.UNCHANGED
Count = int | Unchanged | None
Flag = bool | Unchanged
F = TypeVar("F", bound=Callable[..., Any])


def _overrides(**given: Any) -> dict[str, Any]:
    """The settings that were given, checked."""
    chosen = {name: value for name, value in given.items() if value is not UNCHANGED}
    if isinstance(policy := chosen.get("policy"), Policy):
        chosen |= {"policy": admit(policy), "custom": policy}
    replace(Settings(), **chosen)
    return chosen


def set_policy(
    policy: str | Policy,
    *,
    threads: Count = UNCHANGED,
    min_size: Count = UNCHANGED,
    fuse: Flag = UNCHANGED,
    compile: Flag = UNCHANGED,
) -> None:
    """Set the current policy for every thread: "numpy", "fused", "gpu", "gpu:N", "auto", "dask" or a Policy.

    `threads` is the fused engine's number of threads, or None for one per CPU. A site whose largest
    array has under `min_size` elements stays on NumPy; None leaves that to the policy. With
    `fuse=False`, ops run one at a time. With `compile=False`, Python loops stay with the interpreter.
    """
    scopes.change_current(
        _overrides(policy=policy, threads=threads, min_size=min_size, fuse=fuse, compile=compile)
    )


def get_policy() -> str | Policy:
    """The policy in force here: a scope's, else the running cell's, else the current one."""
    settings = scopes.in_force()
    return settings.custom or settings.policy


def policy(
    policy: str | Policy,
    *,
    threads: Count = UNCHANGED,
    min_size: Count = UNCHANGED,
    fuse: Flag = UNCHANGED,
    compile: Flag = UNCHANGED,
) -> AbstractContextManager[None]:
    """Use a policy inside a `with` block, in this thread or task alone. The keywords are `set_policy`'s.

    It steers code that is dispatched already: a `%%dispatch` cell or an `@nd.dispatch` function.
    """
    return scopes.scoped(
        _overrides(policy=policy, threads=threads, min_size=min_size, fuse=fuse, compile=compile)
    )


def _decorate(settings: scopes.Overrides, function: Any) -> Any:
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
    policy: str | Policy = ...,
    *,
    threads: Count = ...,
    min_size: Count = ...,
    fuse: Flag = ...,
    compile: Flag = ...,
) -> Callable[[F], F]: ...
def dispatch(
    policy: Any = UNCHANGED,
    *,
    threads: Any = UNCHANGED,
    min_size: Any = UNCHANGED,
    fuse: Any = UNCHANGED,
    compile: Any = UNCHANGED,
) -> Any:
    """Dispatch a plain NumPy function, and the user's functions that it calls.

    `@nd.dispatch("fused")` names a policy. Bare `@nd.dispatch` follows the policy in force at each
    call. The keywords are `set_policy`'s. The undecorated function is `.__wrapped__`.
    """
    if isinstance(policy, str | Policy | Unchanged):
        return partial(
            _decorate,
            _overrides(policy=policy, threads=threads, min_size=min_size, fuse=fuse, compile=compile),
        )
    return _decorate(_overrides(threads=threads, min_size=min_size, fuse=fuse, compile=compile), policy)


def pin(op: str, backend: str | None) -> None:
    """Run an op on one backend whatever the policy and the size, in dispatched cells too. None unpins it."""
    from nbdispatch.ops.registry import find

    if backend is None:
        pins.by_op.pop(find(op), None)
    else:
        pins.by_op[find(op)] = check_backend(backend)
    scopes.notify()
