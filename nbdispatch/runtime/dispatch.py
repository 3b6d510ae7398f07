"""The one way from a site to a backend. The hooks ask a dispatcher, and remember its answers."""

import itertools
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from nbdispatch import costs, reasons
from nbdispatch.backends import catalogue
from nbdispatch.backends.base import Backend, NumpyBackend
from nbdispatch.backends.device import Device
from nbdispatch.program.ir import Place
from nbdispatch.reasons import Reason, Refusal
from nbdispatch.runtime import sites
from nbdispatch.runtime.device import calls, residency
from nbdispatch.runtime.errors import FallbackError
from nbdispatch.runtime.jobs import CallJob, Job, KernelJob
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy.policies import Site, is_users
from nbdispatch.runtime.policy.settings import Settings, for_backend
from nbdispatch.runtime.spellings import make_call
from nbdispatch.runtime.stats.counters import new_counter

_log = logging.getLogger("nbdispatch")
_serials = itertools.count(1)
_NUMPY = NumpyBackend()


class Choice(NamedTuple):
    """A rule of the policy, with its backend."""

    backend: Backend
    reason: Reason
    applies: Callable[[Site], bool] = lambda site: True


class Dispatcher(hooks.Dispatcher):
    """For one set of settings."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.policy, self.serial = settings, settings.chosen, next(_serials)
        self.choices = [
            Choice(
                settings.backend(rule.backend), settings.insisted or reasons.RULE(rule.reason), rule.applies
            )
            for rule in self.policy.rules
        ]
        usable = [choice.backend for choice in self.choices if not choice.backend.missing()]
        self.min_size = self.policy.min_size if settings.min_size is None else settings.min_size
        self.accelerates = any(catalogue.info(name).accelerates for name in self.policy.backends)
        self.fuses, self.verifies = settings.fuse, settings.verify
        self.has_device = any(isinstance(backend, Device) for backend in usable)
        self.is_thrifty = settings.min_size is None and not settings.verify
        """Whether work stays off a device where the trip does not pay."""
        self.adaptive = self.policy._adaptive and self.is_thrifty
        self.compiles = settings.compile and self.policy._compiles and not settings.insisted
        self.threads = settings.threads or 0
        is_for_backends = self.has_device or settings.strict or not settings.fuse
        self.compiled_size = min(
            costs.COMPILED_SIZE, self.min_size if is_for_backends else costs.COMPILED_SIZE
        )
        self.takes_calls = any(backend.takes_calls for backend in usable)
        self.decomposed = {
            op: size if settings.min_size is None else self.min_size
            for choice in self.choices
            for op, size in choice.backend.decomposed().items()
        }
        self.chunking = [backend for backend in usable if backend.chunked_types()]
        self.chunked_types = tuple(kind for backend in self.chunking for kind in backend.chunked_types())
        depends_on_size = settings.verify or is_users(self.policy)
        self.shape_generic = not depends_on_size and all(backend.shape_generic for backend in usable)
        self.pinned = lru_cache(self._pinned)
        self._log_once = lru_cache(1024)(partial(_log.info, "%s falls back to %s: %s"))
        if why := settings.shortfall():
            _log.info("%s", why)

    # The loop

    def plan(self, job: Job) -> hooks.Plan:
        last = Choice(_NUMPY, job.default_reason)
        if owner := next(filter(job.belongs_to, self.chunking), None):
            chosen = (
                choice for choice in self.choices if choice.backend is owner and choice.applies(job.site)
            )
            return self._first_to_take(job, [next(chosen, Choice(owner, reasons.OWN_ARRAY)), last])
        return self._first_to_take(job, [*(c for c in self.choices if job.suits(c.backend)), last])

    def _first_to_take(self, job: Job, choices: list[Choice], why: Reason | None = None) -> hooks.Plan:
        """`why` is the reason that an earlier backend gave for refusing."""
        splits = False
        for index, (backend, reason, applies) in enumerate(choices):
            if not applies(job.site):
                continue
            if backend.missing():
                why = job.note_refusal(Refusal(backend.absence()), why)
                continue
            try:
                plan = job.plan_on(backend, why or reason)
            except Refusal as refusal:
                why, splits = job.note_refusal(refusal, why), job.can_split
                if splits and job.stays_on(backend, refusal):
                    break
                continue
            if plan.launch and why:
                self._fall_back(job.name, backend.name, why)
            plan.backend, plan.job, plan.splits = backend.name, job, splits and not plan.launch
            plan.shape_generic &= self.shape_generic
            plan.fallback = partial(self._after_launch, job, choices[index + 1 :], why, {})
            return plan
        return hooks.Plan(reason=why or job.default_reason, splits=splits, job=job)

    def _after_launch(
        self, job: Job, rest: list[Choice], why: Any, plans: dict[Any, Any], refusal: Refusal
    ) -> Any:
        """The next plan, once a launch has refused."""
        why = job.note_refusal(refusal, why)
        return plans.get(why) or plans.setdefault(why, self._first_to_take(job, rest, why))

    def _fall_back(self, op: str, backend: str, why: Reason) -> None:
        if self.settings.strict and why.is_fallback:
            raise FallbackError(f"{op} cannot run on {self.policy.backends[0]}: {why}") from None
        if why.is_fallback:
            self._log_once(op, backend, why)

    def run(self, job: CallJob, plan: hooks.Plan) -> hooks.Outcome:
        """As `hooks/compute.c` does for a kernel's plan."""
        __tracebackhide__ = True
        while plan.launch:
            try:
                result = plan.launch()
            except Refusal as refusal:
                plan = plan.fallback(refusal)
            else:
                job.learn()
                return hooks.Outcome(result=result, backend=plan.backend)
        return hooks.Outcome(reason=plan.reason, on_success=job.learn if job.lessons else None)

    # What the hooks ask

    typed = staticmethod(sites.make_typed)

    def plan_kernel(self, nodes: list[dict[str, Any]], leaves: Sequence[Any], target: Any) -> hooks.Plan:
        return self.plan(KernelJob(self, [sites.Node(**node) for node in nodes], leaves, target is not None))

    def run_call(
        self,
        place: Place,
        spelling: hooks.OpSpelling,
        values: tuple[Any, ...],
        keywords: tuple[str, ...] | None,
        written: Any,
        reason: Reason,
        suits_decomposition: bool,
    ) -> hooks.Outcome:
        table, key = residency.of_thread(), None
        if self.has_device and (found := hooks.call_key((values, keywords, written))):
            key, arrays = (self, place, spelling, reason, found[0]), found[1]
            if table.is_active and (repeat := table.calls.get(key)) and (outcome := repeat(arrays)):
                return outcome
        call = make_call(spelling, values, keywords, written, reason)
        call.min_size, call.suits_decomposition = self.min_size, suits_decomposition
        if outcome := calls.shortcut(call, spelling, place):
            return outcome
        job = CallJob(self, call, spelling, place)
        outcome = self.run(job, self.plan(job))
        if outcome.reason:
            job.to_host()
        elif key and job.repeat_for and table.is_active:
            with suppress(KeyError):
                table.remember(key, job.repeat_for(arrays))
        if outcome.reason and job.has_own_arrays:  # which the hooks would give to ndarray's methods
            counter, started = self.counter(place, spelling, outcome.reason), time.perf_counter()
            outcome = hooks.Outcome(result=call.as_written(), backend=_NUMPY.name)
            counter.count(sum(array.nbytes for array in job.arrays), time.perf_counter() - started)
        return outcome

    def counter(self, place: Place, spelling: hooks.OpSpelling, reason: Reason) -> hooks.Counter:
        """For an op that runs on NumPy."""
        if not self.accelerates and reason is not reasons.ELEMENTS:
            reason = self.choices[0].reason if self.choices else reasons.NO_RULE
        self._fall_back(spelling.op.name, _NUMPY.name, reason)
        return new_counter(place, spelling.op.name, _NUMPY.name, reason)

    @cached_property
    def on_host(self) -> "Dispatcher":
        """For the data of pandas and xarray, which only a backend with NumPy's bits may have."""
        exact = [
            choice.backend.name
            for choice in self.choices
            if choice.backend.is_exact and not isinstance(choice.backend, Device)
        ]
        if len(exact) == len(self.choices) and not self.settings.strict:
            return self
        policy = catalogue.info(next(iter(exact), _NUMPY.name)).policy
        return Dispatcher(replace(self.settings, policy=policy, simulate=False, strict=False))

    def _pinned(self, backend: str) -> "Dispatcher":
        """For an op that is pinned."""
        overrides = for_backend(backend, reasons.PINNED, self.settings)
        return self if self.settings.insisted else Dispatcher(replace(self.settings, **overrides, fuse=False))
