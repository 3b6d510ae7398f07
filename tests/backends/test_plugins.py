import logging
import runpy
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from nbdispatch.api.options import OF_A_SCRIPT, Parser
from nbdispatch.backends import catalogue, discovery
from nbdispatch.runtime.policy.names import NAMES
from tests.devices import forget_devices
from tests.numpy_.support import assert_same, backends_of

X = np.linspace(0, 1, 6000).reshape(60, 100)
PACKAGE = """
import numpy as np
import nbdispatch as nd

def spoil(x):
    x[...] = 0

class Toy(nd.Backend):
    ops = {
        "exp": np.exp, "add": np.add, "square": np.square, "sum": np.sum, "sort": np.sort,
        "positive": lambda x: x,
        "sin": spoil, "cumsum": spoil, "cos": lambda x: x[:1], "tan": lambda x: NotImplemented,
    }

class Close(nd.Backend):
    ops = {"tanh": lambda x: np.nextafter(np.tanh(x), 2)}

class Absent(Toy):
    def missing(self):
        return "plug it in"
"""
POINTS = """
toy = toys:Toy
mps = toys:Toy
close = toys:Close
absent = toys:Absent
broken = toys:Nothing
odd = toys:spoil
numpy = toys:Toy
"""


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    (tmp_path / "toys.py").write_text(PACKAGE)
    (about := tmp_path / "toys-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: toys\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[nbdispatch.backends]\n{POINTS}\n")
    monkeypatch.syspath_prepend(tmp_path)
    discovery.entry_points.cache_clear()
    yield
    nd.set_policy("auto")
    monkeypatch.undo()
    sys.modules.pop("toys", None)
    discovery.entry_points.cache_clear()
    discovery.added.clear()
    forget_devices()


@pytest.mark.parametrize("name", ["exp", "sum", "sort", "positive"])
def test_a_plugin_runs_the_ops_that_it_claims(name):
    result = getattr(xp, name)(X.T, backend="toy")
    assert_same(result, getattr(np, name)(X.T))
    assert backends_of(name) == {"toy"} and not np.shares_memory(result, X)
    assert "toy" in nd.registry[name].backends and "toy" not in nd.registry["log"].backends


def test_its_name_is_a_policy_for_cells(notebook):
    notebook.names["x"] = X
    notebook.run("%%dispatch toy\ny = np.exp(x) + x ** 2\ny += 1\ns = np.log(y)")
    np.testing.assert_array_equal(notebook.names["s"], np.log(np.exp(X) + X**2 + 1))
    ran = {(row["op"], row["backend"]) for row in nd.stats().to_records()}
    assert ran == {("exp", "toy"), ("power", "toy"), ("add", "toy"), ("log", "fused")}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("sin", "failed with ValueError"),
        ("cumsum", "failed with"),
        ("cos", "another type"),
        ("tan", "not take"),
    ],
)
def test_a_plugin_that_fails_changes_nothing(name, reason):
    x = X.copy()
    assert_same(getattr(xp, name)(x, backend="toy"), getattr(np, name)(X))
    np.testing.assert_array_equal(x, X)
    [row] = nd.stats().to_records()
    assert row["backend"] != "toy" and reason in row["reason"]


@pytest.mark.parametrize(
    ("name", "why"), [("absent", "plug it in"), ("broken", "Nothing"), ("odd", "subclass")]
)
def test_a_plugin_that_is_missing_says_why_and_breaks_nothing(name, why, caplog):
    with caplog.at_level(logging.INFO, "nbdispatch"), nd.policy(name):
        assert_same(xp.exp(X), np.exp(X))
    assert backends_of("exp") == {"fused"} and why in caplog.text
    assert catalogue.names().count("numpy") == 1


def test_a_name_that_resembles_a_command_is_still_a_policy(notebook):
    notebook.run("%dispatch mps")
    assert nd.get_policy() == "mps"


def test_verify_says_that_a_plugin_agrees_to_rounding(notebook):
    notebook.names["x"] = X + 1
    summary = notebook.run("%%dispatch close --verify\ny = np.tanh(x)").summary
    assert "agrees with NumPy to rounding" in summary and backends_of("tanh") == {"close"}


def rows():
    return {(row["op"], row["backend"], row["calls"]) for row in nd.stats().to_records()}


def test_an_op_that_a_plugin_declines_is_named_and_no_other_runs_twice(notebook):
    calls = []

    def noted(name, function):
        return lambda *args, **kwargs: calls.append(name) or function(*args, **kwargs)

    class NoSums(nd.Backend):
        def __init__(self):
            self.ops = {"exp": noted("exp", np.exp), "multiply": noted("multiply", np.multiply)}
            self.ops["sum"] = noted("sum", lambda *args, **kwargs: NotImplemented)

    nd.add_backend("mine", NoSums)
    notebook.names.update(x=X, y=np.empty_like(X))
    notebook.run("%%dispatch mine\ntotal = np.sum(np.exp(x) * x)")
    assert notebook.names["total"] == np.sum(np.exp(X) * X) and calls == ["exp", "multiply", "sum"]
    assert rows() == {("exp", "mine", 1), ("multiply", "mine", 1), ("sum", "fused", 1)}
    assert [row["op"] for row in nd.stats().to_records() if "not take" in row["reason"]] == ["sum"]
    notebook.run("%%dispatch mine --strict\ny[:] = np.exp(x) * x")
    np.testing.assert_array_equal(notebook.names["y"], np.exp(X) * X)


