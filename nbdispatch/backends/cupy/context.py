"""One GPU as CuPy shows it: where work is sent, and what its errors mean."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from nbdispatch.backends.cupy import codegen
from nbdispatch.backends.device import DeviceArray, DeviceLost
from nbdispatch.program.ir import Value
from nbdispatch.reasons import Refusal

T = TypeVar("T")

FORKED = "this process is a fork, and cannot share its parent's GPU; start workers with the 'spawn' method"

# The runtime and the driver number their errors alike.
_OUT_OF_MEMORY = 2
_STICKY = frozenset({214, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 999})

is_fork = False


def _note_fork() -> None:
    global is_fork
    is_fork = "cupy" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


class DeviceContext:
    def __init__(self, index: int) -> None:
        self.index = index
        self.lost: str | None = None
        self.compiled = functools.lru_cache(maxsize=1024)(self._compile)

    @functools.cached_property
    def cupy(self) -> Any:
        return importlib.import_module("cupy")

    @functools.cached_property
    def _device(self) -> Any:
        return self.cupy.cuda.Device(self.index)

    def _compile(self, body: str) -> Any:
        return self.cupy.RawKernel(codegen.prelude() + body, codegen.ENTRY, options=codegen.OPTIONS)

    def empty(self, value: Value) -> DeviceArray:
        return self.array_at(self.cupy.cuda.alloc(value.nbytes), value)

    def array_at(self, pointer: Any, value: Value) -> DeviceArray:
        return self.cupy.ndarray(value.shape, value.dtype, memptr=pointer, strides=value.strides)

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Do `work` with this GPU current, leaving the user's own choice of device as it was."""
        if is_fork or self.lost:
            raise DeviceLost(self.lost or FORKED)
        try:
            with self._device:
                return work(*args)
        except (Refusal, MemoryError, DeviceLost):
            raise
        except Exception as error:
            # Other libraries have a `status` too, with other meanings.
            is_cuda = type(error).__name__ in ("CUDARuntimeError", "CUDADriverError")
            status = getattr(error, "status", None) if is_cuda else None
            if status in _STICKY or not self._still_works():
                self.lost = f"the GPU failed ({error}); restart the kernel to use it again"
                raise DeviceLost(self.lost) from error
            if status == _OUT_OF_MEMORY:
                raise MemoryError(str(error)) from error
            raise

    def _still_works(self) -> bool:
        """cuBLAS and the like report a dead context as an error of their own."""
        try:
            self._device.synchronize()
        except Exception:
            return False
        return True
