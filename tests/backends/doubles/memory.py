"""Device memory and the array over it. What computes on arrays is in `routines`."""

import math

import numpy as np

from tests.backends.doubles import machine

DTYPES = "?bhilqBHILQefdFD"


class Memory:
    def __init__(self, size):
        self.size, self.machine = 0, machine.current
        self.machine.happen("allocation")
        if self.machine.used + size > self.machine.capacity:
            raise machine.OutOfMemoryError(size, self.machine.used)
        self.size, self.bytes = size, np.full(size, 0xFF, np.uint8)
        self.ptr = self.bytes.ctypes.data
        self.machine.used += size

    def __del__(self):
        self.machine.used -= self.size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


def alloc(size):
    return MemoryPointer(Memory(size), 0)


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        dtype, shape = np.dtype(dtype), tuple(shape) if np.iterable(shape) else (shape,)
        if memptr is None and dtype.char not in DTYPES:
            raise ValueError(f"Unsupported dtype {dtype}")
        self.data = memptr or alloc(math.prod(shape) * dtype.itemsize)
        memory = self.data.mem
        self._host = np.ndarray(shape, dtype, memory.bytes, self.data.ptr - memory.ptr, strides, order)

    dtype = property(lambda self: self._host.dtype)
    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    nbytes = property(lambda self: self._host.nbytes)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self.size and self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is not None:
            _check_transfer(out, self, contiguous=out)
        machine.current.transfer("download", self.nbytes)
        if out is None:
            return self._host.copy(order)
        out[...] = self._host
        return out

    def set(self, arr, stream=None):
        _check_transfer(arr, self, contiguous=self._host)
        machine.current.transfer("upload", self.nbytes)
        self._host[...] = arr


def _check_transfer(host, array, contiguous):
    if not isinstance(host, np.ndarray) or host.dtype != array.dtype:
        raise TypeError("Only a numpy.ndarray of the same dtype can be copied")
    if host.shape != array.shape:
        raise ValueError("Shape mismatch")
    if not contiguous.flags.forc:
        raise RuntimeError("Cannot copy to a non-contiguous array")


def from_host(host):
    """A result: always new, and in C order."""
    host = np.asarray(host)
    array = ndarray(host.shape, host.dtype)
    array._host[...] = host
    return array


def view_of(array, host):
    """The device array that `host`, a view of `array`'s memory, stands for."""
    return ndarray(host.shape, host.dtype, array.data + (host.ctypes.data - array.data.ptr), host.strides)