SITES = [
    "np.exp(x) * np.sin(x) + 2 * x",
    "np.where(x > 0.5, x**2, -x).astype(np.float32) / 3",
    "(x.T * (x.T > 0.2)).mean(axis=0, keepdims=True)",
    "((x * 100).astype(np.int8) + 100).sum()",
    "np.clip(x, 0.1, 0.9) ** 0.5 + x[0]",
    "(x > 0.5).sum(axis=1)",
]


@pytest.mark.parametrize("site", SITES)
def test_a_plugin_compiles_a_site_once_for_each_signature(notebook, site):
    programs = []

    class Whole(nd.Backend):
        def compile(self, program):
            programs.append(program)
            return program

    nd.add_backend("whole", Whole)
    for x, count in [(X, 1), (X / 2, 1), (X[:50], 2)]:
        notebook.names["x"] = x
        notebook.run(f"%%dispatch whole --min-size 0\nfor _ in range(3):\n    y = {site}")
        expected, y = eval(site), notebook.names["y"]
        assert (type(y), y.dtype, y.strides) == (type(expected), expected.dtype, expected.strides)
        np.testing.assert_array_equal(y, expected)
        shapes = [(str(program), program.type_of(program.arguments[0]).shape) for program in programs]
        assert len(set(shapes)) == len(programs) and len(programs) % count == 0
    assert {backend for _, backend, _ in rows()} == {"whole"} and type(programs[0]) is nd.Program


@pytest.mark.parametrize(
    ("compiled", "reason"),
    [
        (lambda program: NotImplemented, "mine does not take exp+add"),
        (lambda program: 1 / 0, "failed with ZeroDivisionError"),
        (lambda program: lambda x, one: x[0], "another type"),
        (lambda program: lambda x, one: x.fill(0), "failed with ValueError"),
    ],
)
def test_a_site_that_a_plugin_cannot_compile_goes_to_the_engine(compiled, reason):
    nd.add_backend("mine", type("Mine", (nd.Backend,), {"compile": staticmethod(compiled)}))
    x = X.copy()
    np.testing.assert_array_equal(nd.dispatch("mine")(lambda x: np.exp(x) + 1)(x), np.exp(X) + 1)
    assert all(row["backend"] == "fused" and reason in row["reason"] for row in nd.stats().to_records())
    assert len(rows()) == 2 and np.array_equal(x, X)


def test_a_backend_that_is_added_again_replaces_the_first(notebook):
    notebook.names["x"] = X
    for step in (1, 2):
        notebook.run(
            f"class Mine(nd.Backend):\n    def compile(self, program): return lambda x: x + {step}\n"
            "nd.add_backend('mine', Mine)"
        )
        if step == 1:
            notebook.run("@nd.dispatch('mine')\ndef f(x): return np.exp(x)")
        notebook.run("z = f(x)")
        notebook.run("%%dispatch mine\ny = np.exp(x)")
        np.testing.assert_array_equal([notebook.names["y"], notebook.names["z"]], [X + step] * 2)


@pytest.mark.parametrize(
    ("name", "backend", "error"),
    [
        ("gpu", nd.Backend, ValueError),
        ("My backend", nd.Backend, ValueError),
        ("mine", nd.Backend(), TypeError),
        (nd.Backend, "mine", TypeError),
    ],
)
def test_a_bad_backend_is_not_added(name, backend, error):
    with pytest.raises(error):
        nd.add_backend(name, backend)
    assert not discovery.added


def test_plugins_are_listed_with_the_policies():
    nd.add_backend("mine", nd.Backend)
    assert {*catalogue.BUILT_IN, *NAMES} <= discovery.TAKEN
    assert (
        "dask, toy, mps" in (text := " ".join(Parser(OF_A_SCRIPT).format_help().split())) and "mine" in text
    )
    with pytest.raises(ValueError, match=r"did you mean 'mine'.*toy"):
        nd.set_policy("mien")


@pytest.mark.parametrize("name", ["numexpr", "torch"])
def test_an_example_backend_agrees_to_rounding(notebook, name, monkeypatch):
    library = pytest.importorskip(name)
    example = runpy.run_path(Path(__file__).parents[2] / f"examples/backends/{name}_backend.py")
    assert "only to rounding" in example["__doc__"]
    if name == "numexpr":
        monkeypatch.setattr(library, "evaluate", evaluate := Mock(wraps=library.evaluate))
    notebook.names["x"] = x = X.astype(np.float32)
    summary = notebook.run(f"%%dispatch {name} --verify\ny = np.exp(x) * np.sin(x) + 2 * x").summary
    assert "agrees with NumPy to rounding" in summary and {backend for _, backend, _ in rows()} == {name}
    assert name != "numexpr" or evaluate.call_count == 1
    for site in [SITES[0], "np.where(x > 0.5, x**2, -x)", "(x * 2).sum(axis=0)", *SITES[1:]]:
        notebook.run(f"%%dispatch {name}\ny = {site}")
        np.testing.assert_allclose(notebook.names["y"], eval(site, {"np": np, "x": x}), 1e-5, strict=True)
    taken = {op for op, backend, _ in rows() if backend == name}
    assert "where" in taken and ("sum" in taken) == (name == "torch")
