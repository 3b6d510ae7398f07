"""The backends of this machine."""

import logging
from functools import cache

from nbdispatch.backends.base import Backend
from nbdispatch.backends.device import Device
from nbdispatch.backends.driver import gpu_possible
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.runtime.policies import find_policy
from nbdispatch.runtime.settings import Settings

log = logging.getLogger("nbdispatch")

_disabled: dict[Device, str] = {}


@cache
def gpu(index: int) -> Device:
    from nbdispatch.backends.cupy import CupyDevice

    return CupyDevice(index)


@cache
def simulated(threads: int | None) -> Device:
    from nbdispatch.backends.simulated import SimulatedDevice

    return SimulatedDevice(FusedBackend(threads).prepare)


def device(settings: Settings) -> Device:
    return simulated(settings.threads) if settings.simulate else gpu(find_policy(settings.policy).device)


def may_have_device(settings: Settings) -> bool:
    """`auto` does not pay for starting the GPU until it expects to gain."""
    return gpu_possible() if settings.policy == "auto" else not missing(device(settings))


def backend(name: str, settings: Settings) -> Backend:
    return FusedBackend(settings.threads) if name == "fused" else device(settings)


def disable(failed: Device, error: Exception) -> None:
    _disabled[failed] = f"the device failed ({error}). Restart the kernel to use it again"
    log.warning("%s is disabled: %s", failed.name, error)


def missing(candidate: Backend) -> str | None:
    return (_disabled.get(candidate) if isinstance(candidate, Device) else None) or candidate.missing()


def shortfall(settings: Settings) -> str | None:
    """Why the backend that the policy is named for is missing, as a sentence."""
    if settings.policy in ("numpy", "auto"):
        return None
    name = find_policy(settings.policy).backends[0]
    if not (why := missing(backend(name, settings))):
        return None
    return f"No usable GPU: {why.rstrip('.')}." if name == "cupy" else f"No fused engine: {why}."
