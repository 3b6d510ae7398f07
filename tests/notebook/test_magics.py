"""`%%dispatch` and `%dispatch`, as a user types them."""

import builtins
import inspect
import traceback

import nbformat
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magics.execution import ExecutionMagics

import nbdispatch as nd
from tests.notebooks import Notebook, calls, ops_on, rows

WORK = "y = x * 2 + 1"


@pytest.mark.parametrize(
    "cell",
    [
        f"%%dispatch fused\n{WORK}",
        f"%%DISPATCH Fused --Min-Size 0\n{WORK}",
        f"\n  \n%%dispatch fused\n{WORK}",
        f"# slow\n\n# very\n%%dispatch fused\n{WORK}",
        f"%%dispatch fused  # don't use --gpu\n{WORK}",
        f"# slow\r\n%%dispatch fused\r\n\r\n{WORK}\r\n",
        f"%%dispatch\tfused \n{WORK}",
        f"\ufeff%%dispatch fused\n{WORK}",
        f"    %%dispatch fused\n    {WORK}",
        f"%%dispatch fused\n>>> {WORK}",
        f"%%dispatch 'fused'\n{WORK}",
        f"%%dispatch --min-size=1e5 fused\n{WORK}",
        f"%%dispatch fused --min-size 100,000\n{WORK}",
        f"%%dispatch fused \u2014min-size 100_000\n{WORK}",
        f"%%dispatch\xa0fused\n{WORK}",
        f"%%dispatch fused\n%%dispatch\n{WORK}",
        f"get_ipython().run_cell_magic('dispatch', 'fused', {WORK!r})",
    ],
)
def test_a_header_as_people_type_it(arrays, cell):
    assert arrays.run(cell).summary.startswith("dispatch fused")
    assert ops_on("fused") == {"multiply", "add"}
    assert arrays.names["y"][-1] == 3


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("fusd", "did you mean 'fused'"),
        ("cuda", "did you mean 'gpu'"),
        ("cpu", "did you mean 'fused'"),
        ("--cpu", "did you mean 'fused'"),
        ("-q", "did you mean '--quiet'"),
        ("--colour", "'--colour'. The options are"),
        ("gpu:x", "did you mean 'gpu'"),
        ("gpu:-1", "did you mean 'gpu'"),
        ("quiet", "did you mean '--quiet'"),
        ("fused --quite", "did you mean '--quiet'"),
        ("--nofuse", "did you mean '--no-fuse'"),
        ("--gpu", "did you mean 'gpu'"),
        ("fused numpy", "two policies"),
        ("--min-size", "number of elements"),
        ("--min-size -1", "number of elements"),
        ("--min-size 1.5", "number of elements"),
        ("--min-size nan", "number of elements"),
        ("--min-size 1e400", "number of elements"),
        ("--min-size 1e30", "must be between"),
        ("--min-size --quiet", "number of elements"),
        ("--record", "name of a variable"),
        ("--record for", "name of a variable, not 'for'"),
        ("-- fused", "unknown option '--'"),
        ("--threads 2", "unknown option '--threads'"),
        ("--strict", "--strict needs"),
        ("numpy --strict", "--strict needs"),
        ("fused --simulate", "--simulate needs"),
        ("fused'); ran = 1; ('", "unknown policy"),
        pytest.param("x" * 100_000, "unknown policy", id="long"),
    ],
)
def test_a_bad_header_stops_the_cell(arrays, header, words):
    ran = arrays.attempt(f"%%dispatch {header}\nran = True")
    assert isinstance(ran.error, UsageError) and words in str(ran.error) and len(str(ran.error)) < 300
    assert "ran" not in arrays.names and not ran.summaries
    assert nd.get_policy() == "auto"
    assert arrays.run(f"%%dispatch fused\n{WORK}").summary


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("stat", "did you mean 'stats'"),
        ("fuse", "did you mean 'fused'"),
        ("CPU", "did you mean 'fused'"),
        ("cuda", "did you mean 'gpu'"),
        ("zebra", "'zebra'. `%dispatch help` lists them"),
        ("off now", "takes nothing"),
        ("fused --quiet", "%dispatch on fused --quiet"),
        ("on fusd", "did you mean 'fused'"),
        ("on numpy --strict", "--strict needs"),
    ],
)
def test_a_bad_line_changes_nothing(arrays, line, words):
    with pytest.raises(UsageError, match=words):
        arrays.run(f"%dispatch {line}")
    assert nd.get_policy() == "auto" and not arrays.run(WORK).summaries


