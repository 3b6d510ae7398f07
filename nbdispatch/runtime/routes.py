"""A site under a policy that has a device: where it runs is settled anew at each launch."""

import sys
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nbdispatch import reasons
from nbdispatch.backends.base import Launch, Refusal
from nbdispatch.backends.device import DeviceLost
from nbdispatch.program.ir import Kernel
from nbdispatch.runtime.device import offload, residency
from nbdispatch.runtime.policy.policies import site_of
from nbdispatch.runtime.records import Plan
from nbdispatch.runtime.stats import counters

if TYPE_CHECKING:
    from nbdispatch.runtime.dispatch import Dispatcher


class DeviceRoute:
    """A launch that counts its own work, since it alone knows where that ran."""

    def __init__(self, dispatcher: "Dispatcher", kernel: Kernel, reason: str) -> None:
        self.dispatcher, self.kernel = dispatcher, kernel
        self.positions = [
            n for n, value in enumerate((*kernel.inputs, kernel.target)) if value and value.shape
        ]
        dtypes = tuple(value.dtype.name for value in kernel.inputs if value.shape)
        name = "+".join(instruction.op.name for instruction in kernel.instructions)
        self.work = offload.Work(dispatcher.device, name, dtypes, kernel.root.place)
        self.shares = counters.kernel_shares(kernel, dispatcher.device.name, reason)
        self.wanted = [dispatcher.wants_device(site_of(kernel, resident)) for resident in (False, True)]
        self.backend = ""
        """Where the latest launch ran."""
        self.cpu_plans: dict[str | None, Plan] = {}

    @cached_property
    def prepared(self) -> Launch | str:
        try:
            return self.work.device.prepare(self.kernel)
        except Refusal as refusal:
            return str(refusal)
        except (DeviceLost, MemoryError):
            return reasons.NO_GPU
        except Exception as error:
            return offload.failure(self.work.device, self.work.op, self.work.dtypes, error)

    def __call__(self, *operands: Any) -> Any:
        arrays = [operands[position] for position in self.positions]
        target = operands[-1] if self.kernel.target else None
        self.backend = self.work.device.name
        wanted = all(self.wanted) or self.wanted[any(map(residency.of_thread().holds, arrays))]
        if not wanted:
            return self.on_cpu(operands, None)
        launch = self.work.obstacle() or self.prepared
        if isinstance(launch, str):
            return self.on_cpu(operands, launch)

        def run(views: list[Any]) -> Any:
            placed = list(operands)
            for position, view in zip(self.positions, views, strict=True):
                placed[position] = view
            return launch(*placed)

        outcome = self.work.attempt(arrays, target, run, lambda _: self.shares)
        return self.on_cpu(operands, outcome) if isinstance(outcome, str) else outcome[0]

    def on_cpu(self, operands: tuple[Any, ...], refusal: str | None) -> Any:
        if isinstance(refusal, offload.Failure):
            refusal.confirm()  # a kernel's ops have been checked, so NumPy cannot fail at them
        reason = refusal and sys.intern(str(refusal))
        if reason:
            self.dispatcher.insist(self.work.op, reason)
        if reason not in self.cpu_plans:
            self.cpu_plans[reason] = self.dispatcher.plan_on_cpu(self.kernel, reason)
        plan = self.cpu_plans[reason]
        if not plan.launch:
            raise Refusal(plan.reason)
        table, place, why = residency.of_thread(), self.work.place, "runs on the CPU"
        table.bring_home((operands[position] for position in self.positions), place, why)
        table.give_up(operands[-1:] if self.kernel.target else (), place, why)
        self.backend, started = plan.backend, time.perf_counter()
        result = plan.launch(*operands)
        counters.count(plan.shares, time.perf_counter() - started)
        return result
