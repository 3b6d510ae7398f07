"""The built-in policies' names. The command line needs them before it may import NumPy."""

PURPOSES = {
    "numpy": "NumPy alone: a profiler for array code",
    "fused": "the fused engine on every core, then NumPy",
    "gpu": "CuPy, then the fused engine, then NumPy",
    "auto": "whichever backend is predicted to be fastest",
    "dask": "the current Dask client or Dask's local scheduler, then the fused engine",
}
NAMES = tuple(PURPOSES)
NEVER_FALL_BACK = ("auto", "numpy")