@pytest.mark.parametrize("body", ["", "\n", "\n# nothing\n"])
def test_an_empty_cell(notebook, body):
    assert "no array work" in notebook.run(f"%%dispatch{body}").summary


def test_a_header_in_a_string_is_text(notebook):
    ran = notebook.run('"""\n%%dispatch fused\n"""')
    assert ran.result == "\n%%dispatch fused\n" and not ran.summaries


def test_a_header_holds_for_its_cell_alone(arrays):
    arrays.run("%dispatch numpy")
    assert arrays.run("%%dispatch fused\nnd.get_policy()").result == "fused"
    assert arrays.run(f"%%dispatch\n{WORK}\nnd.get_policy()").result == "numpy"
    assert {row["reason"] for row in rows()} == {"the policy is numpy"}


def test_quiet(arrays):
    assert not arrays.run(f"%%dispatch fused --quiet\n{WORK}").displayed
    assert ops_on("fused")


@pytest.mark.parametrize(("size", "backend"), [(300_000, "fused"), (300_001, "numpy")])
@pytest.mark.parametrize("source", [WORK, "x[:600, None] + x[:500]"], ids=["whole", "broadcast"])
def test_the_minimum_size_counts_the_result(arrays, source, size, backend):
    arrays.run(f"%%dispatch fused --min-size {size}\n{source}")
    assert [row["backend"] for row in rows(op="add")] == [backend]


def test_strict_raises_before_an_op_falls_back(arrays):
    ran = arrays.attempt(f"%%dispatch fused --strict\n{WORK}\ny[::-1].sort()")
    assert isinstance(ran.error, nd.FallbackError) and "sort cannot run on fused" in str(ran.error)
    assert arrays.names["y"][0] == 1


def test_strict_lets_small_arrays_and_creation_pass(arrays):
    arrays.run("%%dispatch fused --strict\nnp.sort(x[:9] * 2), np.zeros(300_000) + x[7], x.reshape(3, -1)")
    assert ops_on("fused") == {"add"}


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
def test_taking_values_out_is_no_fallback(arrays, header):
    ran = arrays.run(f"%%dispatch {header} --strict\n{WORK}\ny.tolist()[-1], y.item(0), len(y.tobytes())")
    assert ran.result == (3, 1, 2_400_000) and "Fell back" not in ran.summary


def test_the_summary_names_what_fell_back_in_both_forms(arrays):
    ran = arrays.run("%%dispatch fused\ny = np.sort(x * 2)")
    for form in ran.summaries[0].values():
        assert "Fell back to NumPy: sort (the fused engine has no loop for this op)" in form
    assert "fused" in ran.summary and "(1 op)" in ran.summary and ran.printed == ""


def test_the_summary_keeps_a_users_text_as_text(arrays):
    arrays.run("import functools\nf = lambda: x")
    html = arrays.run("%%dispatch\nfunctools.partial(f)").summaries[0]["text/html"]
    assert "&lt;lambda&gt;" in html and "<lambda>" not in html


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


@pytest.mark.parametrize(
    "cell",
    [
        "{header}\n%time {work}",
        "{header}\n%timeit -n2 -r1 {work}",
        "{header}\nfor _ in range(2):\n    %time {work}",
        "{header}\n%%time\n{work}",
        "%%time\n{header}\n{work}",
        "{header}\n%%timeit -n2 -r1\n{work}",
        "%%timeit -n2 -r1\n{header}\n{work}",
        "{header}\n%%timeit -n2 -r1 k = 3\n{work}",
        "{header}\n%%capture out\n{work}",
        "%%capture out\n{header}\n{work}",
        "%%capture out\n%%time\n{header}\n{work}",
        "{header}\n%%time\ndef f():\n    {work}\nf()",
        "{header}\ndef f():\n    {work}\n%timeit -n2 -r1 f()",
    ],
)
@pytest.mark.parametrize(("policy", "backend"), [("fused", "fused"), ("gpu --simulate", "simulated")])
def test_timed_and_captured_code_is_dispatched_with_one_summary(arrays, cell, policy, backend):
    ran = arrays.run(cell.format(header=f"%%dispatch {policy}", work=WORK))
    assert backend in ran.summary
    assert {"multiply", "add"} <= ops_on(backend) and not ops_on("numpy")


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
def test_time_gives_its_value_and_its_names(arrays, header):
    assert arrays.run(f"%%dispatch {header}\n%%time\n{WORK}\ny * 2").result[-1] == 6
    assert arrays.run(f"%%dispatch {header}\nz = %time y + 1\nz[-1]").result == 4
    assert arrays.run(f"%%dispatch {header}\n%time z = y * 3\nz.tolist()[-1]").result == 9


