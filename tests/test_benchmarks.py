"""The benchmarks run. Their figures mean nothing here."""

import re

import pytest

from examples.benchmarks import gpu, loops, panel, ports, speed
from examples.benchmarks.cells import WORKLOADS
from tests.devices import stood_in

FAST = sorted(path.stem for path in WORKLOADS.glob("fast/*.py"))


def test_the_speed_benchmark(notebook, capsys):
    speed.main(["fused", "--only", "great_circle", "--rounds", "1"])
    *_, heads, row, mean = capsys.readouterr().out.splitlines()
    assert heads.startswith("fast") and row.startswith("great_circle") and row.split()[3] in mean


def test_the_speed_benchmark_takes_a_folder_as_editors_save_it(notebook, capsys, tmp_path):
    cells = "#%%\nimport numpy as np\n# %% dispatch\nx = np.ones(9) + 1\n"
    (tmp_path / "mine.py").write_text(cells, encoding="utf-8-sig", newline="\r\n")
    speed.main(["--folder", str(tmp_path), "--rounds", "1"])
    assert capsys.readouterr().out.splitlines()[-2].startswith("mine")
    (tmp_path / "mine.py").write_text("x = 1")
    with pytest.raises(SystemExit):
        speed.main(["--folder", str(tmp_path)])
    assert "mine.py has no cell" in capsys.readouterr().err


def test_the_loop_benchmark(capsys):
    loops.main(["--only", "string_wave", "--rounds", "1"])
    *_, row, mean = capsys.readouterr().out.splitlines()
    assert row.startswith("string_wave") and row.split()[1:] == mean.split()[2:]


def with_port_on_numpy(name, is_tiny):
    """The double has only what the backend calls, which is too little for a port."""
    cells, [setup, (port, _)] = ports.versions(name, is_tiny)
    port = port.replace("cupyx.", "").replace("cupy", "numpy").replace("asnumpy", "array")
    return cells, [setup, (port, True)]


@pytest.mark.parametrize("name", FAST)
def test_the_gpu_benchmark(cupy, notebook, capsys, monkeypatch, name):
    if cupy == "stand-in":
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
    with stood_in(devices=0), pytest.raises(SystemExit, match="No usable GPU"):
        gpu.main([])


def test_the_panel_benchmark(capsys):
    panel.main(["--seconds", "0.02", "--repeats", "1"])
    *_, crowded, report = capsys.readouterr().out.splitlines()
    assert int(crowded.split()[2]) >= 300 and float(report.split()[-2]) < 50
