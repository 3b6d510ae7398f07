"""Where data stays, what is copied, and how little a repeated launch involves."""

import gc
import weakref

import numpy as np
import pytest

from nbdispatch.runtime.device.offload import Offload
from tests.devices import probed, stood_in
from tests.notebooks import calls, ops_on, rows
from tests.oracle import SIMULATED, assert_same

BYTES = 2_400_000
TIMERS = """
import contextlib, time, warnings
from scipy import ndimage
log, small = {}, np.ones(9)
class Timer:
    def __enter__(self):
        self.start = time.perf_counter()
        return self
    def __exit__(self, *error):
        print(f"{time.perf_counter() - self.start:.3f} s")
@contextlib.contextmanager
def timed(name):
    start = time.time()
    try:
        yield
    finally:
        log[name] = log.get(name, 0) + time.time() - start
"""


def copied():
    return tuple(sum(row["bytes"] for row in rows(op=op)) for op in ("to_device", "to_host"))


def agrees(source, **settings):
    assert assert_same(source, **SIMULATED | {"min_size": None} | settings)["the error"] is None


@pytest.mark.parametrize(
    "opening",
    [
        "with np.errstate(over='ignore', divide='warn'):",
        "with warnings.catch_warnings():\n        warnings.simplefilter('ignore', RuntimeWarning)",
        "with Timer() as timer:",
        "with timed('step'), np.errstate(all='ignore'):",
        "if ndimage.gaussian_filter(small, 1).any():",
    ],
)
def test_code_that_cannot_reach_an_array_leaves_it_on_the_device(cupy, arrays, opening):
    arrays.run(TIMERS)
    arrays.run(f"%%dispatch gpu\nfor k in range(5):\n    x += 1\n    {opening}\n        x += 1")
    assert copied() == (BYTES, BYTES) and arrays.names["x"][-1] == 11


def test_a_clock_waits_for_the_device(arrays):
    with stood_in() as gpu:
        probed(gpu)
        arrays.run("import time")
        arrays.run("%%dispatch gpu\nx += 1")
        without = gpu.counts.pop("sync")
        arrays.run("%%dispatch gpu\nx += 1\ntime.perf_counter()")
        assert gpu.counts["sync"] == without + 1


@pytest.mark.parametrize(
    "made", ["zeros(n)", "ones(n)", "full(n, 2.5, 'f')", "ones((n, 2), int, 'F')", "empty(n)"]
)
def test_a_new_array_that_the_host_uses_first_never_goes_to_the_device(made):
    known = 99 if "empty" in made else None
    agrees(f"n = 100_000\nx = np.{made}\nfor i in range(99):\n    x[i] = i\ny = x[:{known}]\ndel x")
    assert not ops_on("simulated") and any("first used on the host" in row["reason"] for row in rows())


@pytest.mark.parametrize(
    "made", ["ones(-1)", "full(10**6, 300, 'u1')", "zeros(10**6, 'nonsense')", "ones(1e6)"]
)
def test_a_bad_new_array_raises_numpys_error(made):
    assert assert_same(f"np.{made}", **SIMULATED, min_size=None)["the error"]


def test_an_array_that_the_host_keeps_touching_moves_there():
    agrees("x = np.linspace(0, 1, 100_000) * 2\nfor i in range(1, 3000):\n    x[i] = x[i - 1] + 1")
    assert "multiply" in ops_on("simulated") and calls(op="to_device") + calls(op="to_host") < 20


def test_a_few_elements_in_each_turn_do_not_move_it(cupy, arrays):
    arrays.run("%%dispatch gpu\nfor k in range(40):\n    x += np.exp(-x * x) * 0\n    x[0] = x[-1] + k")
    assert copied() == (BYTES + 320, BYTES + 320) and arrays.names["x"][0] == 40


def test_small_work_on_rows_of_a_resident_array_retreats():
    agrees("m = np.linspace(0, 1, 80_000).reshape(-1, 8) * 2\nfor i in range(1, 9000):\n    m[i] += m[i - 1]")
    assert 1 < calls(op="add", backend="simulated") < 2000
    assert any("faster on the CPU" in row["reason"] for row in rows(op="to_host"))


