"""The dispatcher: answers the hooks' questions under one set of settings. They remember the answers."""

import itertools
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends import flags
from nbdispatch.backends.base import Refusal
from nbdispatch.backends.device import Device
from nbdispatch.program.ir import Kernel, Place
from nbdispatch.runtime import machine, numpy_state, scopes, sites, spellings
from nbdispatch.runtime.decompositions import run_recipe
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.device.calls import Offer
from nbdispatch.runtime.errors import FallbackError
from nbdispatch.runtime.handovers import hand_over
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy import pins
from nbdispatch.runtime.policy.policies import CHOICES, Rule, Site, is_users, site_of
from nbdispatch.runtime.policy.settings import Settings, for_backend
from nbdispatch.runtime.records import Node, OpSpelling, Plan
from nbdispatch.runtime.requests import Outcome, Request
from nbdispatch.runtime.routes import DeviceRoute
from nbdispatch.runtime.stats.counters import kernel_shares, new_counter
from nbdispatch.runtime.verify import verification

_serials = itertools.count(1)
_DECOMPOSITION_SIZE = 100_000
"""Where no minimum size is set. Most decompositions gain by threads alone."""
_LARGEST_VERIFIED = 1 << 30
"""In bytes, under a backend that works out of core."""
_KERNELS_ONLY = ("numpy", "fused", "cupy")


