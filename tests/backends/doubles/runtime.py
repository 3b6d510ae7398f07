"""The parts of `cupy.cuda` that deal with devices, streams, events and the pool."""

import time

from tests.backends.doubles import machine

CUDA_VERSION = 13000


def driverGetVersion():
    return machine.current.driver


def getDeviceCount():
    if machine.current.driver < CUDA_VERSION:
        raise machine.CUDARuntimeError(35)
    if not machine.current.devices:
        raise machine.CUDARuntimeError(100)
    return machine.current.devices


def getDeviceProperties(device):
    return {"name": b"CuPy test double", "totalGlobalMem": machine.current.capacity}


def memGetInfo():
    return machine.current.capacity - machine.current.used, machine.current.capacity


class Device:
    def __init__(self, device=None):
        self.id, self._outer = device, []

    def __enter__(self):
        if not 0 <= self.id < getDeviceCount():
            raise machine.CUDARuntimeError(101)
        self._outer.append(machine.current.device)
        machine.current.device = self.id
        return self

    def __exit__(self, *error):
        machine.current.device = self._outer.pop()

    def synchronize(self):
        machine.current.wait()


class Stream:
    def synchronize(self):
        machine.current.wait()


class Event:
    def __init__(self):
        self._done = False

    def record(self, stream=None):
        self._time = time.perf_counter()

    def synchronize(self):
        machine.current.wait()
        self._done = True


def get_elapsed_time(start_event, end_event):
    if not end_event._done:
        raise machine.CUDARuntimeError(600)
    return 1000 * (end_event._time - start_event._time)


class MemoryPool:
    def free_bytes(self):
        return 0

    def used_bytes(self):
        return machine.current.used

    def get_limit(self):
        return 0
