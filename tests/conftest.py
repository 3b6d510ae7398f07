import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import nbdispatch as nd
from nbdispatch.backends import catalogue
from nbdispatch.program.builder import KernelBuilder
from tests.backends import stand_in
from tests.devices import stood_in
from tests.notebooks import Notebook
from tests.program.verifier import InvalidKernel, verify

# A shell ignores Ctrl-C for a job in the background, and the tests of interrupts would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    if config.option.markexpr != "gpu" and not stand_in.MISSING:
        stand_in.intercept()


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


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    """What the policy gpu runs on."""
    if request.param == "stand-in":
        with stood_in():
            yield request.param
    elif why := catalogue.backend("cupy").missing():
        pytest.skip(why)
    else:
        yield request.param
