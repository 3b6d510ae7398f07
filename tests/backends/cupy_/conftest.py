import pytest

from nbdispatch.backends.cupy.device import CupyDevice
from tests.backends.cupy_.support import InterpretingDevice
from tests.backends.stand_in import installed


@pytest.fixture
def machine():
    with installed() as handle:
        yield handle


@pytest.fixture(params=["stand-in", "simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "stand-in":
        request.getfixturevalue("machine")
    made = InterpretingDevice() if request.param == "simulated" else CupyDevice()
    if request.param == "gpu" and made.missing():
        pytest.skip(made.missing())
    return made
