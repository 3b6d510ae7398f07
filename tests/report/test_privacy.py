"""A summary is saved with its notebook and passed on, so it holds little of any other file."""

import sys

import nbformat
import pytest

from nbdispatch.report.redaction import redacted
from nbdispatch.report.runs import Run
from nbdispatch.report.summary import Summary
from nbdispatch.runtime.stats import ledgers
from tests.report.reading import report

PRIVATE = """\
import numpy as np
def work(v, password=20240):
    w = np.exp(v)  # SECRET
    pin = 20241
    w = w * len("SECRET") + len(b'SECRET')
    for SECRET_NAME in range(1):
        w = np.sin(w) + len(f"SECRET {'SECRET'} {pin:>{9}}") + len('''
SECRET
        ''' + str((w - 1)[0]))
    return w
"""


def check(ran):
    shown = "".join(ran.summaries[0].values())
    assert "SECRET" not in shown and "password" not in shown and "pin =" not in shown
    page = report(ran)
    assert page.beside("w = np.exp(v)")[0] == 3
    assert page.beside('w = w * len("…") + len("…")')[0] == 5


@pytest.fixture(autouse=True)
def lines_in_the_text_form(monkeypatch):
    monkeypatch.setattr("nbdispatch.report.summary._SLOW", 0)


def test_a_module(notebook, tmp_path, monkeypatch):
    (tmp_path / "private.py").write_text(PRIVATE)
    monkeypatch.syspath_prepend(tmp_path)
    notebook.run("from private import work")
    del sys.modules["private"]
    check(notebook.run("%%dispatch fused\nwork(a)"))


@pytest.mark.parametrize("is_called_there", [False, True])
def test_another_notebook(notebook, tmp_path, is_called_there):
    cell = nbformat.v4.new_code_cell(PRIVATE + "b = work(a)" * is_called_there)
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "other.ipynb")
    run = f"%run {tmp_path / 'other.ipynb'}"
    if is_called_there:
        check(notebook.run(f"%dispatch on fused\n{run}"))
    else:
        notebook.run(run)
        check(notebook.run("%%dispatch fused\nwork(a)"))


def test_the_notebooks_own_cells_are_shown_as_written(notebook):
    notebook.run("%time 1\r\ndef f(v):\r\n    return v.astype('f4') * 2  # earlier")
    page = report(notebook.run("\n%%dispatch fused\nname = 'here'\nf(a)"))
    for line in ("def f(v):", "return v.astype('f4') * 2  # earlier", "name = 'here'"):
        assert page.beside(line)


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("if x:\n\ty = f(rb'k', u'k')  # k", ["if x:", '\ty = f("…", "…")']),
        ("y = f'k{d[\"k\"]!r:k}' + z", ['y = "…" + z']),
        ('y = g("""é\nk\né""", x * 2)', ['y = g("…"', "", ", x * 2)"]),
        ('y = f"""k\n{k}\nk""" + x', ['y = "…"', "", "+ x"]),
        ("y = 'k\\\nk' + x", ['y = "…"', "+ x"]),
        ("x = 1\ny = 'k\nz = k", ["x = 1", "y =", ""]),
        ('x = 1\ny = """k\nz = k', ["x = 1", "y =", ""]),
    ],
)
def test_no_form_of_string_is_left(source, shown):
    assert redacted(source) == shown


def test_the_dashboards_address_loses_its_credentials():
    summary = Summary(Run("dask", 1.0, ledgers.Ledger()), "https://me:SECRET@example.org/status?token=SECRET")
    for form in (repr(summary), summary._repr_html_()):
        assert "https://example.org/status" in form and "SECRET" not in form
