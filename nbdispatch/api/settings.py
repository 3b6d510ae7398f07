"""Choosing a policy or a backend."""

from contextlib import AbstractContextManager
from dataclasses import replace
from enum import Enum
from typing import Any

from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy import pins
from nbdispatch.runtime.policy.policies import Policy, admit, check_backend
from nbdispatch.runtime.policy.settings import Settings


class Unchanged(Enum):
    UNCHANGED = "unchanged"

    def __repr__(self) -> str:
        return self.value


UNCHANGED = Unchanged.UNCHANGED


def overrides(**given: Any) -> dict[str, Any]:
    """The settings that were given, checked."""
    chosen = {name: value for name, value in given.items() if value is not UNCHANGED}
    if isinstance(policy := chosen.get("policy"), Policy):
        chosen |= {"policy": admit(policy), "custom": policy}
    replace(Settings(), **chosen)
    return chosen


def set_policy(
    policy: str | Policy,
    *,
    threads: int | Unchanged | None = UNCHANGED,
    min_size: int | Unchanged | None = UNCHANGED,
    fuse: bool | Unchanged = UNCHANGED,
) -> None:
    """Set the current policy for every thread: "numpy", "fused", "gpu", "gpu:N", "auto", "dask" or a Policy.

    `threads` is the fused engine's number of threads, or None for one per CPU. A site whose largest
    array has under `min_size` elements stays on NumPy; None leaves that to the policy. With
    `fuse=False`, ops run one at a time.
    """
    scopes.change_current(overrides(policy=policy, threads=threads, min_size=min_size, fuse=fuse))


def get_policy() -> str | Policy:
    """The policy in force here: a scope's, else the running cell's, else the current one."""
    settings = scopes.in_force()
    return settings.custom or settings.policy


def policy(
    policy: str | Policy,
    *,
    threads: int | Unchanged | None = UNCHANGED,
    min_size: int | Unchanged | None = UNCHANGED,
    fuse: bool | Unchanged = UNCHANGED,
) -> AbstractContextManager[None]:
    """Use a policy inside a `with` block, in this thread or task alone. The keywords are `set_policy`'s.

    It steers code that is dispatched already: a `%%dispatch` cell or an `@nd.dispatch` function.
    """
    return scopes.scoped(overrides(policy=policy, threads=threads, min_size=min_size, fuse=fuse))


def pin(op: str, backend: str | None) -> None:
    """Run an op on one backend whatever the policy and the size, in dispatched cells too. None unpins it."""
    from nbdispatch.ops.registry import find

    if backend is None:
        pins.by_op.pop(find(op), None)
    else:
        pins.by_op[find(op)] = check_backend(backend)
    scopes.notify()
