import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.backends.dask import events
from tests.backends.dask_.support import inputs, is_chunked, on_dask
from tests.notebooks import ops_on, rows


def test_the_summary_has_dasks_work_and_tells_of_a_large_result(notebook):
    notebook.names.update(inputs())
    summary = notebook.run("%%dispatch dask --min-size 0\nd = a[:, None] - b").summary
    assert "| dask" in summary and "stayed a Dask array" in summary
    assert "Dask array" not in notebook.run("%%dispatch dask --strict\nm = np.exp(d).mean()").summary
    assert ops_on("dask") == {"subtract", "exp", "mean"}
    assert all("dask" in nd.registry[name].backends for name in ops_on("dask"))
    assert rows(op="exp")[0]["bytes"] == 2 * 48 * 40 * 8


def test_an_op_that_dask_lacks_is_not_counted_as_its_work():
    names = on_dask("s = np.partition(a[:, None] - b, 3)", inputs())
    np.testing.assert_array_equal(names["s"], np.partition(names["a"][:, None] - names["b"], 3))
    assert [(row["backend"], row["reason"]) for row in rows(op="partition")] == [
        ("numpy", "the op is not on Dask's list")
    ]
    with pytest.raises(nd.FallbackError):
        on_dask("s = np.partition(a[:, None] - b, 3)", inputs(), strict=True)


def test_progress_rises_to_the_total(progress):
    on_dask("m = (np.ones(9000) * 2).sum()", {})
    done = [report.done for report in progress]
    assert done == sorted(done) and done[0] < done[-1] == progress[-1].total >= 18
    assert [report.ended for report in progress] == [False] * (len(progress) - 1) + [True]


@pytest.mark.parametrize(("source", "expected"), [("x += 1", 1), ("x[1:] += x[:-1] + 1", 0)])
def test_an_interrupted_store_is_finished_or_not_begun(progress, source, expected):
    def interrupt(report):
        if report.done == report.total // 2:
            events.progress_observers.remove(interrupt)
            signal.raise_signal(signal.SIGINT)

    x, threads = np.zeros(50_000), threading.active_count()
    events.progress_observers.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        on_dask(source, {"x": x}, threads=2)
    assert threading.active_count() <= threads
    assert (x == expected).all() and progress[-1].ended


def test_a_second_interrupt_stops_a_store_and_says_so(progress):
    def interrupt(report):
        if not report.ended and (x != 0).any():
            signal.raise_signal(signal.SIGINT)

    x, threads = np.zeros(50_000), threading.active_count()
    events.progress_observers.append(interrupt)
    with pytest.raises(KeyboardInterrupt) as raised:
        on_dask("x += 1", {"x": x}, threads=2)
    assert threading.active_count() <= threads
    assert 0 < x.sum() < x.size and "partly written" in raised.value.__notes__[0]


def test_the_benchmark_runs():
    script = Path(__file__).parents[3] / "examples" / "benchmarks" / "out_of_core.py"
    ran = subprocess.run([sys.executable, script, "--elements", "1e4"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert [line[-1] for line in ran.stdout.splitlines()[2:]] == ["x"] * 3


def test_verify_checks_the_calls_that_numpy_has_room_for(notebook, monkeypatch):
    from nbdispatch.backends.dask.routines import products

    notebook.names.update(inputs())
    header = "%%dispatch dask --min-size 0 --verify\n"
    assert "Verified" in notebook.run(header + "m = a @ a").summary
    assert "Line 2 was not verified" in notebook.run(header + "d = np.outer(a, b)").summary
    monkeypatch.setattr(products, "matmul", lambda *args: np.float64(0))
    assert "Mismatch at line 2: matmul" in notebook.run(header + "m = a @ a").summary


def test_the_largest_result_is_a_configurable(notebook):
    notebook.run("%config DispatchMagics.largest_result = 80")
    notebook.run("%%dispatch dask --min-size 0\nsmall, large = np.ones(10) + 1, np.ones(11) + 1")
    assert (is_chunked(notebook.names["small"]), is_chunked(notebook.names["large"])) == (False, True)


def test_dask_without_distributed_is_missing_and_says_what_to_install():
    script = "import sys; sys.modules['distributed'] = None; import nbdispatch as nd\n"
    script += "from nbdispatch.backends import dask; print(dask.DaskBackend().missing())"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "distributed" in printed.partition("Install")[0] and "'dask[array,distributed]'" in printed
