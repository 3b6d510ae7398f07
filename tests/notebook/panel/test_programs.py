import re
from itertools import count

import numpy as np
import pytest
from IPython.core.error import UsageError

import nbdispatch.numpy as xp
from nbdispatch.api.comparison import Comparison, Timing, Verdict, compare
from nbdispatch.api.programs import Recording
from nbdispatch.notebook.activity import MOST_PROGRAMS, activity
from nbdispatch.notebook.comparison import ComparisonReport
from nbdispatch.report import dataflow
from nbdispatch.report.blocks import blocks_of
from tests.notebook.panel.reading import HOSTILE, Page, find, pick, tab, text_of
from tests.notebooks import calls

LOOP = """
for _ in range(5):
    d = a[2:] + a[:-2] - a[1:-1]
    a[1:-1] += 0.1 * d
s = np.sort(a)"""


@pytest.fixture(autouse=True)
def nothing_recorded():
    yield
    activity.records, activity.programs = False, {}


def test_record_keeps_a_program_that_replays(notebook):
    before = notebook.names["a"].copy()
    notebook.run(f"%%dispatch fused --RECORD MyProgram{LOOP}")
    program = notebook.names["MyProgram"]
    np.testing.assert_array_equal(program(before)["s"], notebook.names["s"])
    for magic in ("%dispatch program", "%dispatch program MyProgram"):
        assert notebook.run(magic).displayed[0]["text/plain"] == repr(program)
    with pytest.raises(UsageError, match="did you mean 'MyProgram'"):
        notebook.run("%dispatch program myprogram")


@pytest.mark.parametrize("name", ["", "2x", "for", "--quiet", "a.b"])
def test_record_needs_a_name(notebook, name):
    with pytest.raises(UsageError, match="name of a variable"):
        notebook.run(f"%%dispatch --record {name}\nran = True")
    assert "ran" not in notebook.names


def test_a_cell_that_fails_ends_its_recording_and_compares_nothing(notebook):
    ran = notebook.attempt("%%dispatch fused --record p --compare\nb = a * 2\nraise MemoryError")
    assert (
        "holds only part" in ran.summary
        and "did not fit in memory" in ran.summary
        and len(ran.displayed) == 1
    )
    notebook.run("%%dispatch fused\nb = a + 1")
    assert [instruction.op for instruction in notebook.names["p"]] == ["multiply"]


def test_kernels_and_dataflow(notebook):
    notebook.run(f"%%dispatch fused --record p{LOOP}")
    listing = notebook.names["p"]._listing
    nodes, edges = dataflow.graph(listing, blocks_of(listing))
    assert [(node.title, node.backend) for node in nodes] == [
        ("a", ""),
        ("add, subtract", "fused"),
        ("multiply, add", "fused"),
        ("sort", "fused"),
    ]
    assert edges == {(0, 1), (0, 2), (1, 2), (2, 1), (2, 3)}


def test_the_tab_records_shows_and_saves(notebook, panel, tmp_path):
    page = tab(panel, "Programs")
    assert 'Tick "Record cells"' in text_of(page)
    find(page, "Record cells").value = True
    notebook.run(f"%%dispatch fused{LOOP}")
    shown = {
        "instructions": "5 times",
        "dataflow": "add, subtract",
        "kernel": "__global__",
        "Python": "np.sort(",
    }
    for view, text in shown.items():
        assert text not in text_of(page) or view == "instructions"
        pick(page, view)
        assert text in text_of(page)
    path = tmp_path / "saved.json"
    find(page, "File name").value = str(path)
    find(page, "Save").click()
    find(page, "Save").click()
    names = {}
    exec(re.search(r"import nbdispatch.*\n.*?json'\)", text_of(page))[0], names)
    assert names["program"].inputs == ["a"] and "Not saved" not in text_of(page)
    find(page, "Load").click()
    assert find(page, "Program").value == "saved.json" and "np.sort(" in text_of(page)
    path.write_text("mine")
    find(page, "Save").click()
    assert path.read_text() == "mine" and "exists" in text_of(page)
    find(page, "Load").click()
    assert "Not loaded" in text_of(page)
    find(page, "File name").value = str(tmp_path / "missing" / "saved.json")
    find(page, "Save").click()
    assert "Not saved" in text_of(page)


