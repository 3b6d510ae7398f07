"""A stand-in for CuPy that runs on the CPU and gives CuPy's answers, the wrong ones included.

with installed() as gpu:
    gpu.fail("launch", 3, "lost")
    ...
    assert gpu.counts["upload"] == 1
"""

import contextlib
import shutil
import sys

import pytest

from tests.backends.doubles import machine, modules


def _is_cupy(name):
    return name.partition(".")[0] in ("cupy", "cupyx")


@contextlib.contextmanager
def installed(**settings):
    """Put the double in `sys.modules` and yield its `Machine`, whose fields `settings` sets.

    Make devices inside the block: a device keeps the CuPy that it first imported.
    """
    if not shutil.which("g++"):
        pytest.skip("the CuPy double needs g++ to run kernels")
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_cupy(name)}
    previous, machine.current = machine.current, machine.Machine(**settings)
    sys.modules.update(modules.build())
    try:
        yield machine.current
    finally:
        machine.current = previous
        for name in list(filter(_is_cupy, sys.modules)):
            del sys.modules[name]
        sys.modules.update(hidden)
