"""The settings that decide how array work runs."""

import operator
from dataclasses import dataclass
from typing import Any

from nbdispatch.backends import catalogue
from nbdispatch.backends.base import Backend
from nbdispatch.reasons import Reason
from nbdispatch.runtime.policy.policies import Policy, find_policy, is_users

MOST_THREADS = 256
_LARGEST_SIZE = 2**62


def _whole_number(name: str, value: Any, lowest: int, highest: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number or None, not {value!r}")
    if not lowest <= operator.index(value) <= highest:
        raise ValueError(f"{name} must be between {lowest} and {highest:,}, not {value}")
    return operator.index(value)


@dataclass(frozen=True)
class Settings:
    policy: str = "auto"
    threads: int | None = None
    """None for one per CPU that the process may use."""
    min_size: int | None = None
    """None for the policy's own."""
    fuse: bool = True
    compile: bool = True
    strict: bool = False
    simulate: bool = False
    verify: bool = False
    custom: Policy | None = None
    """The user's own policy, where `policy` is its name."""
    insisted: Reason | None = None
    """The reason, where a pin or a call's `backend=` has chosen in the policy's place."""

    @property
    def chosen(self) -> Policy:
        return self.custom or find_policy(self.policy)

    def backend(self, name: str) -> Backend:
        name = (self.simulate and catalogue.simulation_of(name)) or name
        return catalogue.backend(name, self.threads, self.chosen._device)

    def shortfall(self) -> str | None:
        """Why the policy's first backend is missing, as a sentence."""
        name = self.chosen.backends[0]
        why = self.backend(name).missing()
        return why and f"No {catalogue.info(name).title}: {why.rstrip('.')}."

    def __post_init__(self) -> None:
        if not self.custom or self.custom.name != self.policy:
            found = find_policy(self.policy)
            object.__setattr__(self, "policy", found.name)
            object.__setattr__(self, "custom", found if is_users(found) else None)
        object.__setattr__(self, "threads", _whole_number("threads", self.threads, 1, MOST_THREADS))
        object.__setattr__(self, "min_size", _whole_number("min_size", self.min_size, 0, _LARGEST_SIZE))
        for name in ("fuse", "compile"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {value!r}")


def for_backend(backend: str, reason: Reason, outer: Settings) -> dict[str, Any]:
    """The overrides that send every op to one backend, whatever its size."""
    info = catalogue.info(backend)
    is_same = not outer.custom and outer.policy.partition(":")[0] == info.policy
    simulate = bool(info.simulates or (outer.simulate and catalogue.simulation_of(backend)))
    policy = outer.policy if is_same else info.policy  # which keeps the device's number
    return {"policy": policy, "min_size": 0, "simulate": simulate, "strict": False, "insisted": reason}
