"""A policy is an ordered list of named rules. The first that applies picks the backend, and is the reason."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from weakref import WeakValueDictionary

from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.program.ir import DType, Kernel
from nbdispatch.runtime.policy.names import NAMES


@dataclass(frozen=True)
class Site:
    """What a rule is asked about: the ops of one expression, or one op."""

    ops: tuple[str, ...]
    dtypes: tuple[DType, ...]
    """Of the array operands."""
    size: int
    """The number of elements, after broadcasting."""
    resident: bool = False
    """Whether an operand is on the GPU."""


def site_of(kernel: Kernel, resident: bool = False) -> Site:
    ops = tuple(instruction.op.name for instruction in kernel.instructions)
    dtypes = tuple(value.dtype for value in kernel.inputs if value.shape)
    return Site(ops, dtypes, kernel.domain.size, resident)


@dataclass(frozen=True)
class Rule:
    """Sends a site to `backend` if `applies(site)`. `reason` is what the stats then show.

    A site has `ops`, `dtypes`, `size` and `resident`. The answer is remembered, so it may depend on
    nothing else.
    """

    reason: str
    backend: str
    applies: Callable[[Site], bool] = lambda site: True


class Policy:
    """Subclass it and list `rules`. What no rule sends elsewhere, or no backend can do, runs on NumPy."""

    rules: Sequence[Rule] = ()
    min_size: int = 4096
    """Used when none is set."""

    _adaptive = False  # gives up small gains that would cost more to find than they bring
    _device = 0

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def backends(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule.backend for rule in self.rules)) or ("numpy",)

    def __repr__(self) -> str:
        return f"<policy {self.name}>"


class _Named(Policy):
    name = ""

    def __init__(self, name: str, *rules: Rule, min_size: int = 4096, device: int = 0) -> None:
        self.name, self.rules, self.min_size, self._device = name, rules, min_size, device
        self._adaptive = name == "auto"


# No GPU: its last bits, warnings and stale memory are for a user to accept, by naming it.
_AUTO_RULES = (
    Rule(
        "NumPy stops at the first element that settles it",
        "numpy",
        lambda site: site.ops in (("any",), ("all",)),
    ),
    Rule("predicted to be fastest", "fused"),
)
CHOICES = frozenset(rule.reason for rule in _AUTO_RULES)
"""Reasons that are a policy's choice, and so no fallback."""

_users: WeakValueDictionary[str, Policy] = WeakValueDictionary()


def is_choice(reason: str) -> bool:
    """Whether a policy, built in or a user's, chose the backend of work with this reason."""
    if reason in CHOICES or reason.startswith("the policy is "):
        return True
    return any(rule.reason == reason for policy in list(_users.values()) for rule in policy.rules)


def check_backend(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a backend is named by a string, not by {type(name).__name__}")
    if not catalogue.exists(name):
        hint, known = did_you_mean(name, catalogue.names(), "."), ", ".join(catalogue.names())
        raise ValueError(f"unknown backend {name[:40]!r}{hint} The backends are {known}")
    return name


def admit(policy: Policy) -> str:
    """Check a user's policy, and let its name stand for it while it lives."""
    if not isinstance(policy.name, str) or _built_in(policy.name.lower()):
        raise ValueError(f"a policy needs a name of its own, not {policy.name!r}")
    for rule in policy.rules:
        if not isinstance(rule, Rule):
            raise TypeError(f"the rules of {policy.name} must be nd.Rule objects, not {type(rule).__name__}")
        if check_backend(rule.backend) == "simulated":
            raise ValueError("a rule names the GPU as 'cupy', never as 'simulated'")
    _users[policy.name.lower()] = policy
    return policy.name


@cache
def _first_and_then_fused(name: str, backend: str, min_size: int, device: int = 0) -> Policy:
    rules = (
        Rule(f"the policy is {name.partition(':')[0]}", backend),
        Rule(f"{backend} left it to the CPU", "fused"),
    )
    return _Named(name, *rules, min_size=min_size, device=device)


_ON_THE_CPU = {
    "numpy": _Named("numpy", Rule(reasons.POLICY_IS_NUMPY, "numpy")),
    "fused": _Named("fused", Rule("the policy is fused", "fused")),
    "auto": _Named("auto", *_AUTO_RULES, min_size=8),
}


def _built_in(name: str) -> Policy | None:
    if match := re.fullmatch(r"gpu(?::([0-9]{1,4}))?", name):
        return _first_and_then_fused(name, "cupy", 32_768, int(match[1] or 0))
    return _first_and_then_fused(name, name, 1 << 20) if name == "dask" else _ON_THE_CPU.get(name)


def is_users(policy: Policy) -> bool:
    return not isinstance(policy, _Named)


def find_policy(name: str) -> Policy:
    if not isinstance(name, str):
        raise TypeError(f"a policy is a name or an nd.Policy instance, not {type(name).__name__}")
    name = name.strip().lower()
    if policy := _built_in(name) or _users.get(name):
        return policy
    if name in catalogue.plugins():
        return _first_and_then_fused(name, name, Policy.min_size)
    hint = did_you_mean(name, NAMES, ".")
    raise ValueError(f"unknown policy {name[:40]!r}{hint} The policies are {', '.join(NAMES)}")
