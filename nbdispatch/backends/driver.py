"""Whether a GPU is at all possible here, found without importing CuPy or the backend built on it."""

import ctypes
import importlib.util
import sys

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def has_cupy() -> bool:
    if "cupy" in sys.modules:
        return sys.modules["cupy"] is not None
    return importlib.util.find_spec("cupy") is not None


def gpu_possible() -> bool:
    """False where a probe is sure to fail. Unlike a probe, this costs no import of CuPy."""
    if not has_cupy():
        return False
    try:
        if "cupy" in sys.modules:
            return bool(sys.modules["cupy"].cuda.runtime.driverGetVersion())
        ctypes.CDLL(_DRIVER)
    except (OSError, RuntimeError, AttributeError):
        return False
    return True
