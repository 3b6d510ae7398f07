import inspect
import logging
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from nbdispatch.numpy.linalg import norm

import nbdispatch as nd
import nbdispatch.numpy as xp
from nbdispatch.numpy import exp
from nbdispatch.runtime import scopes
from tests.numpy_.support import assert_same, backends_of, calls

X = np.linspace(0, 1, 5000)
MODULES = [(xp, np), (xp.linalg, np.linalg), (xp.fft, np.fft), (xp.random, np.random)]


@pytest.fixture(autouse=True)
def no_choices_left():
    yield
    xp.set_policy(None)
    for name in "exp", "sum":
        nd.pin(name, None)


def ops():
    for ours, theirs in MODULES:
        for name in theirs.__all__:
            if repr(getattr(ours, name)).startswith("<op "):
                yield getattr(ours, name), getattr(theirs, name)


@pytest.mark.parametrize(("ours", "theirs"), MODULES)
def test_all_of_numpys_names_are_there(ours, theirs):
    names = {}
    exec(f"from {ours.__name__} import *", names)
    assert set(theirs.__all__) <= names.keys() & set(dir(ours))
    assert isinstance(ours, nd.Module)
    for name in set(theirs.__all__) - {"linalg", "fft", "random"}:
        assert getattr(theirs, name) in (names[name], getattr(names[name], "__wrapped__", None))


def test_ops_have_numpys_signatures_and_docstrings():
    compared = 0
    for ours, theirs in (*ops(), (xp.add.reduce, np.add.reduce)):
        assert ours.__doc__ == theirs.__doc__
        try:
            wanted = inspect.signature(theirs)
            if isinstance(theirs, np.ufunc) and list(wanted.parameters) == ["args", "kwargs"]:
                raise ValueError("Python 3.13 gives this for a ufunc that has no signature")
        except ValueError:  # in C, and then the docstring begins with it
            names = list(inspect.signature(ours).parameters)
            heading = theirs.__doc__[:400] + " keepdims" * isinstance(theirs, np.ufunc)
            assert names == ["args", "kwargs"] or all(name in heading for name in names)
        else:
            assert inspect.signature(ours) == wanted
            compared += 1
    assert compared > 250
    assert str(inspect.signature(xp.add)).startswith("(x1, x2, /, out=None, *, where=True, casting=")
    assert str(inspect.signature(xp.dot)) == "(a, b, out=None)"


def test_the_notebook_shows_them(notebook):
    notebook.run("import nbdispatch.numpy as xp")
    for name, parameter, text in ("exp", "where", "exponential"), ("linalg.norm", "ord", "Matrix or vector"):
        shown = notebook.shell.object_inspect(f"xp.{name}")
        assert parameter in shown["definition"] and text in shown["docstring"]


def test_pickling():
    for thing in xp, xp.linalg, xp.exp, xp.add.reduce, xp.random.normal, xp.ext.softmax:
        assert pickle.loads(pickle.dumps(thing)) is thing
    special = nd.Module(scipy.special, inject={"answer": 42})
    special.set_policy("fused")
    again = pickle.loads(pickle.dumps(special))
    assert (again.answer, again.get_policy()) == (42, "fused")
    assert_same(pickle.loads(pickle.dumps(special.erf))(X), scipy.special.erf(X))


def test_a_name_is_an_op_then_injected_then_the_modules_own():
    special = nd.Module(scipy.special, inject={"erf": "hidden", "softmax": "injected", "new": 1})
    assert_same(special.erf(X, backend="fused"), scipy.special.erf(X))
    assert backends_of("special.erf") == {"fused"}
    assert (special.softmax, special.new, special.comb) == ("injected", 1, scipy.special.comb)
    assert {"new", "erf", "comb"} <= set(dir(special))
    assert nd.Module(math).sqrt is math.sqrt
    assert (xp.pi, xp.float32, xp.add.nin) == (np.pi, np.float32, 2)


def test_random_ops_keep_numpys_streams():
    def draw(random):
        random.seed(3)
        deck = random.permutation(9)
        random.shuffle(deck)
        return deck, random.normal(size=3), random.randint(5), random.choice(deck, 2)

    assert_same(draw(xp.random), draw(np.random))
    assert backends_of("random.normal") == {"numpy"}
    np.random.seed(3)
    assert nd.registry["random.normal"](5, 2) == np.random.RandomState(3).normal(5, 2)


def test_bad_names_get_the_nearest_one():
    for action, error, message in [
        (lambda: xp.cumsun, AttributeError, "did you mean 'cumsum'"),
        (lambda: xp.linalg.solv, AttributeError, "did you mean 'solve'"),
        (lambda: xp.ext.sofmax, AttributeError, "did you mean 'softmax'"),
        (lambda: xp.float_, AttributeError, "float64"),
        (lambda: xp.exp(X, backend="fuse"), ValueError, "did you mean 'fused'"),
        (lambda: xp.exp(X, backend=["numpy"]), TypeError, "named by a string"),
        (lambda: xp.set_policy("fast"), ValueError, "'fast'. The policies are"),
        (lambda: nd.pin("epx", "numpy"), KeyError, "did you mean 'exp'"),
        (lambda: nd.pin("exp", "gpu"), ValueError, "did you mean 'cupy'"),
        (lambda: nd.Module("numpy"), TypeError, "wraps a module"),
        (lambda: nd.Module(math, inject=[1]), TypeError, "mapping"),
        (lambda: nd.grads, AttributeError, "did you mean 'grad'"),
    ]:
        with pytest.raises(error, match=message):
            action()


