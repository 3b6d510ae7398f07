import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import nbdispatch as nd
from nbdispatch.backends import catalogue
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.runtime import user_code
from tests.backends import doubles
from tests.devices import double
from tests.notebooks import Notebook
from tests.program.verifier import InvalidKernel, verify

# A shell ignores Ctrl-C for a job in the background, and the tests of interrupts would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The double of CuPy stands in for an installed package, so its finalizers are not the user's.
_LIBRARIES = (*user_code._library_folders(), os.path.realpath(doubles.__path__[0]))
user_code._library_folders = lambda: _LIBRARIES

_faults, _finish = [], KernelBuilder.finish


def _finish_verified(builder, target=None):
    """Raising here would pass for a backend's failure, after which NumPy gives the right answer."""
    kernel = _finish(builder, target)
    try:
        verify(kernel)
    except InvalidKernel as fault:
        _faults.append(f"{fault}: {kernel}")
    return kernel


KernelBuilder.finish = _finish_verified


@pytest.fixture(autouse=True)
def invalid_kernels():
    """Fails a test during which an invalid kernel was built."""
    yield _faults
    found, _faults[:] = _faults[:3], []
    assert not found, "\n".join(found)


@pytest.fixture(autouse=True)
def default_settings():
    nd.set_policy("auto", threads=None, min_size=None, fuse=True)
    nd.reset_stats()
    nd.rules.clear()


@pytest.fixture
def notebook():
    with Notebook() as notebook:
        notebook.run("import numpy as np, nbdispatch as nd")
        yield notebook


@pytest.fixture
def arrays(notebook):
    """A notebook with `x`, which is large enough for any policy."""
    notebook.run("x = np.linspace(0, 1, 300_000)")
    return notebook


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    """What the policy gpu runs on."""
    if request.param == "double":
        with double():
            yield request.param
    elif why := catalogue.backend("cupy").missing():
        pytest.skip(why)
    else:
        yield request.param
