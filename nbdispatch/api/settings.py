"""Choosing a policy, and reading the stats."""

from contextlib import AbstractContextManager
from dataclasses import replace
from enum import Enum
from typing import Any

from nbdispatch.runtime import scopes
from nbdispatch.runtime import stats as ledgers
from nbdispatch.runtime.settings import Settings


class Unchanged(Enum):
    UNCHANGED = "unchanged"

    def __repr__(self) -> str:
        return self.value


UNCHANGED = Unchanged.UNCHANGED


def overrides(**given: Any) -> dict[str, Any]:
    """The settings that were given, checked."""
    chosen = {name: value for name, value in given.items() if value is not UNCHANGED}
    replace(Settings(), **chosen)
    return chosen


def set_policy(
    policy: str,
    *,
    threads: int | Unchanged | None = UNCHANGED,
    min_size: int | Unchanged | None = UNCHANGED,
    fuse: bool | Unchanged = UNCHANGED,
) -> None:
    """Set the current policy for every thread: "numpy", "fused", "gpu", "gpu:N" or "auto".

    `threads` is the fused engine's number of threads, or None for one per CPU. A site whose largest
    array has under `min_size` elements stays on NumPy; None leaves that to the policy. With
    `fuse=False`, ops run one at a time.
    """
    scopes.change_current(overrides(policy=policy, threads=threads, min_size=min_size, fuse=fuse))


def get_policy() -> str:
    """The policy in force here: a scope's, else the running cell's, else the current one."""
    return scopes.in_force().policy


def policy(
    policy: str,
    *,
    threads: int | Unchanged | None = UNCHANGED,
    min_size: int | Unchanged | None = UNCHANGED,
    fuse: bool | Unchanged = UNCHANGED,
) -> AbstractContextManager[None]:
    """Use a policy inside a `with` block, in this thread or task alone. The keywords are `set_policy`'s.

    It steers code that is dispatched already: a `%%dispatch` cell or an `@nd.dispatch` function.
    """
    return scopes.scoped(overrides(policy=policy, threads=threads, min_size=min_size, fuse=fuse))


def stats() -> ledgers.Stats:
    """The array work done since the last reset: calls, time and bytes by op, backend and reason."""
    return ledgers.Stats(ledgers.total_rows())


def reset_stats() -> None:
    """Forget the array work done so far."""
    ledgers.reset()
