"""A dispatched cell behaves as any other, under a header or `%dispatch on`."""

import traceback

import nbformat
import pytest
from IPython.core.error import UsageError

import nbdispatch as nd
from tests.notebooks import calls, ops_on, rows

WORK = "y = x * 2 + 1"


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
class TestACellBehavesAsAnyOther:
    def test_its_last_value(self, arrays, header):
        assert arrays.run(f"%%dispatch {header}\n{WORK}\ny * 2").result[-1] == 6
        assert arrays.run(f"%%dispatch {header}\ny * 2;").result is None

    @pytest.mark.parametrize("mode", ["all", "last", "none", "last_expr_or_assign"])
    def test_which_values_are_shown(self, arrays, header, mode):
        arrays.shell.ast_node_interactivity = mode
        for cell in ("x * 2\nif True:\n    x * 3\nz = x * 4", "for k in (1, 2):\n    x * k"):
            shown = []
            for typed in (cell, f"%%dispatch {header} --quiet\n{cell}"):
                shown.append([])
                arrays.shell.display_trap.hook = lambda v, to=shown[-1]: v is None or to.append(v[-1])
                arrays.shell.run_cell(typed)
            assert shown[0] == shown[1]

    def test_an_error_has_the_users_line_and_keeps_finished_work(self, arrays, header):
        ran = arrays.attempt(f"# note\n%%dispatch {header}\n\n{WORK}\nz = y * 2 + x[:5]")
        ours, users = traceback.extract_tb(ran.error.__traceback__)
        assert "IPython" in ours.filename and (users.lineno, users.line) == (5, "z = y * 2 + x[:5]")
        assert "could not be broadcast" in str(ran.error) and arrays.names["y"][-1] == 3

    def test_a_syntax_error_has_the_users_line(self, arrays, header):
        for body in ("y = (x *", "return x * 2"):
            error = arrays.attempt(f"%%dispatch {header}\n\n{body}").error
            assert isinstance(error, SyntaxError) and error.lineno == 3
        assert nd.get_policy() == "auto"

    def test_it_leaves_no_names(self, arrays, header):
        before = set(arrays.names)
        arrays.run(f"%%dispatch {header}\nfor y in [x * k for k in (1, 2)]:\n    y += 1")
        assert {name for name in set(arrays.names) - before if not name.startswith("_i")} == {"y"}

    def test_a_future_import(self, arrays, header):
        arrays.run(
            f"%%dispatch {header}\nfrom __future__ import annotations\ndef f(v: Later): return v * 2\nf(x)"
        )
        assert "multiply" not in ops_on("numpy") and calls(op="multiply") == 1

    def test_a_generator_outlives_its_cell(self, arrays, header):
        arrays.run(f"%%dispatch {header}\nlater = (x * k + 1 for k in range(3))\nnext(later)")
        assert arrays.run("next(later)[-1]").result == 2
        arrays.run("%unload_ext nbdispatch")
        assert arrays.run("next(later)[-1]").result == 3


def test_on_and_off(arrays):
    arrays.run("%dispatch on fused --min-size 0")
    assert "fused" in arrays.run("x[:3] * 2").summary
    assert not arrays.run("1 + 1").summaries
    assert arrays.run(f"%%dispatch numpy\n{WORK}").summary.startswith("dispatch numpy")
    assert "fused" in arrays.run(f"%%time\n{WORK}").summary
    arrays.run("%dispatch off\n%dispatch reset")
    assert not arrays.run(WORK).summaries and not rows()


def test_off_works_when_the_options_of_on_no_longer_do(arrays):
    arrays.run("%dispatch on fused --strict")
    nd.set_policy("auto")
    assert isinstance(arrays.attempt(WORK).error, UsageError)
    arrays.run("%dispatch off")
    assert not arrays.run(WORK).summaries


def test_a_notebook_file_runs_under_on(arrays, tmp_path):
    script = tmp_path / "cells.ipynb"
    cells = [nbformat.v4.new_code_cell(source) for source in ("%dispatch on fused", WORK)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), script)
    arrays.shell.safe_execfile_ipy(str(script), raise_exceptions=True)
    assert ops_on("fused") == {"multiply", "add"}
