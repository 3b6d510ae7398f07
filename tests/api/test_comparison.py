"""`--compare` claims only what it checked."""

import re

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.api.comparison import Comparison, Timing, Verdict, compare
from nbdispatch.api.programs import Recording
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.comparison import ComparisonReport
from nbdispatch.runtime.verify import verification
from tests.devices import forget_devices
from tests.notebook.panel.reading import Page
from tests.runtime.recording.support import assert_identical


def compared(notebook, cell, options=""):
    """For each policy, what ran and the verdict; and the report's text."""
    page = Page(notebook.run(f"%%dispatch --compare {options}\n{cell}").displayed[-1]["text/html"])
    return {row[0]: (row[1], row[-1]) for row in page.rows[1:]}, page.text


def test_it_replays_on_copies_and_counts_nothing():
    @nd.dispatch
    def work(u):
        u += np.exp(-u) * float(u.max())
        return np.fromiter(u[:3], float)

    u, recording = np.linspace(0, 1, 9000), Recording(keep_inputs=True)
    recording.start()
    work(u)
    recording.stop({})
    after, counted = u.copy(), nd.stats().to_records()
    comparison = compare(recording, ["fused", "gpu:99"])
    verdicts = {policy: timing.verdict for policy, timing in comparison.timings.items()}
    assert verdicts == {"numpy": Verdict.REFERENCE, "fused": Verdict.EQUAL}
    assert "No usable GPU" in comparison.failures["gpu:99"] and "fromiter" in comparison.left_out[0]
    assert nd.stats().to_records() == counted
    assert_identical(u, after)


def test_a_sum_that_is_only_printed_differs_on_dask(notebook):
    dask = pytest.importorskip("dask")
    notebook.run("o = np.ones((100_000, 2), 'f4'); o[0] = 2**24")  # from there NumPy's sum stops growing
    with dask.config.set({"array.chunk-size": "80kB"}):
        rows, text = compared(notebook, "print(o.sum(axis=0))", "--min-size 0")
    assert rows["dask"][0].startswith("dask") and rows["dask"][1] == "DIFFER from NumPy's"
    assert re.search(r"dask: Mismatch at line 2: sum gave .* where NumPy gives 16777216", text)


@pytest.fixture
def wrong_cosines(monkeypatch):
    right = FusedBackend.prepare

    def prepare(backend, kernel):
        launch, is_wrong = right(backend, kernel), kernel.instructions[0].op.name == "cos"
        return lambda *operands: launch(*operands) + 1 if is_wrong else launch(*operands)

    monkeypatch.setattr(FusedBackend, "prepare", prepare)
    forget_devices()
    yield
    forget_devices()


@pytest.mark.parametrize(
    "cell",
    [
        "print(np.cos(x))",
        "y = np.cos(x); print(y); y = x * 2",
        "y = np.cos(x); print(y); y[:] = 0",
        "if np.cos(x).sum() > 0: pass",
        "text = f'{np.cos(x).mean():.3f}'",
    ],
)
def test_what_is_gone_by_the_end_is_compared(arrays, wrong_cosines, cell):
    assert compared(arrays, cell)[0]["fused"][1] == "DIFFER from NumPy's"
    assert compared(arrays, cell.replace("cos", "sin"))[0]["fused"][1] == "agree with NumPy's"


def test_the_final_results_are_compared_too(arrays, wrong_cosines, monkeypatch):
    monkeypatch.setattr(verification, "difference", lambda *args: None)
    rows, text = compared(arrays, "y = np.cos(x)")
    assert rows["fused"][1] == "DIFFER from NumPy's" and "A result has 2.0 at index [0]" in text


def test_each_row_says_what_ran(arrays):
    pytest.importorskip("dask")
    rows, _ = compared(arrays, "y = np.exp(x) + 1")
    assert rows["fused"] == ("fused (2 ops)", "agree with NumPy's")
    assert rows["dask"] == ("numpy (2 ops)", "NumPy's own")
    rows, _ = compared(arrays, "y = np.exp(x) + 1", "--min-size 0")
    assert rows["dask"] == ("dask (2 ops)", "agree to rounding, op by op")
    nd.pin("exp", "numpy")
    try:
        rows, _ = compared(arrays, "y = np.exp(x)", "--min-size 0")
    finally:
        nd.pin("exp", None)
    assert {ran for ran, _ in rows.values()} == {"numpy (1 op)"}


def test_an_op_that_could_not_be_checked_is_not_said_to_agree(arrays, monkeypatch):
    pytest.importorskip("dask")
    monkeypatch.setattr("nbdispatch.runtime.verify.verification._LARGEST_BYTES", 0)
    forget_devices()
    rows, text = compared(arrays, "print((x * 2).sum())", "--min-size 0")
    forget_devices()
    assert rows["dask"][1] == "not all compared" and "Line 2 was not verified" in text


def test_a_row_that_numpy_ran_or_that_is_wrong_is_never_the_fastest():
    timings = {
        "numpy": Timing(4.0, {"numpy": 1}, Verdict.REFERENCE),
        "fused": Timing(3.0, {"fused": 1}, Verdict.EQUAL),
        "gpu": Timing(2.0, {"cupy": 1}, Verdict.DIFFERENT),
        "dask": Timing(1.0, {"numpy": 1}, Verdict.ALL_NUMPY),
    }
    html = ComparisonReport(Comparison(timings))._repr_html_()
    assert [policy for policy in timings if f"<b>{policy}</b>" in html] == ["fused"]
    assert "4.00x" not in html


@pytest.mark.parametrize(
    ("implementation", "verdict"),
    [
        ("np.exp(x), x * scale", "DIFFER from NumPy's"),
        ("np.exp(x) + 1, x * scale", "agree to rounding, op by op"),
    ],
)
def test_an_ops_implementation_is_run_and_compared(arrays, implementation, verdict):
    arrays.run("@nd.op\ndef bump(x, scale):\n    return np.exp(x) + 1, x * scale")
    arrays.run(f"@bump.implement('fused')\ndef _(x, scale):\n    return {implementation}")
    rows, text = compared(arrays, "y, z = bump(np.tile(x, 1), scale=2)\nprint(np.tile(y, 1), z)")
    assert rows["fused"] == ("numpy (2 ops), fused (1 op)", verdict) and rows["numpy"][0] == "numpy (5 ops)"
    assert ("fused: Mismatch at line 2: bump gave 1.0" in text) == verdict.startswith("DIFFER")
    np.testing.assert_array_equal(arrays.names["y"], np.exp(arrays.names["x"]) + 1)


def test_no_recorded_cell_replaces_another(arrays, monkeypatch):
    monkeypatch.setattr(activity, "records", True)
    monkeypatch.setattr(activity, "programs", {})
    for function in "exp", "sin", "sin":
        arrays.run(f"%%dispatch\nfor i in range(3):\n    y = np.{function}(x)")
    ops = {title: program.instructions[0].op for title, program in activity.programs.items()}
    assert ops == {
        "for i in range(3):": "exp",
        "for i in range(3): (2)": "sin",
        "for i in range(3): (3)": "sin",
    }
