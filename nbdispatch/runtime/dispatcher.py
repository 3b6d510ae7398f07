"""The dispatcher: answers the hooks' questions under one set of settings. They remember the answers."""

import itertools
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdispatch.backends.base import Backend, Refusal
from nbdispatch.backends.costs import CALL_SECONDS, kernel_seconds
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.program.ir import Kernel, Place
from nbdispatch.runtime import forms, numpy_state, reasons, scopes, sites, stats
from nbdispatch.runtime.errors import FallbackError
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policies import find_policy
from nbdispatch.runtime.records import Form, Node, Plan
from nbdispatch.runtime.settings import Settings

_serials = itertools.count(1)
_TALLIES_BETWEEN_COLLECTIONS = 4096
_tallies = itertools.count(1)


def new_tally(place: Place | None, op: str, backend: str, reason: str) -> "hooks.Tally":
    if next(_tallies) % _TALLIES_BETWEEN_COLLECTIONS == 0:  # counted tallies are kept until collected
        stats.collect()
    return hooks.Tally(stats.Key(place, op, backend, reason))


class Dispatcher(hooks.Dispatcher):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = find_policy(settings.policy)
        self.backends: dict[str, Backend] = {"fused": FusedBackend(settings.threads)}
        self.serial = next(_serials)
        self.min_size = self.policy.min_size if settings.min_size is None else settings.min_size
        self.accelerates = self.policy.backends != ("numpy",)
        self.fuses = settings.fuse
        self.frugal = self.policy.frugal and settings.min_size is None

    step = staticmethod(sites.make_step)

    def insist(self, op: str, reason: str) -> None:
        if self.settings.strict and reason not in reasons.NO_FALLBACK:
            raise FallbackError(f"{op} cannot run on {self.policy.backends[0]}: {reason}")

    def tally(self, place: Place, form: Form, reason: str) -> "hooks.Tally":
        """For an op that runs on NumPy."""
        if not self.accelerates and reason != reasons.ELEMENTS:
            reason = reasons.POLICY_IS_NUMPY
        self.insist(form.op.name, reason)
        return new_tally(place, form.op.name, "numpy", reason)

    def plan(self, fields: list[tuple[Any, ...]], leaves: Sequence[Any], target: Any) -> Plan:
        nodes = [Node(*node) for node in fields]
        kernel = sites.make_kernel(nodes, leaves, target is not None)
        return self.plan_on_cpu(kernel, None)._replace(nodes=nodes)

    def plan_on_cpu(self, kernel: Kernel, refusal: str | None) -> Plan:
        for rule in self.policy.rules:
            if not rule.applies(kernel):
                continue
            if rule.backend == "numpy":
                return Plan(None, rule.reason)
            try:
                launch = self.backends[rule.backend].prepare(kernel)
            except Refusal as error:
                refusal = sys.intern(str(error))
                continue
            reason = refusal or rule.reason
            shares = tuple(
                (new_tally(instruction.place, instruction.op.name, rule.backend, reason), nbytes, share)
                for instruction, nbytes, share in sites.shares(kernel)
            )
            saving = (len(kernel.instructions) - 1) * CALL_SECONDS + kernel_seconds(kernel) / 2
            return Plan(launch, reason, shares=shares, saving=saving)
        return Plan(None, refusal or reasons.NO_KERNEL, root_only=True)


hooks.install(
    {
        **vars(reasons),
        **numpy_state.reuse_of_temporaries(),
        "forms": forms.by_callee,
        "adopt": forms.adopt,
        "bind": forms.bind,
        "getitem": forms.getitem,
        "setitem": forms.setitem,
        "vet_errstate": numpy_state.vet_errstate,
        "errstate": np._core.umath._extobj_contextvar,  # type: ignore[attr-defined]
        "scope": scopes.scope,
        "warnings": warnings,
        "Refusal": Refusal,
    }
)