def test_saving_warns_of_a_program_that_cannot_be_replayed(notebook, panel, tmp_path):
    notebook.run("%%dispatch --record p\nb = a * 2")
    program = notebook.names["p"]
    program._listing.refusal = HOSTILE
    find(panel, "File name").value = str(tmp_path / "saved.json")
    find(panel, "Save").click()
    assert f"not run again. {HOSTILE}" in text_of(panel)


def test_few_programs_are_kept(notebook):
    activity.records = True
    for number in range(MOST_PROGRAMS + 3):
        notebook.run(f"%%dispatch\nb = a + {number}")
    assert len(activity.programs) == MOST_PROGRAMS and f"b = a + {number}" in activity.programs


def test_compare_runs_the_cell_once_and_replays_on_copies(notebook):
    expected = notebook.names["a"] + np.random.default_rng(0).random(100_000)
    cell = "print('ran')\na += np.random.default_rng(0).random(100_000)\nb = np.exp(a)"
    ran = notebook.run(f"%%dispatch fused --compare\n{cell}")
    np.testing.assert_array_equal(notebook.names["a"], expected)
    assert ran.printed == "ran\n" and calls(op="exp") == 1
    page = Page(ran.displayed[-1]["text/html"])
    verdicts = {row[0]: row[-1] for row in page.rows[1:]}
    assert verdicts["fused"] == verdicts["auto"] == "agree with NumPy's" and "numpy" in verdicts
    assert "gpu" in verdicts or "gpu was not timed. No usable GPU" in page.text
    assert "Left out" in page.text and "random" in ran.displayed[-1]["text/plain"]


@pytest.mark.parametrize(("op", "argument"), [("empty", 3), ("empty_like", np.ones(3))])
def test_a_comparison_ignores_what_an_empty_array_holds(op, argument, monkeypatch):
    recording, garbage = Recording(keep_inputs=True), count()
    recording.start()
    partly_filled = getattr(xp, op)(argument)
    partly_filled[1:] = 1
    recording.stop({"partly_filled": partly_filled})
    monkeypatch.setattr(np, op, lambda _: np.full(3, float(next(garbage))))
    assert compare(recording, ["fused"]).timings["fused"].verdict is Verdict.ALL_NUMPY


def test_a_comparison_shows_a_difference_and_keeps_text_as_text():
    timings = {
        "numpy": Timing(2.0, {"numpy": 1}, Verdict.REFERENCE),
        "fused": Timing(0.5, {"fused": 1}, Verdict.DIFFERENT),
    }
    report = ComparisonReport(Comparison(timings, {"gpu": HOSTILE}))
    page = Page(report._repr_html_())
    assert page.rows[2][3:] == ["4.00x", "DIFFER from NumPy's"] and "DIFFER" in repr(report)
    assert HOSTILE in page.text and "img" not in page.tags


def test_dasks_progress_shows_under_the_cell_and_in_the_panel(notebook, panel):
    notebook.shell.kernel = None
    notebook.names["look"] = lambda: panel._frame() or text_of(panel)
    ran = notebook.run("""%%dispatch
from nbdispatch.backends.dask.events import Progress, progress_observers as observers
observers[0](Progress(3, 10, False))
seen = look()
observers[0](Progress(10, 10, True))""")
    assert "3 of 10 tasks" in notebook.names["seen"] and "tasks" not in text_of(panel)
    assert [data["text/plain"] for data in ran.displayed[:2]] == ["dask: 3 of 10 tasks", ""]
