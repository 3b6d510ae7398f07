"""The runtime keeps its devices for the life of the process. Tests need new ones."""

import contextlib

from nbdispatch.runtime import machine, scopes
from tests.backends.doubles import installed


def forget_devices():
    for cached in (machine.gpu, machine.simulated, scopes.dispatcher_for):
        cached.cache_clear()
    machine._disabled.clear()
    scopes.publish()


@contextlib.contextmanager
def double(**settings):
    """Under this, the policy gpu runs on the CuPy double. Yields its `Machine`."""
    try:
        with installed(**settings) as gpu:
            forget_devices()
            yield gpu
    finally:
        forget_devices()


def probed(gpu):
    """Get the probe's own allocations and launches out of the way."""
    assert machine.gpu(0).missing() is None
    gpu.counts.clear()
    return gpu