def test_timing_outside_a_dispatched_cell_is_plain(arrays):
    arrays.run("%%dispatch fused\npass")
    arrays.run(f"%timeit -n1 -r1 {WORK}")
    assert not rows()


@pytest.mark.parametrize("opening", ["%%dispatch fused\n", ""], ids=["stacked", "on"])
def test_another_cell_magic_gets_its_body_untouched(arrays, opening):
    bodies, body = [], "  x * 2 \n%%dispatch gpu\n\n>>> !ls ?\n"
    arrays.shell.register_magic_function(lambda line, cell: bodies.append((line, cell)), "cell", "keep")
    arrays.run(f"%%keep -a b\n{body}")
    arrays.run("%dispatch on")
    arrays.run(f"{opening}%%keep -a b\n{body}")
    assert bodies[0] == bodies[1]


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


def test_stats_and_reset(arrays):
    arrays.run(f"%%dispatch fused\n{WORK}")
    [table] = arrays.run("%dispatch stats").displayed
    assert all("multiply" in form and "the policy is fused" in form for form in table.values())
    assert "No array work yet" in arrays.run("%dispatch reset\n%dispatch stats").displayed[0]["text/plain"]


def test_info(notebook):
    nd.set_policy("fused", threads=3)
    printed = notebook.run("%dispatch info").printed
    assert "policy: fused" in printed and "fused: available, 3 threads" in printed and "cupy: " in printed


def test_config_and_the_functions_share_their_settings(arrays):
    arrays.run("%config DispatchMagics.policy = 'fused'\n%config DispatchMagics.min_size = 0")
    assert nd.get_policy() == "fused" and "fused" in arrays.run("%%dispatch\nx[:3] * 2").summary
    nd.set_policy("numpy", threads=3)
    assert arrays.run("%config DispatchMagics.threads").result == 3
    assert arrays.run("%config DispatchMagics.policy").result == "numpy"


def test_one_setting_of_config_does_not_bring_back_another(notebook):
    notebook.run(
        "%config DispatchMagics.policy = 'fused'\n%dispatch numpy\n%config DispatchMagics.threads = 1"
    )
    assert nd.get_policy() == "numpy"


def test_config_refuses_a_bad_value(notebook, caplog):
    notebook.run("%config DispatchMagics.policy = 'fusd'")
    assert "did you mean 'fused'" in caplog.text and nd.get_policy() == "auto"


def test_a_profile_sets_the_policy():
    with Notebook(config={"DispatchMagics": {"policy": "fused", "threads": 1}}) as notebook:
        assert nd.get_policy() == "fused" and "1 thread" in notebook.run("%dispatch info").printed


@pytest.mark.parametrize(
    "question",
    [
        "%dispatch?",
        "%%dispatch?",
        "?%%dispatch",
        "%dispatch help",
        "%dispatch --help",
        "%dispatch on -h",
        "%dispatch ops --help",
        "%%dispatch --help",
        "%%dispatch help\n",
    ],
)
def test_help(notebook, question):
    printed = notebook.run(question).printed
    assert "--min-size" in printed and "%dispatch on" in printed


def test_a_cell_that_asks_for_help_says_that_it_did_not_run(notebook):
    ran = notebook.run("%%dispatch gpu --help\nran = True")
    assert ran.printed.endswith("The cell did not run.\n") and "ran" not in notebook.names


