"""The state of the pretended GPU: its counters, and the faults that are waiting to happen."""

import ctypes
import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

OUT_OF_MEMORY, INSUFFICIENT_DRIVER, NO_DEVICE, INVALID_DEVICE, ILLEGAL_ADDRESS = 2, 35, 100, 101, 700


def error(status):
    from cupy_backends.cuda.api.runtime import CUDARuntimeError

    return CUDARuntimeError(status)


def array_at(address, shape, dtype, strides=None):
    """The device's memory is the host's."""
    shape, dtype = np.atleast_1d(shape).tolist(), np.dtype(dtype)
    flat = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (dtype.itemsize,))
    strides = strides or [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(flat.view(dtype), shape, strides)


@dataclass
class Machine:
    devices: int = 1
    driver: int = 13000
    """The driver's CUDA version, or 0 for none."""
    capacity: int = 8 * 2**30
    used: int = 0
    dead: bool = False
    device: int = 0
    is_idle: bool = False
    """Then nothing is computed, copied or counted, and what remains is the host's cost."""
    backwards: bool = False
    """The order in which a kernel's threads run."""
    counts: Counter = field(default_factory=Counter)
    """By "allocation", "launch", "copy", "sync", "upload", "download", and those two with "_bytes"."""
    sources: set = field(default_factory=set)
    """The text of each kernel that was launched."""
    devices_used: set = field(default_factory=set)
    faults: dict = field(default_factory=dict)
    """Those that have not fired yet."""
    queued: list = field(default_factory=list)
    """Copies from pinned memory, which CUDA reads after the call has returned."""

    def fail(self, event, nth=1, fault="memory"):
        """Fail the nth "allocation", "launch" or "copy" from now on.

        "memory" raises OutOfMemoryError and "import" ImportError, once. "lost" kills the context: kernels
        do nothing from then on, and the error shows only when something waits for the device.
        """
        assert event in ("allocation", "launch", "copy") and fault in ("memory", "import", "lost")
        self.faults[event, self.counts[event] + nth] = fault

    def happen(self, event):
        self.counts[event] += 1
        self.devices_used.add(self.device)
        fault = self.faults.pop((event, self.counts[event]), None)
        if fault == "memory":
            from cupy.cuda.memory import OutOfMemoryError

            raise OutOfMemoryError(512, self.used)
        if fault == "import":
            raise ImportError("libcublas.so.13: cannot open shared object file: No such file or directory")
        self.dead |= fault == "lost"

    def catch_up(self):
        while self.queued:
            ctypes.memmove(*self.queued.pop(0))

    def launches(self):
        """Whether a kernel that starts now does anything."""
        if self.is_idle:
            return False
        self.happen("launch")
        self.catch_up()
        return not self.dead

    def wait(self):
        self.counts["sync"] += 1
        self.catch_up()
        if self.dead:
            raise error(ILLEGAL_ADDRESS)


current = Machine(driver=0)
