"""The GPU backend. CuPy is imported when a device is first used."""

from nbdispatch.backends.cupy.allowed import supported_ops
from nbdispatch.backends.cupy.device import CupyDevice

__all__ = ["CupyDevice", "supported_ops"]
