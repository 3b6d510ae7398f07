"""An NVIDIA GPU, through CuPy."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.base import Launch
from nbdispatch.backends.cupy import calls, context, plans, probe
from nbdispatch.backends.cupy.allow_listed import AllowListed, Performer
from nbdispatch.backends.cupy.launch import GpuLaunch
from nbdispatch.backends.cupy.staging import Staging
from nbdispatch.backends.device import Buffer, DeviceArray
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.ops.registry import registry
from nbdispatch.program.ir import Kernel, Value

_MOST_KEPT_FOR_FFTS = 16 << 20
"""Bytes in the work areas of CuPy's plans. Clearing those takes a full garbage collection."""


def _check_room(buffer: Buffer, host: NDArray[np.uint8]) -> None:
    if buffer.ptr + host.nbytes > buffer.mem.ptr + buffer.mem.size:
        raise ValueError("the copy is larger than its device buffer")


class CupyDevice(AllowListed):
    name = "cupy"
    options = ("index",)

    def __init__(self, index: int = 0) -> None:
        self._context = context.DeviceContext(index)
        self._launches = functools.lru_cache(maxsize=512)(functools.partial(GpuLaunch, self, self._context))
        self._threads = threading.local()
        super().__init__()

    @functools.cached_property
    def _problem(self) -> str | None:
        return probe.problem(self._context, self.generate)

    def missing(self) -> str | None:
        return context.FORKED if context.is_fork else super().missing() or self._problem or self._context.lost

    def describe(self) -> str:
        if self.missing():
            return "no usable GPU"
        cupy = self._context.cupy
        properties = self._context.run(cupy.cuda.runtime.getDeviceProperties, self._context.index)
        gigabytes = properties["totalGlobalMem"] / 2**30
        return f"{properties['name'].decode()}, {gigabytes:.0f} GiB, CuPy {cupy.__version__}"

    def allocate(self, nbytes: int) -> Buffer:
        return self._context.run(self._context.cupy.cuda.alloc, nbytes)

    def view(self, buffer: Buffer, value: Value) -> DeviceArray:
        return self._context.cupy.ndarray(value.shape, value.dtype, buffer, value.strides)

    def _staging(self) -> Staging:
        if not hasattr(self._threads, "staging"):
            self._threads.staging = Staging(self._context.cupy)
        staging: Staging = self._threads.staging
        return staging

    def upload(self, buffer: Buffer, host: NDArray[np.uint8]) -> None:
        _check_room(buffer, host)
        self._context.run(self._staging().upload, buffer, host)

    def download(self, buffer: Buffer, host: NDArray[np.uint8]) -> None:
        _check_room(buffer, host)
        self._context.run(self._context.read, buffer, host)

    def release(self) -> None:
        def free() -> None:
            self._staging().release()
            plans = self._context.cupy.fft.config.get_plan_cache()
            if plans.get_curr_memsize() > _MOST_KEPT_FOR_FFTS:
                plans.clear()
            self._context.cupy.get_default_memory_pool().free_all_blocks()

        self._context.run(free)

    def generate(self, kernel: Kernel) -> GpuLaunch:
        return self._launches(kernel)

    def performer(self, plan: plans.CallPlan) -> Performer:
        return functools.partial(self._context.run, calls.GpuCall(self, self._context, plan))

    def prepare_implementation(self, function: Launch) -> Launch:
        def own_copy(array: DeviceArray) -> Any:  # since the user's function may keep its result
            return self.call(registry["copy"], [array], {"order": "C"}) if array.ndim else array.get()[()]

        return lambda *args, **kwargs: replace_arrays(
            function(*args, **kwargs), own_copy, lambda value: isinstance(value, self._context.cupy.ndarray)
        )

    def start_timer(self) -> Callable[[], Callable[[], float]]:
        cuda, run = self._context.cupy.cuda, self._context.run

        def mark() -> Any:
            event = cuda.Event()
            event.record()
            return event

        def seconds(start: Any, end: Any) -> float:
            end.synchronize()
            return float(cuda.get_elapsed_time(start, end)) / 1000

        start = run(mark)
        return lambda: functools.partial(run, seconds, start, run(mark))

    def synchronize(self) -> None:
        self._context.run(lambda: self._context.cupy.cuda.get_current_stream().synchronize())

    def memory(self) -> tuple[int, int]:
        def measure() -> tuple[int, int]:
            free, total = self._context.cupy.cuda.runtime.memGetInfo()
            pool = self._context.cupy.get_default_memory_pool()
            free += pool.free_bytes()
            limit = pool.get_limit()
            return (min(free, limit - pool.used_bytes()), min(total, limit)) if limit else (free, total)

        return self._context.run(measure)
