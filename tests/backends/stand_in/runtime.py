"""The functions of the CUDA runtime and driver that CuPy calls, under CuPy's names for them."""

import ctypes
import itertools
import time

import numpy as np

from tests.backends.stand_in import kernels, machine

_CUDA_VERSION, _ALIGNMENT = 13000, 256
_UPLOAD, _DOWNLOAD = 1, 2
_ATTRIBUTES = {75: 9, 76: 0}  # the compute capability
_blocks, _pinned, _events, _modules, _functions = {}, {}, {}, [None], [None]
_handles = itertools.count(1)

# Devices


def driverGetVersion():
    return machine.current.driver


def runtimeGetVersion():
    return _CUDA_VERSION


def getDeviceCount():
    if machine.current.driver < _CUDA_VERSION:
        raise machine.error(machine.INSUFFICIENT_DRIVER)
    if not machine.current.devices:
        raise machine.error(machine.NO_DEVICE)
    return machine.current.devices


def getDevice():
    if not machine.current.driver:
        getDeviceCount()
    return machine.current.device


def setDevice(device):
    if not 0 <= device < getDeviceCount():
        raise machine.error(machine.INVALID_DEVICE)
    machine.current.device = device


def getDeviceProperties(device):
    return {
        "name": b"a stand-in for CUDA, not a GPU",
        "totalGlobalMem": machine.current.capacity,
        "warpSize": 32,
    }


def deviceGetAttribute(attribute, device):
    return _ATTRIBUTES.get(attribute, 0)


def deviceSynchronize(stream=None):
    machine.current.wait()


def _succeed(*args):
    return 0


streamSynchronize = deviceSynchronize
_ensure_context = streamIsCapturing = moduleUnload = _succeed

# Memory


def _new_block(blocks, size):
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    address = -(-memory.ctypes.data // _ALIGNMENT) * _ALIGNMENT
    blocks[address] = memory, size, machine.current
    return address


def malloc(size):
    if machine.current.used + size > machine.current.capacity:
        raise machine.error(machine.OUT_OF_MEMORY)
    machine.current.used += size
    return _new_block(_blocks, size)


def free(address):
    _, size, owner = _blocks.pop(address)
    owner.used -= size


def allocate(pool, size):
    """In front of CuPy's pool, which hides most allocations from the runtime. Fresh memory holds NaN."""
    machine.current.happen("allocation")
    pointer = pool.malloc(size)
    if size:
        machine.current.catch_up()
        ctypes.memset(pointer.ptr, 0xFF, pointer.mem.size)
    return pointer


def memGetInfo():
    return machine.current.capacity - machine.current.used, machine.current.capacity


def hostAlloc(size, flags):
    return _new_block(_pinned, size)


def freeHost(address):
    del _pinned[address]


def pointerGetMemoryType(address):
    return int(any(start <= address < start + size for start, (_, size, _) in _pinned.copy().items()))


def pointerGetAttributes(address):
    from cupy_backends.cuda.api.runtime import PointerAttributes

    return PointerAttributes(0, 0, address, pointerGetMemoryType(address))


def memcpyAsync(to, source, size, kind, stream=0):
    gpu = machine.current
    if gpu.is_idle:
        return
    if direction := {_UPLOAD: "upload", _DOWNLOAD: "download"}.get(kind):
        gpu.happen("copy")
        gpu.counts.update({direction: 1, f"{direction}_bytes": size})
    if gpu.dead:
        raise machine.error(machine.ILLEGAL_ADDRESS)
    gpu.queued.append((to, source, size))
    if kind != _UPLOAD or not pointerGetMemoryType(source):
        gpu.catch_up()


def memcpy(to, source, size, kind):
    memcpyAsync(to, source, size, kind)
    machine.current.wait()


def memsetAsync(address, value, size, stream=0):
    if machine.current.launches():
        ctypes.memset(address, value, size)


memset = memsetAsync

# Events


def eventCreateWithFlags(flags):
    return next(_handles)


def eventRecord(event, stream):
    _events[event] = time.perf_counter()


def eventSynchronize(event):
    machine.current.wait()


def eventQuery(event):
    machine.current.catch_up()
    return 0


def eventElapsedTime(start, end):
    return 1000 * (_events[end] - _events[start])


def eventDestroy(event):
    _events.pop(event, None)


# Kernels


def moduleLoadData(image):
    _modules.append(image.decode())
    return len(_modules) - 1


def moduleGetFunction(module, name):
    _functions.append((_modules[module], name))
    return len(_functions) - 1


def launchKernel(function, x, y, z, block_x, block_y, block_z, shared, stream, arguments, extra):
    if not (0 < x < 2**31 and 0 < y < 2**16 and 0 < block_x * block_y * block_z <= 1024):
        raise machine.error(1)
    if machine.current.launches():
        source, name = _functions[function]
        machine.current.sources.add(source)
        kernels.run(
            source, name, (x, y, z), (block_x, block_y, block_z), arguments, machine.current.backwards
        )
