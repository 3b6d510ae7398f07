"""The backends of this machine."""

import logging
from functools import cache
from importlib import import_module

from nbdispatch.backends import plugins
from nbdispatch.backends.base import Backend
from nbdispatch.backends.device import Device
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.runtime.policy.settings import Settings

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
    return simulated(settings.threads) if settings.simulate else gpu(settings.chosen._device)


@cache
def _loaded(name: str, threads: int | None) -> Backend:
    if name == "dask":
        return import_module("nbdispatch.backends.dask").load(threads)  # type: ignore[no-any-return]
    return FusedBackend(threads) if name == "fused" else plugins.load(name)


def backend(name: str, settings: Settings) -> Backend:
    return device(settings) if name == "cupy" else _loaded(name, settings.threads)


def disable(failed: Device, error: Exception) -> None:
    _disabled[failed] = f"the device failed ({error.__cause__ or error}). Restart the kernel to use it again"
    log.warning("%s is disabled: %s", failed.name, error)


def missing(candidate: Backend) -> str | None:
    return (_disabled.get(candidate) if isinstance(candidate, Device) else None) or candidate.missing()


def shortfall(settings: Settings) -> str | None:
    """Why the backend that the policy is named for is missing, as a sentence."""
    name = settings.chosen.backends[0]
    if name == "numpy" or settings.policy == "auto" or not (why := missing(backend(name, settings))):
        return None
    what = {"cupy": "usable GPU", "fused": "fused engine", "dask": "Dask"}.get(name, f"backend {name}")
    return f"No {what}: {why.rstrip('.')}."