class Dispatcher(hooks.Dispatcher):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = settings.chosen
        self.serial = next(_serials)
        self.min_size = self.policy.min_size if settings.min_size is None else settings.min_size
        self.accelerates = self.policy.backends != ("numpy",)
        self.fuses = settings.fuse
        self.adaptive = self.policy._adaptive and settings.min_size is None and not settings.verify
        self.rules = [
            replace(rule, reason=settings.insisted) if settings.insisted else rule
            for rule in self.policy.rules
        ]
        self.has_device = "cupy" in self.policy.backends and not machine.missing(self.device)
        self.device_reason = next((rule.reason for rule in self.rules if rule.backend == "cupy"), "")
        others = [
            machine.backend(name, settings) for name in self.policy.backends if name not in _KERNELS_ONLY
        ]
        self.host_backend = next((backend for backend in others if not backend.missing()), None)
        """The backend, other than a device, that is offered the ops that are no kernels."""
        self.shape_generic = not (others or settings.verify or is_users(self.policy))
        """Whether its choices on the CPU hold for any size, and only the fused engine's launches are used."""
        self.offers = self.has_device or self.host_backend is not None
        plain_size = _DECOMPOSITION_SIZE if settings.min_size is None else self.min_size
        self.decomposition_size = plain_size if "fused" in self.policy.backends else sys.maxsize
        self.chunked_types = self.host_backend.chunked_types if self.host_backend else ()
        self.backend_counter = lru_cache(1024)(new_counter)
        self.pinned = lru_cache(self._pinned)
        if why := machine.shortfall(settings):
            machine.log.info("%s", why)

    def _pinned(self, backend: str) -> object:
        """The dispatcher for an op that is pinned."""
        overrides = for_backend(backend, reasons.PINNED, self.settings)
        return (
            self
            if self.settings.insisted
            else scopes.dispatcher_for(replace(self.settings, **overrides, fuse=False))
        )

    def first_rule(self, site: Site) -> Rule | None:
        return next((rule for rule in self.rules if rule.applies(site)), None)

    def first_cpu_rule(self, site: Site) -> Rule | None:
        return next(
            (rule for rule in self.rules if rule.backend in ("numpy", "fused") and rule.applies(site)), None
        )

    def wants_device(self, site: Site) -> bool:
        return (rule := self.first_rule(site)) is not None and rule.backend == "cupy"

    typed = staticmethod(sites.make_typed)

    @property
    def device(self) -> Device:
        return machine.device(self.settings)

    def insist(self, op: str, reason: str) -> None:
        if self.settings.strict and reason not in reasons.NO_FALLBACK:
            raise FallbackError(f"{op} cannot run on {self.policy.backends[0]}: {reason}")

    def counter(self, place: Place, spelling: OpSpelling, reason: str) -> "hooks.Counter":
        """For an op that runs on NumPy."""
        if not self.accelerates and reason != reasons.ELEMENTS:
            reason = self.rules[0].reason if self.rules else reasons.NO_RULE
        self.insist(spelling.op.name, reason)
        if self.accelerates and reason not in reasons.NO_FALLBACK and reason not in CHOICES:
            machine.log.info("%s falls back to numpy: %s", spelling.op.name, reason)
        return new_counter(place, spelling.op.name, "numpy", str(reason))

    def offer(
        self,
        place: Place,
        spelling: OpSpelling,
        values: tuple[Any, ...],
        keywords: tuple[str, ...] | None,
        written: Any,
        reason: str,
        decomposes: bool,
    ) -> Outcome:
        request = Request(self, place, spelling, *spellings.split(values, keywords), written)
        outcome: Outcome = reason
        if self.has_device or residency.of_thread().is_active:
            outcome = Offer(request).answer(reason)
        if self.host_backend and type(outcome) is str:
            return hand_over(request, self.host_backend, outcome)
        if decomposes and type(outcome) is str:
            return run_recipe(request, outcome)
        return outcome

    def plan(self, fields: list[tuple[Any, ...]], leaves: Sequence[Any], target: Any) -> Plan:
        nodes = [Node(*node) for node in fields]
        kernel = sites.make_kernel(nodes, leaves, target is not None)
        is_chunked = any(isinstance(leaf, self.chunked_types) for leaf in leaves)
        plan = self.plan_on_cpu(kernel, None, has_lazy_inputs=True) if is_chunked else self._plan(kernel)
        if plan.launch and self.settings.verify:
            exact = not self.host_backend and (not self.has_device or self.settings.simulate)
            is_beyond_numpy = is_chunked or (self.host_backend and kernel.domain.nbytes > _LARGEST_VERIFIED)
            verified: Any = (
                verification.skipped if is_beyond_numpy else partial(verification.of_kernel, exact=exact)
            )
            plan = plan._replace(launch=verified(kernel, plan.launch))
        return plan._replace(kernel=kernel, nodes=nodes)

    def _plan(self, kernel: Kernel) -> Plan:
        if not residency.of_thread().is_active and not self.has_device:
            plan = self.plan_on_cpu(kernel, reasons.NO_GPU if self.wants_device(site_of(kernel)) else None)
            return plan._replace(shape_generic=self.shape_generic)
        route = DeviceRoute(self, kernel, self.device_reason)
        is_refused = all(route.wanted) and type(route.prepared) is str
        if is_refused and self.device.takes(kernel.root.op):
            return Plan(None, sys.intern(str(route.prepared)), root_only=True)  # it may take the op by itself
        return Plan(route, self.device_reason, backend=route)

    def plan_on_cpu(self, kernel: Kernel, refusal: str | None, has_lazy_inputs: bool = False) -> Plan:
        """`refusal` is why the device does not run the kernel, if it was meant to."""
        site = site_of(kernel)
        for rule in self.rules:
            if (
                rule.backend == "cupy"
                or not rule.applies(site)
                or (has_lazy_inputs and rule.backend in _KERNELS_ONLY)
            ):
                continue
            if rule.backend == "numpy":
                return Plan(None, rule.reason)
            if refusal:
                self.insist(kernel.root.op.name, refusal)
            try:
                launch = machine.backend(rule.backend, self.settings).prepare(kernel)
            except Refusal as error:
                refusal = sys.intern(str(error))
                continue
            reason = refusal or rule.reason
            if refusal:
                machine.log.info("%s falls back to %s: %s", kernel.root.op.name, rule.backend, refusal)
            shares = kernel_shares(kernel, rule.backend, reason)
            return Plan(launch, reason, shares=shares, backend=rule.backend)
        return Plan(None, refusal or reasons.NO_RULE, root_only=bool(refusal))


hooks.install(
    {
        **vars(reasons),
        **numpy_state.reuse_of_temporaries(),
        "spellings": spellings.by_callee,
        "adopt": spellings.adopt,
        "bind": spellings.bind,
        "getitem": spellings.getitem,
        "matmul": np.matmul,
        "dot": np.dot if numpy_state.dot_is_matmul() else None,
        "setitem": spellings.setitem,
        "check_errstate": numpy_state.check_errstate,
        "errstate": numpy_state.ERRSTATE,
        "holder": flags.holder,
        "hold_warning": hooks.hold_warning,
        "scope": scopes.scope,
        "recording": scopes.recording,
        "partial": partial,
        "find_twins": spellings.find_twins,
        "pins": pins.by_op,
        "own_types": spellings.own_types,
        "warnings": warnings,
        "Refusal": Refusal,
    }
)
