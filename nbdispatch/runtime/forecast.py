"""For `auto`: whether a site would be faster on the GPU, copies and compilation included.

A site starts on the CPU, where its time is measured. Moving it costs something once (starting the GPU,
compiling, uploading) and nobody knows how often it will run again. So it moves when it has already lost
several times that cost by staying, which bounds what a wrong guess can waste. If its data then keeps
being sent home between launches, it moves back and waits longer.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbdispatch.backends.costs import kernel_seconds
from nbdispatch.backends.device import Device
from nbdispatch.ops.registry import registry
from nbdispatch.program.ir import Instruction, Kernel, Value
from nbdispatch.runtime import machine, residency
from nbdispatch.runtime.native import hooks

START_SECONDS = 1.0
"""Assumed for importing CuPy and making a context, which cannot be measured without paying it."""
PATIENCE = 5
_SAMPLE_BYTES = 8 << 20


@dataclass(frozen=True)
class Costs:
    """In seconds, the rates per byte."""

    compile: float
    launch: float
    device_rate: float
    upload_rate: float
    download_rate: float


def measure(device: Device) -> Costs:
    def timed(action: Any, *args: Any) -> float:
        started = time.perf_counter()
        action(*args)
        device.synchronize()
        return time.perf_counter() - started

    def negation(count: int) -> Any:
        value = Value(np.dtype(np.float64), (count,), (8,))
        instruction = Instruction(registry["negative"], np.negative, (0,), (value.dtype,), value)
        launch, array = device.prepare(Kernel((value,), (instruction,))), device.view(buffer, 0, value)
        return lambda: launch(array)

    host, buffer = np.ones(_SAMPLE_BYTES // 8).view(np.uint8), device.allocate(_SAMPLE_BYTES)
    upload = min(timed(device.upload, buffer, host) for _ in range(2))
    download = timed(device.download, buffer, np.empty_like(host))  # into fresh pages, as results are
    first = timed(lambda: negation(256)())
    launch, whole = (
        min(timed(run) for _ in range(3)) for run in (negation(256), negation(_SAMPLE_BYTES // 8))
    )
    device_rate = max(whole - launch, 0) / (2 * _SAMPLE_BYTES)
    # The runtime's own work at a launch is about twice CuPy's.
    return Costs(first, 3 * launch, device_rate, upload / _SAMPLE_BYTES, download / _SAMPLE_BYTES)


@dataclass
class Account:
    """What is known about one device."""

    cpu_seconds: float = 0.0
    """Spent so far by sites that might have gained."""
    costs: Costs | None = None


accounts: dict[Device, Account] = {}


class Forecast:
    def __init__(self, device: Device, kernel: Kernel) -> None:
        self.device, self.account = device, accounts.setdefault(device, Account())
        self.result_bytes = (kernel.target or kernel.root.result).nbytes
        self.touched_bytes = self.result_bytes + sum(value.nbytes for value in kernel.inputs)
        self.cpu_seconds = kernel_seconds(kernel)
        self.regret, self.patience = 0.0, PATIENCE
        self.is_compiled = self.was_on_device = False

    def saw_cpu(self, seconds: float) -> None:
        self.cpu_seconds = seconds
        self.account.cpu_seconds += seconds

    def _costs(self) -> Costs | None:
        account = self.account
        if (
            not account.costs
            and account.cpu_seconds >= PATIENCE * START_SECONDS
            and not machine.missing(self.device)
        ):
            try:
                account.costs = measure(self.device)
            except Exception as error:
                machine.disable(self.device, error)
        return None if not account.costs or machine.missing(self.device) else account.costs

    def favours_device(self, arrays: Sequence[Any]) -> bool:
        if not (costs := self._costs()):
            return False
        entries = [residency.of_thread().find(array) for array in arrays]
        extents = {hooks.extent(array)[1:] for array, entry in zip(arrays, entries, strict=True) if not entry}
        absent = sum(high - low for low, high in extents)
        stale = sum(entry.end - entry.start for entry in set(entries) if entry and entry.stale)
        gain = self.cpu_seconds - costs.launch - self.touched_bytes * costs.device_rate
        copies = absent * costs.upload_rate + (0 if stale else self.result_bytes * costs.download_rate)
        once = 0 if self.is_compiled else costs.compile
        if gain + stale * costs.download_rate >= copies + once:
            favoured = True
        elif self.was_on_device:
            favoured, self.patience = False, self.patience * PATIENCE
        else:
            self.regret += max(gain, 0) + stale * costs.download_rate
            favoured = self.regret >= (1 if stale else self.patience) * (copies + once)
        if favoured:
            self.regret, self.is_compiled = 0.0, True
        self.was_on_device = favoured
        return favoured
