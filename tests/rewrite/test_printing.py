"""`python -m nbdispatch.rewrite`."""

import io
import runpy
import sys

import pytest


@pytest.fixture
def printed(monkeypatch, capsys):
    def run(source, *arguments):
        monkeypatch.setattr(sys, "stdin", io.StringIO(source))
        monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
        runpy.run_module("nbdispatch.rewrite", run_name="__main__")
        return capsys.readouterr().out.strip()

    return run


@pytest.mark.parametrize(
    ("source", "rewritten"),
    [
        ("a * b + c", "add(multiply_deferred(a, b), c)"),
        ("y = (x.T * 2).sum()", "y = call((method_sum(multiply_deferred(attribute_T(x), 2)),))"),
        ("u[1:] += f(a)", "update_add[load(u, 1:), call_deferred((f, a))] = None"),
        ("(i for i in x if -i)", "in comprehension(x) for i in @phase"),
    ],
)
def test_each_hook_is_named(printed, source, rewritten):
    assert rewritten in printed(source, "-")


def test_a_loop_has_a_rewritten_and_an_original_body(printed, tmp_path):
    (file := tmp_path / "cell.py").write_bytes(b"# coding: latin-1\nfor _ in '\xe9':\n    u += a\n")
    lines = list(map(str.strip, printed("", file).splitlines()))
    assert {"for () in loop('\xe9'):", "u = in_place_add(u, a)", "u += a"} <= set(lines)


def test_barriers_are_shown_when_asked_for(printed):
    source = "import os\nassert x"
    assert printed(source, "-") == source
    assert printed(source, "--barriers", "-") == "guard_barrier()\nimport os\nassert guard_before_test(x)"


@pytest.mark.parametrize(
    ("source", "file", "why"),
    [
        ("", "no such file.py", "No such file"),
        ("a +", "-", "invalid syntax"),
        ("a" + "+a" * 200, "-", "deeply"),
    ],
)
def test_bad_input_is_a_usage_error(printed, capsys, source, file, why):
    with pytest.raises(SystemExit, match="2"):
        printed(source, file)
    assert why in capsys.readouterr().err
