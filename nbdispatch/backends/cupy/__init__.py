"""The GPU backend. CuPy is imported when a device is first used."""

from nbdispatch.backends.cupy.device import CupyDevice

__all__ = ["CupyDevice"]
