"""Would a GPU pay?"""

import re

import pytest

from nbdispatch import costs
from nbdispatch.backends.cupy import cards, forecast
from nbdispatch.backends.device import Demand

CARD = cards.Card("a card", bandwidth=100e9, single=10e12, double=1e12, link=10e9, memory=1e9)
IDEAL = forecast.Outlook(1, 1, 1, 0, overlaps=False)


def simulated(notebook, cell):
    return notebook.run(f"%%dispatch gpu --simulate\n{cell}").summary


@pytest.mark.parametrize(
    ("demand", "seconds"),
    [(Demand(1e9, single=1e9), 0.01), (Demand(1e6, double=1e12), 1), (Demand(0, 1e12), 0.1)],
)
def test_a_launch_takes_the_longer_of_its_traffic_and_its_arithmetic(demand, seconds):
    tally = forecast.Tally(uploaded=1e9, downloaded=1e9)
    tally.add(demand, 5.0, times=3)
    assert forecast.seconds_on(CARD, IDEAL, tally, 0.5) == pytest.approx(3 * seconds + 0.2 + 0.5)
    low, high = forecast.speed_ups(CARD, tally, 0.5)
    assert low < high < 5.5 / 0.5


def test_a_simulation_counts_what_a_gpu_would_do(arrays):
    summary = simulated(arrays, "for _ in range(10):\n    y = x * 2 + 1\ny.sum()")
    assert "12 launches, 2 waits, 1 upload (2.40 MB), 1 download (2.40 MB) and a peak of 7.20 MB" in summary
    assert re.search(r"Estimated .* not measured: T4 .*x, RTX 4060 .*x, RTX 4090 .*x, A100 .*x", summary)
    assert "2 launches" in simulated(arrays, "x.sum()")


def test_it_says_when_nothing_would_move(arrays):
    summary = simulated(arrays, "x[:5] + 1")
    assert "None of this cell's work would run on a GPU" in summary and "Estimated" not in summary


def test_it_names_the_line_that_stays_on_the_cpu(arrays):
    summary = simulated(arrays, "y = x + 1\nnp.convolve(y, x[:3000])")
    assert re.search(r"Line 3 keeps \d+% on the CPU, in convolve", summary)


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        ("import scipy.fft\nfor _ in range(3):\n    x = scipy.fft.fft(x * 2).real", "Use np.fft"),
        ("for k in range(60):\n    x += np.exp(np.linspace(0, k, 300_000))", "Line 3 uploads data"),
    ],
)
def test_the_advice_fits_the_cause(arrays, cell, advice):
    summary = simulated(arrays, cell)
    assert advice in summary and "Move it after the loop" not in summary


@pytest.mark.parametrize(("dtype", "is_advised"), [("float64", True), ("float32", False)])
def test_float32_is_advised_for_heavy_arithmetic(notebook, dtype, is_advised):
    notebook.run(f"m = np.ones((1500, 1500), '{dtype}') / 1500")
    assert (
        "float32 is precise enough" in simulated(notebook, "for _ in range(4):\n    m = m @ m")
    ) == is_advised


@pytest.mark.parametrize(
    ("names", "line", "is_advised"),
    [
        (("NVIDIA A100-SXM4-40GB",), "m = m @ m", True),
        ((), "m = m @ m", False),
        (("NVIDIA A100-SXM4-40GB",), "np.convolve(m[0], m.ravel()[:200_000])", False),
    ],
)
def test_auto_points_to_a_gpu_that_would_pay(notebook, monkeypatch, names, line, is_advised):
    monkeypatch.setattr(cards, "installed", lambda: names)
    monkeypatch.setattr(costs, "WORTH_A_FORECAST", 0)
    notebook.run("m = np.ones((1500, 1500)) / 1500")
    summary = notebook.run(f"%%dispatch auto\nfor _ in range(4):\n    {line}").summary
    assert ("%%dispatch gpu may be faster on this machine's NVIDIA A100" in summary) == is_advised
