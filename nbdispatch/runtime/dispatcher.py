"""The dispatcher: answers the hooks' questions under one set of settings. They remember the answers."""

import itertools
import sys
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nbdispatch.backends.base import Refusal
from nbdispatch.backends.costs import CALL_SECONDS, kernel_seconds
from nbdispatch.backends.device import Device
from nbdispatch.program.ir import Kernel, Place
from nbdispatch.runtime import forms, machine, numpy_state, reasons, residency, scopes, sites, verification
from nbdispatch.runtime.counting import kernel_shares, new_tally
from nbdispatch.runtime.errors import FallbackError
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.offers import Offer, Outcome
from nbdispatch.runtime.policies import find_policy
from nbdispatch.runtime.records import Form, Node, Plan
from nbdispatch.runtime.routes import DeviceRoute
from nbdispatch.runtime.settings import Settings

_serials = itertools.count(1)
_WORTH_A_FORECAST = 100e-6


class Dispatcher(hooks.Dispatcher):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = find_policy(settings.policy)
        self.serial = next(_serials)
        self.min_size = self.policy.min_size if settings.min_size is None else settings.min_size
        self.accelerates = self.policy.backends != ("numpy",)
        self.fuses = settings.fuse
        self.frugal = self.policy.frugal and settings.min_size is None and not settings.verify
        self.has_device = "cupy" in self.policy.backends and machine.may_have_device(settings)
        self.device_reason = next((rule.reason for rule in self.policy.rules if rule.backend == "cupy"), "")
        self.device_tally = lru_cache(1024)(self._device_tally)
        if self.policy.backends[0] == "cupy" and not self.has_device:
            machine.log.info("%s", machine.shortfall(settings))

    step = staticmethod(sites.make_step)

    @property
    def device(self) -> Device:
        return machine.device(self.settings)

    def insist(self, op: str, reason: str) -> None:
        if self.settings.strict and reason not in reasons.NO_FALLBACK:
            raise FallbackError(f"{op} cannot run on {self.policy.backends[0]}: {reason}")

    def tally(self, place: Place, form: Form, reason: str) -> "hooks.Tally":
        """For an op that runs on NumPy."""
        if not self.accelerates and reason != reasons.ELEMENTS:
            reason = reasons.POLICY_IS_NUMPY
        self.insist(form.op.name, reason)
        return new_tally(place, form.op.name, "numpy", str(reason))

    def _device_tally(self, place: Place, op: str) -> "hooks.Tally":
        reason = "its operands are on the device" if self.policy.forecasts else self.device_reason
        return new_tally(place, op, self.device.name, reason)

    def offer(
        self,
        place: Place,
        form: Form,
        values: tuple[Any, ...],
        keywords: tuple[str, ...] | None,
        written: Any,
        reason: str,
    ) -> Outcome:
        return Offer(self, place, form, *forms.split(values, keywords)).answer(written, reason)

    def plan(self, fields: list[tuple[Any, ...]], leaves: Sequence[Any], target: Any) -> Plan:
        nodes = [Node(*node) for node in fields]
        kernel = sites.make_kernel(nodes, leaves, target is not None)
        plan = self._plan(kernel)
        if plan.launch and self.settings.verify:
            exact = not self.has_device or self.settings.simulate
            plan = plan._replace(launch=verification.of_kernel(kernel, plan.launch, exact))
        return plan._replace(nodes=nodes)

    def _plan(self, kernel: Kernel) -> Plan:
        is_too_small = self.policy.forecasts and kernel_seconds(kernel) < _WORTH_A_FORECAST
        if not self.has_device or (is_too_small and not residency.of_thread().is_active):
            return self.plan_on_cpu(
                kernel, None if self.policy.forecasts or not self.device_reason else reasons.NO_GPU
            )
        route = DeviceRoute(self, kernel, self.device_reason)
        if not self.policy.forecasts and type(route.prepared) is str and self.device.takes(kernel.root.op):
            return Plan(None, sys.intern(route.prepared), root_only=True)  # it may take the op by itself
        return Plan(route, self.device_reason, saving=kernel_seconds(kernel) / 2)

    def plan_on_cpu(self, kernel: Kernel, refusal: str | None) -> Plan:
        """`refusal` is why the device does not run the kernel, if it was meant to."""
        for rule in self.policy.rules:
            if rule.backend == "cupy" or not rule.applies(kernel):
                continue
            if rule.backend == "numpy":
                return Plan(None, rule.reason)
            try:
                launch = machine.backend(rule.backend, self.settings).prepare(kernel)
            except Refusal as error:
                refusal = sys.intern(str(error))
                continue
            reason = refusal or rule.reason
            saving = (len(kernel.instructions) - 1) * CALL_SECONDS + kernel_seconds(kernel) / 2
            return Plan(launch, reason, shares=kernel_shares(kernel, rule.backend, reason), saving=saving)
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
