"""A job is a kernel or a call on its way to a backend, with all that goes around the backend's launch:
moving its data, counting it and verifying it."""

import math
import operator
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.backends.base import Backend, Call, Launch
from nbdispatch.backends.device import CallLaunch, Device
from nbdispatch.backends.nested import is_host_array
from nbdispatch.program.ir import Kernel, Place
from nbdispatch.reasons import Reason, Refusal
from nbdispatch.runtime import sites
from nbdispatch.runtime.device import blanks, calls, harmless, residency
from nbdispatch.runtime.device.offload import Failure, Offload, RepeatedCall, arrays_of, kernel_launch
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule, rules
from nbdispatch.runtime.policy.policies import Site
from nbdispatch.runtime.stats import counters
from nbdispatch.runtime.verify import verification

_DECOMPOSABLE = (reasons.NO_KERNEL, reasons.CREATES, reasons.PLAIN_COPY, reasons.SMALL, reasons.DRAWS)


class Job(ABC):
    work: Kernel | Call
    site: Site
    place: Place
    default_reason: Reason
    """For running on NumPy when no backend has refused."""
    can_split = False

    def __init__(self, dispatcher: hooks.Dispatcher) -> None:
        self.is_verified, self.has_device = dispatcher.verifies, dispatcher.has_device
        self.is_thrifty: bool = dispatcher.is_thrifty
        self.lessons: list[LearnedRule] = []

    @property
    def name(self) -> str:
        return "+".join(self.site.ops)

    def plan_on(self, backend: Backend, reason: Reason) -> hooks.Plan:
        """Raises Refusal."""
        plan = hooks.Plan(reason=reason, shares=())
        if isinstance(backend, Device):
            plan.launch = self.on_device(backend, reason)
        else:
            self.obey_rules(backend)
            self.on_host(backend, plan)
        if plan.launch and backend.chunked_types():
            plan.launch = partial(_noting, backend, self.place, plan.launch)
        if plan.launch and self.is_verified:
            plan.launch = self.verified(backend, plan.launch)
        return plan

    def obey_rules(self, backend: Backend) -> None:
        """Only a device's rules are learned, but a file may have any backend's."""
        for op, dtypes in self.signatures() if rules and catalogue.info(backend.name).accelerates else ():
            if rule := rules._find((backend.name, op, tuple(dtype.name for dtype in dtypes))):
                raise Refusal(reasons.LEARNED(rule.reason))

    def signatures(self) -> list[tuple[str, Sequence[np.dtype[Any]]]]:
        """What a rule may name: the work as a whole, and each op of a kernel."""
        return [(self.name, self.site.dtypes)]

    def learn(self) -> None:
        """A backend is kept off work at which it failed, once it is known that the work can be done."""
        while self.lessons:
            rules._learn(self.lessons.pop())

    def note_refusal(self, refusal: Refusal, why: Reason | None) -> Reason | None:
        """Gives the reason for the backend that takes over: that of the first which is there, and refused."""
        self.lessons += [refusal.rule] if isinstance(refusal, Failure) else []
        return why if why and why.row not in (reasons.MISSING, reasons.NO_GPU) else refusal.reason

    def suits(self, backend: Backend) -> bool:
        """Whether the backend is to be asked at all."""
        return True

    def stays_on(self, backend: Backend, refusal: Refusal) -> bool:
        """Whether its parts are better tried there than the whole on the next backend."""
        return False

    @abstractmethod
    def belongs_to(self, backend: Backend) -> bool:
        """Whether it is on that backend's own arrays, which no other can take."""

    @abstractmethod
    def on_device(self, device: Device, reason: Reason) -> Launch | None: ...

    @abstractmethod
    def on_host(self, backend: Backend, plan: hooks.Plan) -> None: ...

    @abstractmethod
    def verified(self, backend: Backend, launch: Launch) -> Launch: ...


def _noting(backend: Backend, place: Place, launch: Launch, *operands: Any) -> Any:
    result = launch(*operands)
    if note := backend.note_on(result):
        counters.note(place, note)
    return result


