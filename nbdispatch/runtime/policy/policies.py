"""A policy is an ordered list of named rules. The first that applies picks the backend, and is the reason."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from weakref import WeakValueDictionary

from nbdispatch import costs
from nbdispatch.backends import catalogue
from nbdispatch.backends.base import NumpyBackend
from nbdispatch.backends.device import Device
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.program.ir import DType
from nbdispatch.runtime.policy.names import policies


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
    min_size: int = costs.MIN_SIZE
    """Used when none is set."""

    _adaptive = False  # gives up small gains that would cost more to find than they bring
    _device = 0
    _compiles = False

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def backends(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule.backend for rule in self.rules)) or (NumpyBackend.name,)

    def __repr__(self) -> str:
        return f"<policy {self.name}>"


class _Named(Policy):
    name = ""

    def __init__(self, name: str, *rules: Rule, min_size: int, device: int = 0) -> None:
        self.name, self.rules, self.min_size, self._device = name, rules, min_size, device


# No GPU: its last bits, warnings and stale memory are for a user to accept, by naming it.
_AUTO = _Named(
    "auto",
    Rule(
        "NumPy stops at the first element that settles it",
        "numpy",
        lambda site: site.ops in (("any",), ("all",)),
    ),
    Rule("predicted to be fastest", "fused"),
    min_size=costs.AUTO_MIN_SIZE,
)
_AUTO._adaptive = _AUTO._compiles = True
_users: WeakValueDictionary[str, Policy] = WeakValueDictionary()


def check_backend(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a backend is named by a string, not by {type(name).__name__}")
    if not catalogue.exists(name):
        hint, known = did_you_mean(name, catalogue.names(), "."), ", ".join(catalogue.names())
        raise ValueError(f"unknown backend {name[:40]!r}{hint} The backends are {known}")
    return name


def admit(policy: Policy) -> str:
    """Check a user's policy, and let its name stand for it while it lives."""
    namesake = isinstance(policy.name, str) and _built_in(policy.name.lower())
    if not isinstance(policy.name, str) or (namesake and namesake.backends[0] in catalogue.BUILT_IN):
        raise ValueError(f"a policy needs a name of its own, not {policy.name!r}")
    for rule in policy.rules:
        if not isinstance(rule, Rule):
            raise TypeError(f"the rules of {policy.name} must be nd.Rule objects, not {type(rule).__name__}")
        if real := catalogue.info(check_backend(rule.backend)).simulates:
            raise ValueError(f"a rule names the GPU as {real!r}, never as {rule.backend!r}")
    _users[policy.name.lower()] = policy
    return policy.name


@cache
def _named_for(backend: str, name: str, device: int) -> Policy:
    """That backend, and then the fused engine."""
    info = catalogue.info(backend)
    rules = [Rule(f"the policy is {info.policy}", backend)]
    rules += [Rule(f"{backend} left it to the CPU", info.then)] if info.then else []
    policy = _Named(name, *rules, min_size=info.min_size, device=device)
    policy._compiles = info.compiles
    return policy


def _built_in(name: str) -> Policy | None:
    """Those of plugins too. That of a device may end in its number."""
    if name == _AUTO.name:
        return _AUTO
    match = re.fullmatch(r"(.*?)(?::([0-9]{1,4}))?", name, re.DOTALL)
    if not match or not (backend := catalogue.first_of(match[1])):
        return None
    is_valid = not match[2] or issubclass(catalogue.class_of(backend), Device)
    return _named_for(backend, name, int(match[2] or 0)) if is_valid else None


def is_users(policy: Policy) -> bool:
    return not isinstance(policy, _Named)


def find_policy(name: str) -> Policy:
    if not isinstance(name, str):
        raise TypeError(f"a policy is a name or an nd.Policy instance, not {type(name).__name__}")
    name = name.strip().lower()
    if policy := _users.get(name) or _built_in(name):
        return policy
    hint = did_you_mean(name, policies(), ".")
    raise ValueError(f"unknown policy {name[:40]!r}{hint} The policies are {', '.join(policies())}")
