"""When `auto` moves work to the GPU. Costs are given, so that nothing depends on this machine's speed."""

import pytest

from nbdispatch.runtime import forecast, machine
from nbdispatch.runtime.forecast import Account, Costs, Forecast
from tests.devices import double
from tests.notebooks import calls, ops_on

CPU_SECONDS = 1e-3
"""For a site over `x`, whose copy takes twice as long."""
USUAL = {"compile": 0.004, "launch": 1e-5, "device_rate": 1e-12, "upload_rate": 8e-10, "download_rate": 8e-10}
LOOP = "for _ in range(100):\n    x[:] = np.sqrt(x * x) + 1"


@pytest.fixture
def gpu(monkeypatch):
    real = Forecast.saw_cpu
    monkeypatch.setattr(Forecast, "saw_cpu", lambda self, seconds: real(self, CPU_SECONDS))
    with double() as gpu:
        yield gpu


def give(**costs):
    forecast.accounts[machine.gpu(0)] = Account(costs=Costs(**USUAL | costs))


def test_a_long_loop_moves_to_the_gpu_and_stays(arrays, gpu):
    give()
    assert arrays.run(f"%%dispatch auto\n{LOOP}\nx").result[-1] == 101
    assert 0 < calls(op="sqrt", backend="fused") < 60 and calls(op="sqrt", backend="cupy") > 40
    assert calls(op="to_device") == calls(op="to_host") == 1


@pytest.mark.parametrize(
    ("cell", "costs"),
    [
        pytest.param("y = np.sqrt(x * x) + 1", {}, id="once"),
        pytest.param(LOOP, {"compile": 1.0}, id="slow to compile"),
        pytest.param(LOOP, {"upload_rate": 1e-6}, id="slow to copy"),
        pytest.param(LOOP, {"device_rate": 1e-9}, id="slow device"),
        pytest.param(f"x = x[:500]\n{LOOP}", {"compile": 0.0}, id="small"),
    ],
)
def test_work_that_cannot_repay_the_move_stays_on_the_cpu(arrays, gpu, cell, costs):
    give(**costs)
    arrays.run(f"%%dispatch auto\n{cell}")
    assert ops_on("fused") and not ops_on("cupy")


def test_a_loop_that_keeps_reading_on_the_host_stays_mostly_on_the_cpu(arrays, gpu):
    give()
    arrays.run(f"%%dispatch auto\n{LOOP}\n    memoryview(x)")
    assert calls(op="sqrt", backend="cupy") <= 2 and arrays.names["x"][-1] == 101


def test_the_gpu_is_not_started_until_the_cpu_has_spent_more_than_that_costs(arrays, gpu, monkeypatch):
    arrays.run(f"%%dispatch auto\n{LOOP}")
    assert not gpu.counts
    monkeypatch.setattr(forecast, "START_SECONDS", 10 * CPU_SECONDS)
    arrays.run(f"%%dispatch auto\n{LOOP}")
    costs = forecast.accounts[machine.gpu(0)].costs
    assert (
        gpu.counts["launch"] and min(costs.compile, costs.launch, costs.upload_rate, costs.download_rate) > 0
    )
    assert arrays.names["x"][-1] == 201
