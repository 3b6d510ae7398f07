"""The real CuPy with no GPU: a stand-in for the CUDA runtime and driver runs its kernels on the CPU.

with installed() as gpu:
    gpu.fail("launch", 3, "lost")
    ...
    assert gpu.counts["upload"] == 1
"""

import contextlib
import functools
import importlib.util
import os
import shutil
import sys

import pytest

from tests.backends.stand_in import capsules, kernels, libraries, machine, runtime

MISSING = next(
    (
        f"the stand-in for CUDA needs {name}"
        for name, found in (
            ("Linux", sys.platform == "linux"),
            ("g++", shutil.which("g++")),
            ("CuPy", importlib.util.find_spec("cupy")),
        )
        if not found
    ),
    None,
)


@functools.cache
def intercept():
    """For the life of the process, and before CuPy is imported. Outside `installed` there is no driver."""
    assert "cupy" not in sys.modules
    os.environ |= {"CUPY_CACHE_IN_MEMORY": "1", "CUPY_ACCELERATORS": ""}  # CUB is precompiled
    for name in ("driver", "runtime"):
        capsules.forward(importlib.import_module(f"cupy_backends.cuda.api.{name}"), runtime)


@functools.cache
def _cupy():
    import cupy

    cupy.cuda.compiler.nvrtc = kernels.Compiler
    libraries.replace(cupy)
    machine.current = machine.Machine(devices=2)
    cupy.cuda.MemoryPool().malloc(1), cupy.fft.config.get_plan_cache()  # these size CuPy's tables for good
    machine.current = machine.Machine(driver=0)
    return cupy


@contextlib.contextmanager
def installed(**settings):
    """Yields a new `Machine`, whose fields `settings` sets."""
    if MISSING:
        pytest.skip(MISSING)
    intercept()
    cupy = _cupy()
    previous = machine.current
    machine.current = machine.Machine(**settings)
    pool = cupy._default_memory_pool = cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(
        pool.malloc if machine.current.is_idle else functools.partial(runtime.allocate, pool)
    )
    try:
        yield machine.current
    finally:
        cupy.cuda.set_allocator(None)
        machine.current = previous
