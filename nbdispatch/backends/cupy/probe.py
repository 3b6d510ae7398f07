"""Whether a GPU can be used, and if not, what the user can do about it."""

from collections.abc import Callable

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.backends.cupy import cards
from nbdispatch.backends.cupy.context import DeviceContext
from nbdispatch.backends.cupy.launch import copy_kernel
from nbdispatch.program.ir import Kernel, Value

_INSTALL = 'pip install "cupy-cuda13x[ctk]" (or "cupy-cuda12x[ctk]" with a CUDA 12 driver)'
_NO_GPU = (
    "this machine has no NVIDIA GPU, or no driver for one. On Colab, choose a GPU under Runtime > Change "
    "runtime type. %%dispatch gpu --simulate estimates what one would gain"
)
_OLDEST_CUPY = 14
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100


def _first_line(error: BaseException) -> str:
    lines = (line.strip() for line in str(error).splitlines())
    return next((line for line in lines if line.strip("=")), type(error).__name__)


def _device_problem(context: DeviceContext) -> str | None:
    runtime = context.cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER and runtime.driverGetVersion():
            return f"the NVIDIA driver is too old for this CuPy; update it, or run {_INSTALL}"
        if error.status == _INSUFFICIENT_DRIVER:
            return _NO_GPU
        if error.status != _NO_DEVICE:
            return f"CUDA did not start ({_first_line(error)}); check the driver with nvidia-smi"
        count = 0
    if count == 0:
        return "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if not 0 <= context.index < count:
        return f"there is no gpu:{context.index}; this machine has " + ", ".join(
            f"gpu:{n}" for n in range(count)
        )
    return None


def _kernel_problem(context: DeviceContext, generate: Callable[[Kernel], Launch]) -> str | None:
    source, target = Value(np.dtype(np.int32), (4,), (4,)), Value(np.dtype(np.float32), (4,), (4,))

    def cast_a_range() -> list[float]:
        # CuPy's own kernels need CUDA's headers and the generated ones do not, so one of each runs.
        numbers = context.cupy.arange(4, dtype=np.int32)
        return list(generate(copy_kernel(source, target))(numbers).get())

    try:
        with np.errstate(all="ignore"):
            right = context.run(cast_a_range) == [0, 1, 2, 3]
    except MemoryError:
        return "the GPU has no free memory; see what holds it with nvidia-smi"
    except Exception as error:
        if context.lost:
            return (
                f"the GPU could not run a kernel ({_first_line(error.__cause__ or error)}); check nvidia-smi"
            )
        return f"CUDA libraries are missing or do not suit this GPU ({_first_line(error)}); run {_INSTALL}"
    return None if right else f"a test kernel gave a wrong answer; reinstall CuPy with {_INSTALL}"


def problem(context: DeviceContext, generate: Callable[[Kernel], Launch]) -> str | None:
    try:
        version = context.cupy.__version__
    except Exception as error:
        if not cards.installed():
            return _NO_GPU
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"CuPy is not installed; run {_INSTALL}"
        return f"CuPy could not be imported ({_first_line(error)}); run {_INSTALL}"
    if int(version.split(".")[0]) < _OLDEST_CUPY:
        return f"CuPy {version} is older than {_OLDEST_CUPY}; uninstall it and run {_INSTALL}"
    return _device_problem(context) or _kernel_problem(context, generate)
