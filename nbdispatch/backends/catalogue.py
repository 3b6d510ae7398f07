"""The names of the backends: ours, and those that other packages add through an entry point."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

BUILT_IN = ("numpy", "fused", "cupy", "simulated", "dask")
GROUP = "nbdispatch.backends"


@cache
def plugins() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    found = {point.name.lower(): point for point in entry_points(group=GROUP)}
    return {name: point for name, point in found.items() if name not in (*BUILT_IN, "auto", "gpu")}


def exists(name: str) -> bool:
    return name in BUILT_IN or name in plugins()


def names() -> tuple[str, ...]:
    return (*BUILT_IN, *plugins())
