"""Cells under the policy gpu, end to end: over the stand-in for CUDA, and with `-m gpu` on a real GPU."""

import sys

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.backends.cupy import cards
from tests.devices import probed, stood_in
from tests.interleavings import interleaving
from tests.notebooks import calls, ops_on, rows
from tests.oracle import assert_same

STENCIL = """
def step(u):
    u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
u = np.random.default_rng(0).random((200, 200))
expected = u.copy()
for _ in range(500):
    step(expected)
"""


def copies():
    return calls(op="to_device"), calls(op="to_host")


def test_a_loop_uploads_once_and_downloads_once(cupy, notebook):
    notebook.run(STENCIL)
    ran = notebook.run("%%dispatch gpu\nfor _ in range(500):\n    step(u)")
    assert type(notebook.names["u"]) is np.ndarray and notebook.run("(u == expected).all()").result
    assert copies() == (1, 1) and calls(backend="cupy", op="add") == 2000 and not ops_on("numpy")
    assert "cupy" in ran.summary and all(row["seconds"] > 0 for row in rows())


@pytest.mark.parametrize(
    "made", ["zeros(300_000)", "ones((600, 500))", "full(300_000, 2.5)", "zeros_like(x)", "full_like(x, 3)"]
)
def test_a_new_array_starts_on_the_device(cupy, arrays, made):
    ran = arrays.run(f"%%dispatch gpu\n(np.{made} + 1).max()")
    assert ran.result == arrays.run(f"(np.{made} + 1).max()").result
    assert copies() == (0, 0) and not ops_on("numpy")


def test_a_copy_names_the_line_that_forced_it(cupy, arrays):
    arrays.run("%%dispatch gpu\ny = x * 2\n\nvalues = y.tolist()")
    assert "line 2 " in rows(op="to_device")[0]["reason"] and "line 4 " in rows(op="to_host")[0]["reason"]
    assert [row["bytes"] for row in rows() if row["op"].startswith("to_")] == [2_400_000] * 2


@pytest.mark.parametrize(
    "harmless",
    [
        "len(x), x.shape[0], x.dtype.itemsize, range(3)",
        "log.append(x.sum())",
        "print(k, float(x.max()), f'{x.mean():.2f}')",
        "time.perf_counter(), math.sqrt(k)",
        "x += rng.normal() * 0 + np.random.rand() * 0",
        "if np.abs(x).max() < 0: break",
        "x[0] = x[1]",
        "state = {'x': x, 'k': k}; state['x'] += 0",
        "bar.update(1)",
    ],
)
def test_harmless_code_keeps_data_on_the_device(cupy, arrays, harmless):
    arrays.run(
        "import math, time, tqdm\nlog, rng, bar = [], np.random.default_rng(0), tqdm.tqdm(disable=True)"
    )
    arrays.run(f"%%dispatch gpu\nfor k in tqdm.tqdm(range(5)):\n    x += 1\n    {harmless}")
    whole = [row["bytes"] // 2_400_000 for row in rows() if row["op"].startswith("to_")]
    assert sum(whole) == 2 and arrays.names["x"][-1] == 6


@pytest.mark.parametrize(
    "source",
    [
        "r = np.sort(a * 2)[::-1] + np.cumsum(a)",
        "r = (m * 2) @ m.T + np.einsum('ij,jk', m, m)",
        "r = np.linalg.solve(m + 90 * np.eye(30), a[:30])",
        "r = np.fft.irfft(np.fft.rfft(a) * 2)",
        "r = a * 2; r[r > 1] = 0; r = r[np.argsort(a)]",
        "r = np.concatenate([a + 1, np.roll(a, 3)]).reshape(2, -1).std(axis=1)",
        "r = special.erf(a) + special.expit(a * 2)",
        "r = a * np.random.default_rng(1).normal(size=900)",
    ],
)
def test_a_mix_of_ops_agrees_to_rounding(cupy, notebook, source):
    notebook.run("from scipy import special\na = np.random.default_rng(0).random(900); m = a.reshape(30, 30)")
    expected = notebook.run(f"{source}\nr").result
    result = notebook.run(f"%%dispatch gpu --min-size 0 --strict\n{source}\nr").result
    np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-12, strict=True)
    assert ops_on("cupy") > {"to_device", "to_host"}


@pytest.mark.parametrize(
    "fault",
    [
        "y[np.array([0, 9])]",
        "y[np.array([-10])] = 1",
        "np.take(y, [9])",
        "y[9]",
        "np.linalg.inv(y.reshape(3, 3) * 0)",
        "np.linalg.cholesky(-y.reshape(3, 3))",
        "y @ y[:2]",
        "y + y[:2]",
        "y.reshape(2, 4)",
        "y.astype(int) ** -y.astype(int)",
    ],
)
def test_bad_input_raises_numpys_error(cupy, fault):
    assert assert_same(f"y = np.arange(9.0) * 2 + 1\n{fault}", policy="gpu")["the error"]
    assert "multiply" in ops_on("cupy") and not nd.rules


