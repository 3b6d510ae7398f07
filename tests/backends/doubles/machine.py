"""The state of the pretended GPU: its counters, and the faults that are waiting to happen."""

from collections import Counter
from dataclasses import dataclass, field

ILLEGAL_ADDRESS = 700


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


@dataclass
class Machine:
    devices: int = 1
    driver: int = 13000
    """The driver's CUDA version, or 0 for none."""
    capacity: int = 8 * 2**30
    used: int = 0
    dead: bool = False
    device: int = 0
    linalg: str = "ignore"
    """What `cupyx.errstate` has set."""
    counts: Counter = field(default_factory=Counter)
    """By "allocation", "launch", "copy", "sync", "upload", "download", and those two with "_bytes"."""
    sources: set = field(default_factory=set)
    """The text of each RawKernel that was launched."""
    devices_used: set = field(default_factory=set)
    faults: dict = field(default_factory=dict)
    """Those that have not fired yet."""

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
            raise OutOfMemoryError(512, self.used)
        if fault == "import":
            raise ImportError("libcublas.so.13: cannot open shared object file: No such file or directory")
        self.dead |= fault == "lost"

    def wait(self):
        self.counts["sync"] += 1
        if self.dead:
            raise CUDARuntimeError(ILLEGAL_ADDRESS)

    def transfer(self, direction, nbytes):
        self.happen("copy")
        self.wait()
        self.counts.update({direction: 1, f"{direction}_bytes": nbytes})


current = Machine()