class KernelJob(Job):
    """It is kept with its plan, so it holds none of the arrays."""

    work: Kernel
    default_reason = reasons.NO_RULE

    def __init__(
        self, dispatcher: hooks.Dispatcher, nodes: list[sites.Node], leaves: Sequence[Any], has_target: bool
    ) -> None:
        super().__init__(dispatcher)
        self.nodes = nodes  # whose addresses are the plan's key
        kernel = self.work = sites.make_kernel(nodes, leaves, has_target)
        self.place, self.types = kernel.root.place, set(map(type, leaves))
        self.can_split, self.is_in_table = len(nodes) > 1, residency.knows_any(leaves)
        self.site = Site(
            tuple(instruction.op.name for instruction in kernel.instructions),
            tuple(value.dtype for value in kernel.inputs if value.shape),
            kernel.domain.size,
            residency.holds_any(leaves),
        )

    def belongs_to(self, backend: Backend) -> bool:
        return not self.types.isdisjoint(backend.chunked_types())

    def signatures(self) -> list[tuple[str, Sequence[np.dtype[Any]]]]:
        return super().signatures() + [
            (each.op.name, [value.dtype for value in map(self.work.value, each.args) if value.shape])
            for each in self.work.instructions
        ]

    def stays_on(self, backend: Backend, refusal: Refusal) -> bool:
        """Leaving a device costs copies."""
        if refusal.reason.row is reasons.ONE_AT_A_TIME:
            return True
        return isinstance(backend, Device) and backend.parameters(self.work.root.op, ()) is not None

    def note_refusal(self, refusal: Refusal, why: Reason | None) -> Reason | None:
        why = super().note_refusal(refusal, why)
        self.learn()  # a kernel's ops have been checked, so NumPy cannot fail at them
        return why

    def on_device(self, device: Device, reason: Reason) -> Launch | None:
        offload = Offload(device, self.name, self.site.dtypes, self.place, self.is_thrifty)
        return kernel_launch(offload, self.work, counters.kernel_shares(self.work, device.name, reason))

    def on_host(self, backend: Backend, plan: hooks.Plan) -> None:
        launch = backend.prepare(self.work)
        shares = counters.kernel_shares(self.work, backend.name, plan.reason) if launch else ()
        if launch and (self.has_device or self.is_in_table):
            plan.launch = partial(self._after_copies, launch, shares)
        else:  # the hooks call the backend's launch itself
            plan.launch, plan.shares, plan.shape_generic = launch, shares, not self.is_in_table

    def _after_copies(self, launch: Launch, shares: counters.Shares, *operands: Any) -> Any:
        written = operands[-1:] if self.work.target else ()
        residency.of_thread().before_host(operands, written, self.place, self.name)
        started = time.perf_counter()
        result = launch(*operands)
        counters.count(shares, time.perf_counter() - started)
        return result

    def verified(self, backend: Backend, launch: Launch) -> Launch:
        return verification.of_kernel(backend, self.work, launch)


