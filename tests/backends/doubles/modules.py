"""The double's names, arranged in CuPy's modules."""

import importlib.machinery
import types

from tests.backends.doubles import kernels, machine, memory, routines, runtime


def _named(*things):
    return {thing.__name__: thing for thing in things}


def build():
    contents = {
        "cupy": {
            "__version__": "14.2.0",
            "get_default_memory_pool": runtime.MemoryPool,
            **_named(memory.ndarray, kernels.RawKernel),
            "empty": memory.ndarray,
        },
        "cupy.cuda": {
            "get_current_stream": runtime.Stream,
            **_named(runtime.Device, runtime.Event, runtime.get_elapsed_time, memory.alloc),
        },
        "cupy.cuda.memory": _named(machine.OutOfMemoryError, memory.MemoryPointer),
        "cupy.cuda.compiler": _named(kernels.CompileException),
        "cupy.cuda.runtime": _named(
            machine.CUDARuntimeError,
            runtime.driverGetVersion,
            runtime.getDeviceCount,
            runtime.getDeviceProperties,
            runtime.memGetInfo,
        ),
        "cupyx": _named(routines.errstate),
        "cupyx.scipy": {},
    }
    for name, function in routines.ROUTINES.items():
        module, _, child = name.rpartition(".")
        contents.setdefault(module, {})[child] = function
    modules = {}
    for name, names in contents.items():
        module = modules[name] = types.ModuleType(name)
        vars(module).update(names, __spec__=importlib.machinery.ModuleSpec(name, None), __path__=[])
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    return modules
