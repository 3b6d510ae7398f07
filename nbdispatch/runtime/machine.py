"""The backends of this machine."""

from functools import cache

from nbdispatch.backends.base import Backend
from nbdispatch.backends.device import Device
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.runtime.policies import find_policy
from nbdispatch.runtime.settings import Settings


@cache
def gpu(index: int) -> Device:
    from nbdispatch.backends.cupy import CupyDevice

    return CupyDevice(index)


def backend(name: str, settings: Settings) -> Backend:
    return FusedBackend(settings.threads) if name == "fused" else gpu(find_policy(settings.policy).device)


def shortfall(settings: Settings) -> str | None:
    """Why the backend that the policy is named for is missing, as a sentence."""
    name = find_policy(settings.policy).backends[0]
    if settings.policy in ("numpy", "auto") or not (why := backend(name, settings).missing()):
        return None
    return f"No usable GPU: {why.rstrip('.')}." if name == "cupy" else f"No fused engine: {why}."