@pytest.mark.parametrize("seed", range(4))
def test_statements_views_and_foreign_code_interleaved(cupy, seed):
    """Its values are small multiples of a power of two, so sums are exact in any order."""
    assert_same(interleaving(seed), policy="gpu")
    assert calls(backend="cupy") > 10


def test_strict_names_an_op_that_the_gpu_does_not_take(cupy, arrays):
    with pytest.raises(nd.FallbackError, match="convolve cannot run on cupy"):
        arrays.run("%%dispatch gpu --strict\ny = x * 2\nnp.convolve(y, [1, 1])")
    assert arrays.names["y"][-1] == 2


def test_a_warnings_filter_that_raises_is_the_reason_for_every_op(cupy, arrays):
    arrays.run(
        "%%dispatch gpu\nimport warnings\nwith warnings.catch_warnings(action='error'):\n    x * 2 + 1"
    )
    assert [row["backend"] for row in rows() if "warnings filter" in row["reason"]] == ["numpy"] * 2


def test_verify_passes_rounding(cupy, arrays):
    ran = arrays.run("%%dispatch gpu --verify\ny = np.exp(x) * 2\ny += np.cumsum(y)\ny.sum()")
    assert "Verified" in ran.summary and {"exp", "cumsum", "sum"} <= ops_on("cupy")


def test_a_gpu_that_does_not_exist_is_named(cupy, arrays):
    ran = arrays.run("%%dispatch gpu:99\nx * 2 + 1")
    assert "there is no gpu:99; this machine has gpu:0" in ran.summary
    assert ran.result[-1] == 3 and not ops_on("cupy")


def test_gpu_n_picks_the_device(arrays):
    with stood_in(devices=2) as gpu:
        assert arrays.run("%%dispatch gpu:1\nnp.sort(x * 2 + 1)").result[-1] == 3
        assert gpu.devices_used == {1} and gpu.device == 0
        cell = "y = x * 2\nwith nd.policy('gpu:1'):\n    y += 1\ny * 2"
        assert arrays.run(f"%%dispatch gpu\n{cell}").result[-1] == 6 and gpu.devices_used == {0, 1}


@pytest.mark.parametrize(("options", "launches"), [("", 1), ("--no-fuse", 4)])
def test_a_site_with_its_store_is_one_launch_and_never_waits(arrays, monkeypatch, options, launches):
    waits = set()
    arrays.run("y = x.copy()")
    with stood_in() as gpu:
        probed(gpu)
        monkeypatch.setattr(gpu, "wait", lambda: waits.add(gpu.counts["launch"]))
        arrays.run(f"%%dispatch gpu {options}\nfor _ in range(20):\n    y[:] = x * x + 2 * x")
    assert gpu.counts["launch"] == 20 * launches and gpu.counts["copy"] == 3
    assert [count for count in waits if count >= launches] == [20 * launches]


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"driver": 0}, "this machine has no NVIDIA GPU"),
        ({"devices": 0}, "sees no GPU; check"),
        (None, "CuPy is not installed; run pip install"),
    ],
)
def test_with_no_gpu_the_cell_says_why_once_and_runs_on_the_cpu(arrays, monkeypatch, state, words):
    with stood_in(**state or {}), monkeypatch.context() as patch:
        if not state:
            patch.setitem(sys.modules, "cupy", None)
            patch.setattr(cards, "installed", lambda: ("T4",))
        ran = arrays.run("%%dispatch gpu\nfor _ in range(3):\n    x += 1")
        assert ran.summary.count(words) == 1 and ran.printed == ""
        assert arrays.names["x"][-1] == 4 and {row["backend"] for row in rows()} == {"fused"}
        assert words in arrays.run("%dispatch info").printed
        refused = arrays.attempt("%%dispatch gpu --strict\nx += 1").error
        assert isinstance(refused, nd.FallbackError) and words in str(refused) and arrays.names["x"][-1] == 4
        assert "GPU" not in arrays.run("%%dispatch auto\nx += 1").summary


def test_auto_leaves_a_gpu_alone_and_gives_numpys_bits_and_warnings():
    source = "x = np.linspace(0, 1, 300_000)\nfor _ in range(30):\n    y = np.log(x) * np.exp(x).sum()"
    with stood_in() as gpu:
        assert assert_same(source, policy="auto", min_size=None)["the warnings"]
    assert not gpu.counts and calls(op="log", backend="fused") == 30


def test_the_simulated_device_is_never_a_gpu_and_has_no_times(arrays):
    ran = arrays.run("%%dispatch gpu --simulate\nnp.sort(x * 2)")
    assert {(row["backend"], row["seconds"]) for row in rows()} == {("simulated", 0)}
    assert "cupy" not in str(ran.summaries) and "not timed" in repr(nd.stats())
