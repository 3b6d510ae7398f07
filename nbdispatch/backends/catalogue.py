"""The backends by name. What `BUILT_IN` says of one is known without importing the backend."""

from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

from nbdispatch import costs
from nbdispatch.backends import discovery, plugins
from nbdispatch.backends.base import Backend


class BackendInfo(NamedTuple):
    home: str
    """Its class, as `module:name`."""
    policy: str
    """The policy that tries it first."""
    title: str
    """As in "No usable GPU"."""
    min_size: int = costs.MIN_SIZE
    then: str = "fused"
    """The backend that its policy tries next, before NumPy."""
    accelerates: bool = True
    compiles: bool = False
    """Whether its policy compiles hot loops."""
    simulates: str = ""
    """The backend in whose place it runs under `--simulate`. Its times mean nothing."""


BUILT_IN = {
    "numpy": BackendInfo(
        "nbdispatch.backends.base:NumpyBackend", "numpy", "NumPy", then="", accelerates=False
    ),
    "fused": BackendInfo(
        "nbdispatch.backends.fused:FusedBackend", "fused", "fused engine", then="", compiles=True
    ),
    "cupy": BackendInfo(
        "nbdispatch.backends.cupy.device:CupyDevice", "gpu", "usable GPU", costs.GPU_MIN_SIZE, compiles=True
    ),
    "simulated": BackendInfo(
        "nbdispatch.backends.simulated:SimulatedDevice", "gpu", "simulation", simulates="cupy"
    ),
    "dask": BackendInfo("nbdispatch.backends.dask:DaskBackend", "dask", "Dask", costs.DASK_MIN_SIZE),
}
ACCELERATORS = [name for name, row in BUILT_IN.items() if row.accelerates and not row.simulates]


def info(name: str) -> BackendInfo:
    return BUILT_IN.get(name) or BackendInfo("", name, f"backend {name}")


def names() -> tuple[str, ...]:
    return (*BUILT_IN, *discovery.plugin_names())


def exists(name: str) -> bool:
    """The search for plugins takes a while."""
    return name in BUILT_IN or name in names()


def first_of(policy: str) -> str | None:
    """The backend that a policy is named for."""
    built_in = next((name for name, row in BUILT_IN.items() if row.policy == policy), None)
    return built_in or (policy if policy not in BUILT_IN and exists(policy) else None)


def simulation_of(name: str) -> str | None:
    return next((other for other, row in BUILT_IN.items() if row.simulates == name), None)


@cache
def class_of(name: str) -> type[Backend]:
    kind: type[Backend] = resolve_name(BUILT_IN[name].home) if name in BUILT_IN else plugins.Plugin
    return kind


def backend(name: str, threads: int | None = None, index: int = 0) -> Backend:
    """The same object for the same options."""
    given = {"name": name, "threads": threads, "index": index}
    return _made(name, *(given[option] for option in class_of(name).options))


@cache
def _made(name: str, *options: Any) -> Backend:
    return class_of(name)(*options)
