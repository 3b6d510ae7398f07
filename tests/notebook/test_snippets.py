"""The code that `%time`, `%timeit` and `%%capture` run."""

import inspect

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magics.execution import ExecutionMagics

from tests.notebooks import ops_on, rows

WORK = "y = x * 2 + 1"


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
