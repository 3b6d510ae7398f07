import csv
import io
import subprocess
import sys

import matplotlib
import pytest
from matplotlib.figure import Figure

import nbdispatch as nd
from nbdispatch import reasons
from nbdispatch.api.stats import Stats
from nbdispatch.program.ir import Place
from nbdispatch.report import chart, tables
from nbdispatch.report.runs import Run
from nbdispatch.report.summary import Summary
from nbdispatch.runtime.stats import ledgers
from tests.notebook.panel.reading import HOSTILE, Page
from tests.notebooks import calls
from tests.report.reading import report


def test_each_line_has_its_backend_and_reason(notebook):
    page = report(notebook.run("\n\n%%dispatch fused\nb = a * 2 + 1\n\nc = np.unique(b)\nn = 3"))
    line, said = page.beside("b = a * 2 + 1")
    assert line == 2 and "fused" in said and "multiply" in said and "the policy is fused" in said
    line, said = page.beside("c = np.unique(b)")
    assert line == 4 and "numpy" in said and reasons.NO_KERNEL.text in said
    assert page.beside("n = 3") == (5, "")
    assert "script" not in page.tags


def test_a_function_shows_its_own_source(notebook):
    notebook.run("x = 1\ndef earlier(v):\n    return np.exp(v)")
    page = report(notebook.run("%%dispatch fused\ndef own(v):\n    return np.sin(v)\nb = own(earlier(a))"))
    assert page.beside("return np.exp(v)")[0] == 3 and "exp" in page.beside("return np.exp(v)")[1]
    assert "sin" in page.beside("return np.sin(v)")[1]
    assert page.text.count("From cell [3]") == 1


@pytest.mark.parametrize(
    "before",
    [
        "%%dispatch fused\nn = 1\n%time ",
        "%%dispatch fused\nn = 1\n%timeit -n1 -r1 ",
        "%%dispatch fused\n%%time\n\nn = 1\n",
        "%%time\n%%dispatch fused\n# a remark\n",
        "%%dispatch fused\n%%timeit -n1 -r1\nn = 1\n",
        "%%dispatch fused\n%%capture\nn = 1\n",
        "%%dispatch fused\n%%time\nn = 1\n%time ",
    ],
)
def test_timed_code_is_counted_on_its_own_line(notebook, before):
    cell = before + "b = np.exp(a)"
    page = report(notebook.run(cell))
    *others, last = cell.split("\n")
    assert "exp" in page.beside(last)[1]
    assert not any(page.beside(line)[1] for line in others if line)


def test_the_setup_of_timeit_is_counted_on_the_magics_line(notebook):
    page = report(notebook.run("%%dispatch fused\n%%timeit -n1 -r1 b = np.sin(a)\nnp.exp(b)"))
    assert "sin" in page.beside("%%timeit -n1 -r1 b = np.sin(a)")[1]
    assert "sin" not in page.beside("np.exp(b)")[1]


@pytest.mark.parametrize(
    "header, body, advice",
    [
        ("fused", "s = a[:8]\nfor i in range(300):\n    s = s * 0.5", "Line 4 works on arrays too small"),
        (
            "gpu --simulate",
            "import zlib\nfor i in range(5):\n    a = a * 2\n    zlib.crc32(a)",
            "Line 5 forces a copy to the host inside a loop: 5 times",
        ),
        (
            "fused",
            "import scipy.integrate\ndef f(t, x):\n    return x - 1\nscipy.integrate.ode(f)",
            "Line 5: f was handed to a library",
        ),
    ],
)
def test_advice_names_the_line(notebook, header, body, advice):
    ran = notebook.run(f"%%dispatch {header}\n{body}")
    assert advice in ran.summary and advice in report(ran).text


@pytest.mark.parametrize("header", ["%%dispatch gpu --simulate", "%%dispatch gpu --simulate --verify"])
def test_good_code_gets_no_advice(notebook, header):
    ran = notebook.run(f"{header}\nfor i in range(20):\n    a = a * 0.5 + 1\nfirst = a[0]")
    assert calls(backend="simulated", op="add") == 20
    assert "forces" not in ran.summary and " tip" not in report(ran).text


def test_a_slow_fallback_and_the_time_outside_ops_are_named():
    ledger = ledgers.Ledger()
    ledger.add(ledgers.Key(Place("", 2), "sort", "numpy", reasons.NO_KERNEL), 1, 0.6, 800)
    summary = Summary(Run("fused", 2.0, ledger, ["x = 1", "y = np.sort(x)"]))
    for text in (repr(summary), Page(summary._repr_html_()).text):
        assert "outside array ops 1.40 s" in text and "Line 2 spends 30% of the cell in sort" in text


