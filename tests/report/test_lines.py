"""Every line gets its time and its memory, and a cell that runs again says what changed."""

import json
import re
import sys
import threading

import numpy as np
import pytest

import nbdispatch as nd
from examples.benchmarks.cells import WORKLOADS, read_cells, typed
from nbdispatch.program.ir import Place
from nbdispatch.report.changes import Changes
from nbdispatch.report.runs import Run
from nbdispatch.runtime.stats.ledgers import Ledger
from nbdispatch.runtime.stats.profile import Profile
from tests.notebook.panel.reading import Page
from tests.report.reading import report

SPIN = (
    "def spin(seconds):\n    end = time.perf_counter() + seconds\n    while time.perf_counter() < end: pass"
)


def by_source():
    return {record["source"]: record for record in nd.stats().to_records(by="line")}


def test_each_kind_of_line_is_named_and_the_lines_add_up(notebook):
    notebook.run(f"import time, zlib, scipy.ndimage\nnoise = np.random.rand(500_000)\n{SPIN}")
    kinds = {
        "time.sleep(0.15)": "time",
        "z = zlib.compress(noise)": "zlib",
        "m = scipy.ndimage.median_filter(noise.reshape(500, -1), 5)": "scipy",
        "e = np.sort(np.exp(noise), kind='stable')": "array work",
    }
    ran = notebook.run("%%dispatch fused --no-compile\nspin(0.15)\n" + "\n".join(kinds))
    records = by_source()
    assert {source: records[source]["kind"] for source in kinds} == kinds
    loop = records["while time.perf_counter() < end: pass"]
    assert (loop["cell"], loop["line"], records["time.sleep(0.15)"]["cell"]) == (3, 5, 4)
    assert sum(record["seconds"] for record in records.values()) == pytest.approx(
        nd.stats()._runs[-1].seconds
    )
    assert "(sampled)" in report(ran).beside("time.sleep(0.15)")[1] and "From cell [3]" in report(ran).text


def test_a_cell_with_no_array_work_has_its_lines(notebook):
    ran = notebook.run("%%dispatch\nimport time\ntime.sleep(0.3)")
    assert re.search(r"Line 3: .* in time \(sampled\): time.sleep", ran.summary)


def test_a_compiled_loop_is_named(notebook):
    notebook.run("%%dispatch fused --min-size 0\nt = 0.0\nfor i in range(200_000_000):\n    t += i")
    assert by_source()["for i in range(200_000_000):"]["kind"] == "compiled"


@pytest.mark.parametrize(("policy", "arrays"), [("numpy", 2), ("fused", 1)])
def test_a_lines_peak_counts_its_temporaries(notebook, policy, arrays):
    notebook.run(f"%%dispatch {policy}\nb = np.sin(a) * np.cos(a)\nc = b + 1\ndel b, c\nd = a[:50_000] + 1")
    peaks = {source: record["peak_bytes"] for source, record in by_source().items()}
    assert peaks["b = np.sin(a) * np.cos(a)"] == arrays * 800_000
    assert (peaks["c = b + 1"], peaks["d = a[:50_000] + 1"]) == (1_600_000, 400_000)


def test_profiling_leaves_no_trace(notebook):
    handler, interval = np._core.multiarray.get_handler_name, sys.getswitchinterval()
    notebook.names["threading"] = threading
    seen = notebook.run("%%dispatch\nimport time\ntime.sleep(0.05)\nthreading.enumerate()").result
    assert seen == threading.enumerate() and sys.getswitchinterval() == interval
    assert handler() == "default_allocator"
    try:
        notebook.run(
            "%%dispatch\nimport sys\ntime.sleep(0.03)\nsys.setswitchinterval(0.02)\ntime.sleep(0.03)"
        )
        assert sys.getswitchinterval() == pytest.approx(0.02)
    finally:
        sys.setswitchinterval(interval)


def test_a_bad_grouping_is_refused():
    with pytest.raises(ValueError, match=r"op.*line"):
        nd.stats().to_records(by="cell")


@pytest.mark.parametrize("path", sorted(WORKLOADS.glob("real/*.py")), ids=lambda path: path.stem)
def test_the_lines_of_a_whole_job_hold_its_time(notebook, path):
    for source, is_marked in read_cells(path):
        notebook.run(typed(source, "auto --quiet" * is_marked))
    records = nd.stats().to_records(by="line")
    assert sum(r["seconds"] for r in records if r["line"]) >= 0.9 * sum(r["seconds"] for r in records)


