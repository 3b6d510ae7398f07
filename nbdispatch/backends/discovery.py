"""Where plugins come from. The command line lists them before it may import NumPy."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

TAKEN = frozenset({"auto", "compiled", "cupy", "dask", "fused", "gpu", "numpy", "simulated"})
"""The names of the built-in backends and policies."""

added: dict[str, type] = {}
"""By `nd.add_backend`. One of these outranks an entry point of its name."""


@cache
def entry_points() -> dict[str, "EntryPoint"]:
    from importlib import metadata

    return {point.name.lower(): point for point in metadata.entry_points(group="nbdispatch.backends")}


def plugin_names() -> tuple[str, ...]:
    return tuple(name for name in {**entry_points(), **added} if name not in TAKEN)


def load(name: str) -> object:
    return added.get(name) or entry_points()[name].load()
