import logging
import sys

import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from nbdispatch.backends import catalogue, plugins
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
    plugins.entry_points.cache_clear()
    yield
    nd.set_policy("auto")
    monkeypatch.undo()
    sys.modules.pop("toys", None)
    plugins.entry_points.cache_clear()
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