def test_the_order_of_priority(notebook):
    def backend(**options):
        assert_same(exp(X, **options), np.exp(X))
        [found] = backends_of("exp")
        return found

    notebook.names["backend"] = backend
    nd.set_policy("numpy")
    assert backend() == "numpy"
    xp.set_policy("fused")
    assert (backend(), xp.get_policy(), nd.get_policy()) == ("fused", "fused", "numpy")
    assert notebook.run("%%dispatch numpy --quiet\nbackend()").result == "numpy"
    with nd.policy("numpy"):
        assert backend() == "numpy"
        nd.pin("exp", "simulated")
        assert backend() == "simulated"
        assert backend(backend="fused") == "fused"
    nd.pin("exp", None)
    xp.set_policy(None)
    assert backend() == "numpy"


def test_a_modules_policy_reaches_its_parts_and_no_other_module():
    xp.set_policy("numpy")
    norm(X)
    nd.Module(np).linalg.norm(X), nd.Module(np).sum(X)
    reasons = {row["op"]: row["reason"] for row in nd.stats().to_records()}
    assert reasons["linalg.norm"] == "the policy is numpy" != reasons["sum"]


def test_a_composite_op_follows_the_dispatch_modules_policy():
    nd.set_policy("fused", min_size=0)
    xp.set_policy("numpy")
    xp.ext.gelu(X)
    assert backends_of("tanh") == {"numpy"}
    xp.set_policy(None)
    xp.ext.gelu(X)
    assert backends_of("tanh") == {"fused"}


def test_a_pin_holds_in_a_dispatched_cell_whatever_the_size(notebook):
    notebook.names["x"] = X
    nd.pin("exp", "numpy")
    nd.pin("sum", "simulated")
    notebook.run("%%dispatch fused\ny = np.exp(x * 2) + 1\ns = y[:3].sum()")
    assert notebook.names["s"] == (np.exp(X * 2) + 1)[:3].sum()
    rows = {row["op"]: (row["backend"], row["reason"]) for row in nd.stats().to_records()}
    assert (rows["exp"], rows["sum"]) == (("numpy", "the op is pinned"), ("simulated", "the op is pinned"))
    assert rows["multiply"][0] == rows["add"][0] == "fused"


class SinglesOnly(nd.Policy):
    min_size = 0
    rules = (
        nd.Rule("single precision", "fused", lambda site: site.dtypes == (np.float32,)),
        nd.Rule("all the rest", "numpy"),
    )


@pytest.mark.parametrize("setter", [nd.set_policy, xp.set_policy])
def test_a_users_policy_gives_its_rules_as_reasons(setter):
    setter(policy := SinglesOnly())
    assert policy in (nd.get_policy(), xp.get_policy())
    xp.sin(X[:9]), xp.cos(X[:9].astype("f4"))
    rows = {(row["op"], row["backend"], row["reason"]) for row in nd.stats().to_records()}
    assert rows == {("sin", "numpy", "all the rest"), ("cos", "fused", "single precision")}


def test_a_bad_policy_is_refused():
    for rules, error in (["fused"], TypeError), ([nd.Rule("why", "fast")], ValueError):
        with pytest.raises(error):
            nd.set_policy(type("Bad", (nd.Policy,), {"rules": rules})())
    assert nd.get_policy() == "auto"


def test_registrations_and_fallbacks_are_logged(caplog):
    scopes.dispatcher_for.cache_clear()  # each logs a fallback once
    with caplog.at_level(logging.DEBUG, "nbdispatch"):
        nd.op(lambda x: x, name="logged").implement("fused")(np.copy)
        nd.Module(np).unique(X, backend="fused")
    assert "registered the op logged" in caplog.messages
    assert "registered logged for the backend fused" in caplog.messages
    assert any(message.startswith("unique falls back to numpy") for message in caplog.messages)
    assert calls()["unique", "numpy"] == 1


def test_it_works_without_the_c_extensions_and_loads_on_first_use():
    script = """
import sys
sys.modules["nbdispatch.runtime._hooks"] = sys.modules["nbdispatch.backends.fused._engine"] = None
import nbdispatch as nd
assert "nbdispatch.numpy" not in sys.modules
import numpy as np, nbdispatch.numpy as xp
a = xp.arange(4.0)
a[1:] += xp.exp(a, backend="fused")[:3] * 0
assert type(a) is nd.Array and a.tolist() == [0, 1, 2, 3]
assert np.isclose(xp.ext.softmax(a).sum(), 1) and nd.check_grad(xp.ext.gelu, a)
assert "numpy" in nd.registry["sum"].backends
"""
    subprocess.run([sys.executable, "-c", script], check=True)
