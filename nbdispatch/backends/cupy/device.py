"""An NVIDIA GPU, through CuPy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.base import Launch
from nbdispatch.backends.cupy import calls, context, plans, probe
from nbdispatch.backends.cupy.allow_listed import AllowListed
from nbdispatch.backends.cupy.launch import GpuLaunch
from nbdispatch.backends.device import DeviceArray
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.ops.registry import registry
from nbdispatch.program.ir import Kernel, Value


class CupyDevice(AllowListed):
    name = "cupy"
    options = ("index",)

    def __init__(self, index: int = 0) -> None:
        self._context = context.DeviceContext(index)
        self._launches = functools.lru_cache(maxsize=512)(functools.partial(GpuLaunch, self._context))

    @functools.cached_property
    def _problem(self) -> str | None:
        return probe.problem(self._context)

    def missing(self) -> str | None:
        return context.FORKED if context.is_fork else super().missing() or self._problem or self._context.lost

    def describe(self) -> str:
        if self.missing():
            return "no usable GPU"
        cupy = self._context.cupy
        properties = self._context.run(cupy.cuda.runtime.getDeviceProperties, self._context.index)
        gigabytes = properties["totalGlobalMem"] / 2**30
        return f"{properties['name'].decode()}, {gigabytes:.0f} GiB, CuPy {cupy.__version__}"

    def allocate(self, nbytes: int) -> DeviceArray:
        return self._context.run(self._context.cupy.empty, nbytes, np.uint8)

    def view(self, buffer: DeviceArray, offset: int, value: Value) -> DeviceArray:
        return self._context.array_at(buffer.data + offset, value)

    def upload(self, buffer: DeviceArray, host: NDArray[np.uint8]) -> None:
        self._context.run(self._bytes(buffer, host).set, host)
        # The user's array may be pinned memory, which CUDA reads after the call has returned.
        self.synchronize()

    def download(self, buffer: DeviceArray, host: NDArray[np.uint8]) -> None:
        self._context.run(lambda: self._bytes(buffer, host).get(out=host))

    def generate(self, kernel: Kernel) -> GpuLaunch:
        return self._launches(kernel)

    def perform(self, plan: plans.CallPlan, arrays: list[DeviceArray]) -> Any:
        return self._context.run(calls.perform, self, plan, arrays)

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