def run_of(lines):
    """`lines` has each one's seconds."""
    profile = Profile()
    profile.stop()
    profile.seconds = {
        Place("", n): {"Python": seconds} for n, seconds in enumerate(lines.values(), 1) if seconds
    }
    return Run("auto", sum(lines.values()), Ledger(), list(lines), [["\n".join(lines)]], profile)


def test_changes_follow_lines_that_moved_were_edited_came_and_went():
    before = run_of({"load()": 1.0, "fit(slow)": 4.0, "plot()": 0.5, "save()": 2.0})
    now = run_of({"check()": 1.0, "fit(fast)": 1.0, "load()": 1.02, "plot()": 0.0})
    changes = Changes(before, now)
    assert changes.headline() == "2.5x faster than last run"
    assert changes.were == {Place("", 1): 0.0, Place("", 2): 4.0, Place("", 4): 0.5}
    assert "Line 2 went from 4.00 s to 1.00 s. Line 1 now takes 1.00 s." in changes.text()
    assert changes.text().endswith("Gone: save() (2.00 s).")


def test_an_edited_cell_is_compared_with_its_own_last_run(notebook):
    cell = "%%dispatch\nimport time\nb = np.exp(a) * 2\ntime.sleep({})"
    assert "last run" not in notebook.run(cell.format(0.4)).summary
    assert "last run" not in notebook.run("%%dispatch\nother = np.sin(a).sum()").summary
    ran = notebook.run(cell.format(0.0))
    assert "faster than last run" in ran.summary and "Line 4 went from" in ran.summary
    assert "was " in report(ran).beside("time.sleep(0.0)")[1]


def test_a_front_ends_name_for_the_cell_decides(notebook):
    summaries = []
    for name, line in ("one", "a + 1"), ("two", "a + 1"), ("one", "np.sort(a)"):
        notebook.shell.parent_header = {"metadata": {"cellId": name}}
        summaries.append(notebook.run(f"%%dispatch\n{line}").summary)
    assert ["last run" in summary for summary in summaries] == [False, False, True]


def test_the_summary_names_a_policy_that_the_cell_set(notebook):
    assert notebook.run("%%dispatch\nnd.set_policy('numpy')\na + 1").summary.startswith(
        "dispatch auto, then numpy"
    )


@pytest.mark.parametrize(
    "cell", ["%%dispatch fused --compare\nb = np.unique(a * 2)", "%%dispatch\na + 1\n%dispatch stats"]
)
def test_output_has_only_the_tags_that_a_sanitized_export_keeps(notebook, cell):
    pages = [Page(data["text/html"]) for data in notebook.run(cell).displayed]
    assert len(pages) == 2
    for page in pages:
        assert page.tags <= {"a", "b", "i", "div", "pre", "span", "table", "tr", "td"}


def test_a_report_is_html_or_json_and_replaces_only_a_report(notebook, tmp_path, monkeypatch):
    from IPython.core.error import UsageError

    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="nothing to report"):
        notebook.shell.run_line_magic("dispatch", "report r.html")
    notebook.run("%%dispatch fused\nb = a * 2  # <b>")
    for name in ("r.html", "'my report.JSON'") * 2:
        assert "Wrote 1 run" in notebook.run(f"%dispatch report {name}").printed
    data, text = (
        json.loads((tmp_path / "my report.JSON").read_text()),
        Page((tmp_path / "r.html").read_text()).text,
    )
    assert (
        data["numpy"] == np.__version__
        and data["threads"] >= 1
        and data["cpu"] in text
        and data["date"][:10] in text
    )
    [run] = data["runs"]
    assert "b = a * 2  # <b>" in [line["source"] for line in run["lines"]] and "b = a * 2  # <b>" in text
    (tmp_path / "mine.json").write_text('{"format": "mine"}')
    for name, cause in (
        ("mine.json", "not an earlier report"),
        ("r.txt", "ends in"),
        ("", "ends in"),
        ("no/r.html", "folder"),
    ):
        with pytest.raises(UsageError, match=cause):
            notebook.shell.run_line_magic("dispatch", f"report {name}")
    assert (tmp_path / "mine.json").read_text() == '{"format": "mine"}'