def test_a_site_that_goes_back_and_forth_for_little_retreats_and_returns_for_more():
    source = "import zlib\ndef f(x):\n    return x + 1\nx = np.linspace(0, 1, 40_000)\n"
    agrees(source + "for _ in range(300):\n    x = f(x)\n    zlib.crc32(x)\nf(np.linspace(0, 1, 400_000))")
    on_device = rows(op="add", backend="simulated")[0]
    assert on_device["calls"] < 100 and on_device["bytes"] == (on_device["calls"] + 9) * 640_000
    assert any("cost more than the GPU gains" in row["reason"] for row in rows(op="add"))


@pytest.mark.parametrize(
    "line",
    [
        "y = x * 0.5 + k",
        "s = s * 0.5 + k",
        "x[1:] = x[:-1] * 0.5 + 1",
        "x[:7] = k",
        "x[:7] = y[7:14]",
        "y[:] = (x + k).max()",
        "y = np.roll(y, 1)",
        "x[x > 40] = 3",
        "y[:600] = x.reshape(500, 600).max(axis=0)",
    ],
)
def test_a_repeated_site_takes_the_short_way_and_is_counted(cupy, arrays, monkeypatch, line):
    long_ways, run = [], Offload.run
    monkeypatch.setattr(Offload, "run", lambda *args: long_ways.append(1) or run(*args))
    cell = f"y = x + 1; x += 0; s = y.astype('f')\nfor k in range(60):\n    {line}\nx, y, s"
    expected = arrays.run(f"x = np.arange(300_000.0)\n{cell}").result
    arrays.run("x = np.arange(300_000.0)")
    got = arrays.run(f"%%dispatch gpu --min-size 0\n{cell}").result
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
    on_gpu = [row for row in rows(backend="cupy") if row["calls"] >= 60]
    assert len(long_ways) < 20 and on_gpu and all(row["seconds"] > 0 for row in on_gpu)


@pytest.mark.parametrize("fault", ["memory", "import"])
@pytest.mark.parametrize("line", ["x += 1", "x = np.roll(x, 1) + 1"])
def test_a_repeated_launch_that_fails_is_made_again(arrays, fault, line):
    with stood_in() as gpu:
        probed(gpu).fail("launch", 22, fault)
        arrays.run(f"%%dispatch gpu\nfor _ in range(30):\n    {line}")
    assert not gpu.faults and arrays.names["x"].max() == 31


def test_a_repeated_call_keeps_no_array_alive(cupy, arrays):
    arrays.names["watch"] = weakref.ref
    gc.disable()
    try:
        cell = "for _ in range(3):\n    y = x * 2\n    z = np.sort(y)\nseen = watch(y)\ndel y\nseen() is None"
        assert arrays.run(f"%%dispatch gpu\n{cell}").result
    finally:
        gc.enable()


def test_an_upload_waits_for_nothing_and_its_source_may_change(arrays, monkeypatch):
    arrays.run("rng = np.random.default_rng(0)\nz = np.empty(300_000)")
    cell = "total = x * 0\nfor _ in range(5):\n    rng.random(out=z)\n    total += z\ntotal"
    with stood_in() as gpu:
        waits, wait = [], probed(gpu).wait
        monkeypatch.setattr(gpu, "wait", lambda: waits.append(gpu.counts["upload"]) or wait())
        total = arrays.run(f"%%dispatch gpu\n{cell}").result
    assert set(waits) == {6} and (total == np.random.default_rng(0).random((5, 300_000)).sum(axis=0)).all()


def test_the_end_of_the_cell_is_not_blamed_on_its_last_statement(cupy, arrays):
    arrays.run("%%dispatch gpu\nfor _ in range(3):\n    x += 1")
    assert [row["reason"] for row in rows(op="to_host")] == ["the end of the cell needs it"]


def test_a_sort_with_no_room_for_its_workspace_is_right(arrays):
    with stood_in(capacity=6_000_000):
        y = arrays.run("%%dispatch gpu\nx *= -1\nnp.sort(x)").result
    assert y[0] == -1 and (np.diff(y) > 0).all() and not calls(op="sort", backend="cupy")
