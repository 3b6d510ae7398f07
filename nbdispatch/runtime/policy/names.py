"""The policies' names. The command line needs them before it may import NumPy."""

from nbdispatch.backends.discovery import plugin_names

PURPOSES = {
    "numpy": "NumPy alone: a profiler for array code",
    "fused": "the fused engine on every core, then NumPy",
    "gpu": "CuPy, then the fused engine, then NumPy",
    "auto": "whichever backend is predicted to be fastest",
    "dask": "the current Dask client or Dask's local scheduler, then the fused engine",
}
NAMES = tuple(PURPOSES)
"""Those that are built in."""
NEVER_FALL_BACK = ("auto", "numpy")


def policies() -> dict[str, str]:
    """The purpose of each, plugins' included. The first search for those takes a while."""
    return PURPOSES | {name: f"the plugin {name}, then the fused engine" for name in plugin_names()}