@pytest.mark.parametrize(
    ("cell", "is_told"),
    [
        (f"%dispatch fused\n{WORK}", True),
        (f"import os\n%dispatch on fused\n{WORK}", True),
        (f"%dispatch fused\n%time {WORK}", True),
        (f"%%time\n%dispatch fused\n{WORK}", True),
        (f"%time 1\n%dispatch fused\n{WORK}", True),
        (f"{WORK}\n%dispatch fused", False),
        ("%dispatch fused\nimport os\n%dispatch stats\ndef f(): ...", False),
        (f"%%dispatch\n%dispatch fused\n{WORK}", False),
    ],
)
def test_one_percent_sign_above_code_gets_a_word(arrays, cell, is_told):
    assert arrays.run(cell).printed.count("This cell was not dispatched") == is_told
    assert nd.get_policy() == "fused"


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("%%dispatch f", "%%dispatch fused"),
        ("%%dispatch gpu --si", "%%dispatch gpu --simulate"),
        ("%%dispatch gpu --min-", "%%dispatch gpu --min-size"),
        ("%dispatch inf", "%dispatch info"),
        ("%dispatch on --q", "%dispatch on --quiet"),
        ("isinstanc", "isinstance"),
    ],
)
def test_completion(notebook, typed, completed):
    with provisionalcompleter():
        found = notebook.shell.Completer.completions(typed, len(typed))
        assert [typed[: item.start] + item.text for item in found] == [completed]


def footprint(shell):
    return (
        len(shell.ast_transformers),
        len(shell.input_transformer_manager.cleanup_transforms),
        len(shell.Completer.magic_arg_matchers),
        {event: len(callbacks) for event, callbacks in shell.events.callbacks.items()},
        [set(table) for table in shell.magics_manager.magics.values()],
    )


def test_reloading_doubles_nothing(arrays):
    before = footprint(arrays.shell)
    arrays.run("%dispatch fused\n%reload_ext nbdispatch\n%load_ext nbdispatch\n%reload_ext nbdispatch")
    assert arrays.run(f"%%dispatch\n{WORK}").summary.startswith("dispatch fused")
    assert calls(op="add") == 1 and footprint(arrays.shell) == before


def test_unloading_leaves_nothing(monkeypatch):
    monkeypatch.setattr("nbdispatch.rewrite.links.table.outlived", False)
    with Notebook(load=False) as notebook:
        notebook.run("import numpy as np; x = np.ones(9)\n%load_ext storemagic")
        before = footprint(notebook.shell)
        for cell in ("%load_ext nbdispatch", "%dispatch on", WORK, "%unload_ext nbdispatch"):
            notebook.run(cell)
        assert footprint(notebook.shell) == before
        assert not [name for name in vars(builtins) if "nbdispatch" in name]
        assert isinstance(notebook.attempt(f"%%dispatch\n{WORK}").error, UsageError)


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
@pytest.mark.parametrize("magic", ["unload_ext", "reload_ext"])
def test_a_dispatched_cell_may_unload(arrays, magic, header):
    assert arrays.run(f"%%dispatch {header}\n{WORK}\n%{magic} nbdispatch\n(y * 2)[-1]").result == 6
    assert nd.get_policy() == "auto"


def test_a_notebook_file_runs_under_on(arrays, tmp_path):
    script = tmp_path / "cells.ipynb"
    cells = [nbformat.v4.new_code_cell(source) for source in ("%dispatch on fused", WORK)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), script)
    arrays.shell.safe_execfile_ipy(str(script), raise_exceptions=True)
    assert ops_on("fused") == {"multiply", "add"}


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (InteractiveShell.transform_ast, "transform_ast"),
        (InteractiveShell.transform_ast, "node"),
        (InteractiveShell.run_cell_magic, "run_cell_magic"),
        (InteractiveShell.safe_execfile_ipy, "safe_execfile_ipy"),
        (InteractiveShell.safe_execfile_ipy, "cell"),
        (ExecutionMagics.timeit, "timeit"),
        (ExecutionMagics.timeit, "ast_setup"),
    ],
)
def test_ipython_may_rename_a_frame_or_a_local(arrays, monkeypatch, tmp_path, function, name):
    function = inspect.unwrap(function)
    code = function.__code__
    own, *variables = ["renamed" if old == name else old for old in (code.co_name, *code.co_varnames)]
    assert "renamed" in (own, *variables)
    monkeypatch.setattr(function, "__code__", code.replace(co_name=own, co_varnames=tuple(variables)))
    (tmp_path / "cell.ipy").write_text(f"%%dispatch fused\n%%timeit -n1 -r1 k = x - 1\n{WORK}")
    ran = arrays.run(f"%run {tmp_path / 'cell.ipy'}")
    assert "Error" not in ran.printed and ops_on("fused") == {"subtract", "multiply", "add"}


def test_a_docstring_is_never_taken_for_a_header(arrays):
    assert arrays.run('%%dispatch auto\n"%%dispatch fused"\n__doc__').result == "%%dispatch fused"