class CallJob(Job):
    """It runs once, and its launches take no arguments."""

    work: Call
    repeat_for: Callable[[list[Any]], RepeatedCall] | None = None
    """Set once a device has made the call. It takes the arrays, in the order that repeats will have."""

    def __init__(
        self, dispatcher: hooks.Dispatcher, call: Call, spelling: hooks.OpSpelling | None, place: Place
    ) -> None:
        super().__init__(dispatcher)
        self.work, self.spelling, self.place = call, spelling, place
        self.default_reason, self.is_for_numpy = call.reason, call.reason.numpy_only
        # Only a backend that works out of core needs to find every array, however long the search.
        given = [*call.as_written.args, *call.as_written.kwargs.values()]
        operands = (
            call.as_written.operands if dispatcher.chunked_types else harmless.arrays_in(given[::-1]) or given
        )
        self.array_types = (np.ndarray, *dispatcher.chunked_types)
        arrays = self.arrays = [operand for operand in operands if type(operand) in self.array_types]
        self.has_own_arrays = not all(isinstance(array, np.ndarray) for array in arrays)
        call.suits_decomposition &= call.reason in _DECOMPOSABLE
        size = max([_size_made_by(call), *[array.size for array in arrays]])
        dtypes = tuple([array.dtype for array in arrays])
        self.site = Site((call.op.name,), dtypes, size, residency.holds_any(arrays))

    def belongs_to(self, backend: Backend) -> bool:
        return backend.owns(self.work)

    def suits(self, backend: Backend) -> bool:
        """A draw must keep its stream, which only a backend's own list can vouch for."""
        return not self.is_for_numpy or (
            self.work.suits_decomposition and self.work.op in backend.decomposed()
        )

    def note_refusal(self, refusal: Refusal, why: Reason | None) -> Reason | None:
        """A plain copy or fill that NumPy does is no fallback, whatever a backend had against it."""
        own = self.work.reason
        counts = refusal.reason is not own and (own.is_fallback or isinstance(refusal, Failure))
        return super().note_refusal(refusal, why) if counts else why

    def shares(self, backend: Backend, reason: Reason, result: Any) -> counters.Shares:
        results = result if isinstance(result, tuple | list) else [result]
        nbytes = sum([x.nbytes for x in (*self.arrays, *results) if type(x) in self.array_types])
        nbytes += result.nbytes if isinstance(result, np.generic) else 0
        counter = counters.shared_counter(self.place, self.name, backend.name, reason)
        return (hooks.Share(counter=counter, nbytes=nbytes, time=1.0),)

    def on_device(self, device: Device, reason: Reason) -> Launch | None:
        call, arrays = calls.for_device(self.work, self.site)
        offload = Offload(device, self.name, [array.dtype for array in arrays], self.place, self.is_thrifty)
        launch = offload.prepare(call)
        calls.check_memory(call, arrays)
        self.check_warnings()
        if self.is_thrifty and blanks.may_wait(call) and not hooks.is_recording():
            return partial(blanks.create, offload, launch, call, reason)

        def book(result: Any) -> tuple[float, Callable[[float], None]]:
            shares, gain = (
                self.shares(device, reason, result),
                device.demand(call.op, arrays, arrays_of(result)).gain,
            )
            if arrays and isinstance(launch, CallLaunch) and not self.is_verified:
                self.repeat_for = partial(
                    RepeatedCall, offload, launch, call, gain=gain, counter=shares[0].counter
                )
            return gain, partial(counters.count, shares)

        written = [call.target] if call.op.writes_first else []
        return partial(offload.run, launch, call.arguments, arrays, written, book)

    def on_host(self, backend: Backend, plan: hooks.Plan) -> None:
        if launch := backend.prepare(self.work):
            if not self.belongs_to(backend):
                self.check_warnings()
            plan.launch = partial(self._after_copies, backend, plan.reason, launch)

    def check_warnings(self) -> None:
        if obstacle := hooks.check_warnings():
            raise Refusal(obstacle)

    def to_host(self) -> None:
        assert self.spelling
        calls.to_host(self.work, self.spelling, self.place)

    def _after_copies(self, backend: Backend, reason: Reason, launch: Launch) -> Any:
        __tracebackhide__ = True
        self.to_host()
        args, kwargs = self.work.arguments or ((), {})
        started = time.perf_counter()
        result = launch(*args, **kwargs)
        counters.count(self.shares(backend, reason, result), time.perf_counter() - started)
        return result

    def verified(self, backend: Backend, launch: Launch) -> Launch:
        return partial(verification.of_call, backend, self.work, self.place, launch)


def _size_made_by(call: Call) -> int:
    """Of `zeros`, `eye` and the like."""
    op, args = call.op, call.as_written.args
    if op.reads_no_values or not (op.fills or op.square):
        return 0
    shape: Any = args[0] if args else call.as_written.kwargs.get("shape")
    lengths = shape if type(shape) in (tuple, list) else [shape]
    if not all(issubclass(type(length), int | np.integer) for length in lengths):
        return 0  # and no `__index__` of the user's has run
    size = math.prod(map(operator.index, lengths))
    return size * size if op.square else size


class ImplementationJob(CallJob):
    """A user's op. A backend runs its own implementation of it, if it has one, or else the body runs."""

    def __init__(self, dispatcher: hooks.Dispatcher, call: Call, place: Place, resident: bool) -> None:
        super().__init__(dispatcher, call, None, place)
        self.site = replace(self.site, resident=resident)
        self.is_for_numpy = not resident and self.site.size < call.min_size

    def belongs_to(self, backend: Backend) -> bool:
        return False

    def shares(self, backend: Backend, reason: Reason, result: Any) -> counters.Shares:
        return super().shares(backend, reasons.IMPLEMENTED, result)

    def on_device(self, device: Device, reason: Reason) -> Launch | None:
        """Nothing keeps the user's function from writing to its arguments."""
        if device.name not in self.work.implementations:
            return None
        arrays = [x for x in self.work.as_written.operands if is_host_array(x)]
        offload = Offload(device, self.name, [array.dtype for array in arrays], self.place, may_retreat=False)

        def book(result: Any) -> tuple[float, Callable[[float], None]]:
            return 0.0, partial(counters.count, self.shares(device, reason, result))

        written = [x for x in arrays if x.flags.writeable]
        return partial(offload.run, offload.prepare(self.work), self.work.arguments, arrays, written, book)

    def check_warnings(self) -> None:
        """The user's function gives its own."""

    def to_host(self) -> None:
        if residency.of_thread().is_active:
            residency.of_thread().barrier(self.place)

    def verified(self, backend: Backend, launch: Launch) -> Launch:
        return partial(verification.of_implementation, self.work, self.place, launch)
