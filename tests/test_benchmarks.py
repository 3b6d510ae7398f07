"""The benchmarks run. Their figures mean nothing here."""

import re

import pytest

from examples.benchmarks import gpu, ports, speed
from examples.benchmarks.cells import WORKLOADS
from tests.devices import double

FAST = sorted(path.stem for path in WORKLOADS.glob("fast/*.py"))


def test_the_speed_benchmark(notebook, capsys):
    speed.main(["fused", "--only", "great_circle", "--rounds", "1"])
    *_, heads, row, mean = capsys.readouterr().out.splitlines()
    assert heads.startswith("fast") and row.startswith("great_circle") and row.split()[3] in mean


def with_port_on_numpy(name, is_tiny):
    """The double has only what the backend calls, which is too little for a port."""
    cells, [setup, (port, _)] = ports.versions(name, is_tiny)
    port = port.replace("cupyx.", "").replace("cupy", "numpy").replace("asnumpy", "array")
    return cells, [setup, (port, True)]


@pytest.mark.parametrize("name", FAST)
def test_the_gpu_benchmark(cupy, notebook, capsys, monkeypatch, name):
    if cupy == "double":
        monkeypatch.setattr(gpu, "versions", with_port_on_numpy)
    gpu.main(["--tiny", "--rounds", "1", "--only", name])
    printed = capsys.readouterr().out
    *_, on_gpu, agrees = printed.splitlines()[-2].split()
    assert re.search(r"cupy: available, .+ GiB", printed) and int(on_gpu[:-1]) > 90 and agrees == "100.00%"


@pytest.mark.parametrize("name", FAST)
def test_a_port_uses_names_that_cupy_has(name):
    real = pytest.importorskip("cupy", reason="CuPy is not installed")
    _, [_, (port, _)] = ports.versions(name, is_tiny=True)
    used = set(re.findall(r"\bnp\.(\w+)", port))
    assert used and used <= set(dir(real))


def test_the_gpu_benchmark_stops_without_a_gpu(notebook):
    with double(devices=0), pytest.raises(SystemExit, match="No usable GPU"):
        gpu.main([])