def test_a_loop_that_costs_nothing_gets_no_note():
    ledger = ledgers.Ledger()
    ledger.add(ledgers.Key(Place("", 1), "", "", reasons.NOT_COMPILED("it is odd")), 1, 0.0, 0)
    ledger.add(ledgers.Key(Place("", 2), "exp", "fused", reasons.RULE("the policy is fused")), 1, 0.9, 800)
    assert "not compiled" not in repr(Summary(Run("fused", 1.0, ledger)))
    assert "not compiled" in repr(Summary(Run("fused", 9.0, ledger)))


def test_a_rule_of_the_users_policy_is_no_fallback(notebook):
    class Mine(nd.Policy):
        rules = (nd.Rule("I like it", "fused"),)

    nd.set_policy(Mine())
    ran = notebook.run("%%dispatch\nb = np.unique(a * 2)")
    assert (
        calls(reason="I like it") == 1 and "I like it" not in ran.summary and "NumPy: unique" in ran.summary
    )


def test_a_function_from_a_timed_cell_is_dispatched_later(notebook):
    notebook.run("%%time\ndef f(v):\n    return np.exp(v)")
    notebook.run("%%dispatch fused\nb = f(a)")
    assert calls(op="exp", backend="fused") == 1


def test_a_simulated_device_has_no_times(notebook):
    page = report(notebook.run("%%dispatch gpu --simulate\nb = a * 2"))
    assert page.beside("b = a * 2")[1].startswith("not timed")
    assert "simulated" in page.text and "cupy" not in page.text and "outside" not in page.text


def test_source_stays_text(notebook):
    line = f"b = a * 2  # {HOSTILE}"
    page = report(notebook.run(f"%%dispatch fused\n{line}"))
    assert page.beside(line) and "img" not in page.tags


def test_the_report_is_small_after_a_million_ops(notebook):
    line = "    b = " + " + ".join(["s"] * 11) + "  # " + "&<" * 300 + "\n"
    ran = notebook.run(f"%%dispatch fused --min-size 0\ns = a[:4]\nfor i in range(500):\n{line * 200}")
    assert calls(op="add", backend="fused") == 1_000_000
    assert sum(len(text.encode()) for text in ran.summaries[0].values()) < 50_000
    assert "more lines" in report(ran).text


def test_the_timeline_is_bounded_and_keeps_its_sums():
    history = ledgers.History()
    for step in range(5000):
        history.extend(ledgers.Span(1 + step % 7, {"fused" if step % 2 else "copies": 0.5}))
    assert len(history.spans) <= ledgers.MOST_SPANS
    assert sum(span.seconds for span in history.spans) == sum(1 + step % 7 for step in range(5000))
    assert sum(span.busy.get("copies", 0) for span in history.spans) == 1250


def test_names_stay_text_in_charts_plots_and_csv():
    rows = [
        ledgers.Row(HOSTILE, HOSTILE, 1, 1.0, 8, reasons.RULE(HOSTILE)),
        ledgers.Row("=1+1", "numpy", 1, 0.5, 8, reasons.RULE(" @x")),
    ]
    for html in (chart.bar_chart(rows, "time"), Stats(rows)._repr_html_()):
        assert "img" not in Page(html).tags and HOSTILE in Page(html).text
    assert (
        Stats([ledgers.Row("$a_$", "$b_$", 1, 1.0, 8, reasons.SMALL)])
        .plot()
        ._repr_png_()
        .startswith(b"\x89PNG")
    )
    first, second = csv.DictReader(io.StringIO(tables.stats_csv(rows)))
    assert (first["op"], second["op"], second["reason"]) == (HOSTILE, "'=1+1", "' @x")


def test_plot_stacks_backends_on_the_users_axes(notebook):
    notebook.run("%%dispatch fused\nb = a + 1\nb = a + 2\nc = a[:3] + 1")
    before, ax = dict(matplotlib.rcParams), Figure().add_subplot()
    assert nd.stats().plot("calls", ax) is ax.figure
    assert {bars.get_label(): (bars[0].get_x(), bars[0].get_width()) for bars in ax.containers} == {
        "numpy": (0, 1),
        "fused": (1, 2),
    }
    assert dict(matplotlib.rcParams) == before
    with pytest.raises(ValueError, match="time, calls, bytes"):
        nd.stats().plot("speed")


def test_cells_need_no_heavy_import_and_the_panel_no_pyplot():
    script = """
import sys
from tests.notebooks import Notebook
notebook = Notebook()
assert notebook.run("%%dispatch fused\\nimport numpy\\nnumpy.ones(10_000) * 2").summary
assert not {"ipywidgets", "matplotlib", "cupy", "dask"} & set(sys.modules)
notebook.run("import nbdispatch as nd; nd.panel(); nd.stats().plot()._repr_png_()")
assert "matplotlib" in sys.modules and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_cell_of_a_file_is_dispatched(notebook, tmp_path):
    cells = ["%dispatch on fused", "b = np.exp(a)"]
    nbformat = pytest.importorskip("nbformat")
    path = tmp_path / "cells.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), path)
    assert "exp" in report(notebook.run(f"%run {path}")).beside("b = np.exp(a)")[1]
