"""A policy is an ordered list of named rules. The first that applies picks the backend, and is the reason."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nbdispatch.backends.costs import kernel_seconds
from nbdispatch.program.ir import Kernel
from nbdispatch.runtime import reasons

NAMES = ("numpy", "fused", "gpu", "auto")

_WORTH_A_THREAD = 60e-6


@dataclass(frozen=True)
class Rule:
    reason: str
    backend: str
    applies: Callable[[Kernel], bool] = lambda kernel: True


@dataclass(frozen=True)
class Policy:
    name: str
    rules: tuple[Rule, ...]
    min_size: int
    """Used when none is set."""
    frugal: bool = False
    """Whether it gives up small gains that would cost more to find than they bring."""
    device: int = 0
    forecasts: bool = False
    """Whether its rule for the GPU applies only where measured costs favour that."""

    @property
    def backends(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule.backend for rule in self.rules))


def _is_one_small_op(kernel: Kernel) -> bool:
    return len(kernel.instructions) == 1 and kernel_seconds(kernel) < _WORTH_A_THREAD


def _may_stop_early(kernel: Kernel) -> bool:
    return len(kernel.instructions) == 1 and kernel.root.op.name in ("any", "all")


_AUTO_RULES = (
    Rule("predicted to be fastest, copies included", "cupy"),
    Rule("one op on few elements gains nothing from fusion or threads", "numpy", _is_one_small_op),
    Rule("NumPy stops at the first element that settles it", "numpy", _may_stop_early),
    Rule("predicted to be fastest", "fused"),
)
_POLICIES = {
    "numpy": Policy("numpy", (Rule(reasons.POLICY_IS_NUMPY, "numpy"),), min_size=4096),
    "fused": Policy("fused", (Rule("the policy is fused", "fused"),), min_size=4096),
    "auto": Policy("auto", _AUTO_RULES, min_size=128, frugal=True, forecasts=True),
}
CHOICES = frozenset(rule.reason for rule in _AUTO_RULES)
"""Reasons that are a policy's choice, and so no fallback."""


def nearest(word: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(valid), n=1, cutoff=0)[0]


def find_policy(name: str) -> Policy:
    if not isinstance(name, str):
        raise TypeError(f"a policy is named by a string, not by {type(name).__name__}")
    name = name.strip().lower()
    if name in _POLICIES:
        return _POLICIES[name]
    if match := re.fullmatch(r"gpu(?::([0-9]{1,4}))?", name):
        rules = (Rule("the policy is gpu", "cupy"), Rule("the GPU left it to the CPU", "fused"))
        return Policy(name, rules, min_size=32_768, device=int(match[1] or 0))
    guess = "gpu" if name.startswith(("cuda", "cupy", "gpu")) else nearest(name, NAMES)
    raise ValueError(
        f"unknown policy {name[:40]!r}; did you mean {guess!r}? The policies are {', '.join(NAMES)}"
    )
