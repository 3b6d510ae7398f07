"""The runtime keeps its devices for the life of the process. Tests need new ones."""

import contextlib

from nbdispatch.backends import catalogue
from nbdispatch.runtime import scopes
from tests.backends.stand_in import installed


def forget_devices():
    for cached in (catalogue._made, catalogue.class_of, scopes.dispatcher_for):
        cached.cache_clear()
    scopes.publish()


@contextlib.contextmanager
def stood_in(**settings):
    """Under this, the policy gpu runs on CuPy over the stand-in for CUDA. Yields its `Machine`."""
    try:
        with installed(**settings) as gpu:
            forget_devices()
            yield gpu
    finally:
        forget_devices()


def probed(gpu):
    """Get the probe's own allocations and launches out of the way."""
    assert catalogue.backend("cupy").missing() is None
    gpu.counts.clear()
    return gpu
