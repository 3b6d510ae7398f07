"""Under `%autoreload`, an edited function gives its new answer, and is still dispatched."""

import os
import sys

import pytest

import nbdispatch as nd
from tests.notebooks import ops_on

pytest.importorskip("IPython.extensions.autoreload", reason="IPython 7 has none from Python 3.12")

MODULE = """
import numpy as np, nbdispatch as nd
{padding}
def helper(v):
    return np.abs(v)

{decorator}
def f(v):
    '''Two
    lines.'''
    scale = lambda w: w * {factor}
    {gives} scale(
        helper(v)
    )

class Model:
    {decorator}
    def step(self, v):
        '''Two
        lines.'''
        return v * {factor}
"""


@pytest.fixture
def edit(arrays, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "my_model.py"

    def edit(factor, decorator="", gives="return", padding=""):
        path.write_text(MODULE.format(factor=factor, decorator=decorator, gives=gives, padding=padding))
        os.utime(path, (1e9 + factor, 1e9 + factor))
        nd.reset_stats()

    arrays.run("%load_ext autoreload\n%autoreload 2")
    yield edit
    sys.modules.pop("my_model", None)


def start(notebook):
    notebook.run("from my_model import f, helper, Model\nmodel = Model()")
    notebook.run("pass")  # autoreload reads a module's text before the next cell


PADDINGS = pytest.mark.parametrize("padding", ["", "# moves the lines\n\n", "print(end='')"])


@PADDINGS
@pytest.mark.parametrize("later", ["@nd.dispatch('fused')", "@nd.dispatch('numpy')", ""])
def test_a_decorated_function(arrays, edit, later, padding):
    edit(2, "@nd.dispatch('fused')")
    start(arrays)
    assert arrays.run("f(x)[-1], model.step(x)[-1]").result == (2, 2)
    for factor, moved in ((3, ""), (4, padding)):
        edit(factor, later, padding=moved)
        assert arrays.run("f(x)[-1], model.step(x)[-1]").result == (factor, factor)
        assert not later or ops_on(later.split("'")[1]) == {"absolute", "multiply"}


@PADDINGS
def test_a_decorated_generator(arrays, edit, padding):
    edit(2, "@nd.dispatch('fused')", "yield")
    start(arrays)
    edit(3, "@nd.dispatch('fused')", "yield", padding)
    assert arrays.run("next(f(x))[-1]").result == 3 and "multiply" in ops_on("fused")


@PADDINGS
@pytest.mark.parametrize("call", ["f(x)", "model.step(x)"])
def test_a_plain_function_in_a_dispatched_cell(arrays, edit, call, padding):
    edit(2)
    start(arrays)
    for factor, moved in ((3, ""), (4, padding)):
        edit(factor, padding=moved)
        ran = arrays.run(f"%%dispatch fused\n{call}[-1]")
        assert ran.result == factor and "multiply" in ops_on("fused") and "as written" not in ran.summary


def test_an_edit_to_a_decorated_function_leaves_the_others_reloadable(arrays, edit, tmp_path):
    edit(2, "@nd.dispatch")
    start(arrays)
    edit(3, "@nd.dispatch")
    assert arrays.run("f(x)[-1]").result == 3
    path = tmp_path / "my_model.py"
    path.write_text(path.read_text().replace("np.abs(v)", "np.abs(v) + 1"))
    assert arrays.run("helper(x)[-1], f(x)[-1]").result == (2, 6)


def test_a_decorated_method_that_comes_to_need_a_closure(arrays, edit, tmp_path):
    edit(2, "@nd.dispatch")
    start(arrays)
    path = tmp_path / "my_model.py"
    path.write_text(path.read_text().replace("return v * 2", "return v * len(__class__.__name__)"))
    assert arrays.run("model.step(x)[-1]").result == len("Model")


@pytest.mark.parametrize("later", ["@nd.op", ""])
def test_an_op(arrays, edit, later):
    edit(2, "@nd.op")
    start(arrays)
    assert arrays.run("f(x)[-1]").result == 2
    edit(3, later)
    assert arrays.run("f(x)[-1]").result == 3
