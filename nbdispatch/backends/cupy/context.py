"""One GPU as CuPy shows it: where work is sent, and what its errors mean."""

import functools
import importlib
import os
import struct
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.cupy import codegen
from nbdispatch.backends.device import Buffer, DeviceLost
from nbdispatch.costs import GPU_BLOCK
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

    @functools.cached_property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, self.cupy.__version__.split(".")[:2]))

    def _compile(self, body: str) -> Any:
        return self.cupy.RawKernel(codegen.prelude() + body, codegen.ENTRY, options=codegen.OPTIONS)

    def function(self, code: codegen.CudaFunction) -> Callable[..., None]:
        """Launches it, given its struct's members up to the constants."""
        kernel, pack, constants = self.compiled(code.body), code.layout.pack, code.constants
        grid, block, opaque = code.grid, (GPU_BLOCK,), np.dtype((np.void, code.layout.size))
        # CuPy passes a NumPy array of one element by value.
        return lambda *members: kernel(grid, block, (np.frombuffer(pack(*members, *constants), opaque),))

    def repeated(self, code: codegen.CudaFunction) -> tuple[Callable[..., None], Callable[[], None]]:
        """The same in two steps, neither of which runs Python code: one packs the members, and one launches.

        One struct serves all launches, since CUDA copies it at once. So they must come from one thread.
        """
        head = struct.Struct(code.layout.format.rstrip("q"))
        members = bytearray(head.size) + struct.pack(f"={len(code.constants)}q", *code.constants)
        given = (self.cupy.cuda.function.CNumpyArray(np.frombuffer(members, (np.void, len(members)))),)
        kernel, pack = (
            self.run(lambda: self.compiled(code.body).kernel),
            functools.partial(head.pack_into, members, 0),
        )
        if len(code.grid) == 1:
            return pack, functools.partial(
                kernel.linear_launch, code.grid[0] * GPU_BLOCK, given, 0, GPU_BLOCK
            )
        return pack, functools.partial(kernel, code.grid, (GPU_BLOCK,), given)

    def read(self, buffer: Buffer, host: NDArray[Any]) -> NDArray[Any]:
        """Fill `host`, which is dense, once the work so far is done."""
        stream = self.cupy.cuda.get_current_stream()
        buffer.copy_to_host_async(host.ctypes.data, host.nbytes, stream)
        stream.synchronize()
        return host

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Do `work` with this GPU current, leaving the user's own choice of device as it was."""
        if is_fork or self.lost:
            raise DeviceLost(self.lost or FORKED)
        try:
            if self.cupy.cuda.runtime.getDevice() == self.index:
                return work(*args)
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
