"""Local variables on the way to a `return` are fused with it, and nothing can tell."""

import random
import textwrap
import tracemalloc

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.runtime.dispatch import Dispatcher
from tests.notebooks import calls
from tests.oracle import AUTO, assert_same, hurried

HELPERS = """
import sys
def peek(): return sorted((name, repr(value.flat[:9])) for name, value in sys._getframe(1).f_locals.items())
def spoil(x): x[:] = 5; return 1.0
"""


def data():
    rng = np.random.default_rng(3)
    return {"x": rng.normal(size=70_000), "y": rng.normal(size=70_000), "v": np.array([1.0, -1, 0])}


def function(body):
    return f"{HELPERS}def f(x, y):\n{textwrap.indent(body.replace('; ', chr(10)), '    ')}\n"


@pytest.fixture
def kernels(monkeypatch):
    """The number of ops in each kernel that is planned."""
    sizes, plan = [], Dispatcher.plan_kernel

    def spy(self, nodes, *rest):
        sizes.append(len(nodes))
        return plan(self, nodes, *rest)

    monkeypatch.setattr(Dispatcher, "plan_kernel", spy)
    return sizes


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("d = x - y; return np.exp(-d * d)", [4]),
        ("a = np.log(x); b = np.sqrt(y); return b + a * a", [4]),
        ("r = (x - y) / 2; return -0.5 * np.sum(r**2) / len(x)", [4]),
        ("x = x * 2; x = np.log(x); x = x + x; return (x * y > 0).sum()", [6]),
        ("if len(x) > 3:\n    d = x - y\n    return d * d\nreturn x", [2]),
        ("d = x - y; return d * 2, d + 1", [1, 1, 1]),
        ("d = x - y; return d * d.shape[0]", [1, 1]),
        ("d = x - y; return d * d + spoil(x)", [2, 1, 1]),
        ("for d in (x, y): y = y * 2; d = x - y; return d * d", [1, 1, 1]),
    ],
)
def test_kernels(body, sizes, kernels):
    assert not assert_same(function(body) + "r = f(x, y)", data, compile=False)["the error"]
    assert kernels == sizes


@pytest.mark.parametrize(
    "body",
    [
        "d = np.log(x); return np.nanmax(d * d), peek()",
        "d = np.log(x); e = (d * d > 1).sum(); return e, spoil(x), peek()",
        "d = np.log(x); e = spoil(x); return d * e",
        "d = np.log(x); e = np.log(v); return d * 2, e",
        "a = np.log(x); b = np.sqrt(y); return np.cumsum(a + 1), np.arcsin(b)",
        "d = np.log(x); return d * v",
        "d = np.log(x); return (d * 2 > 0).sum() + 1 // 0",
        "d = np.log(x); return d * missing",
        "d = np.log(x); return np.add(d, 1, out=x), d * 2",
        "d = x * 1e300; return (d * d).sum()",
        "d = x.reshape(200, -1).T * 2; return d + y.reshape(350, -1), d * 1j",
        "d = x * 2; return np.ravel(d), np.asarray(d) is np.asarray(d)",
    ],
)
@pytest.mark.parametrize("settings", [{}, AUTO, {"fuse": False}])
def test_warnings_errors_and_frames_are_as_written(body, settings):
    after = """
try: r = f(x, y), f(x, y)
except Exception as error:
    seen = dict(sorted(error.__traceback__.tb_next.tb_frame.f_locals.items()))
    raise
"""
    assert_same(function(body) + after, data, **settings)


def test_a_variable_that_had_to_be_written_after_all_is_not_computed_twice_again():
    assert_same(
        function("d = x - y; return (d * d).sum() + spoil(y[:1])") + "r = f(x, y), f(x, y), f(x, y)", data
    )
    assert calls(op="subtract") == 4


def test_the_variable_takes_no_memory():
    @nd.dispatch("fused")
    def misfit(x, y):
        residual = x - y
        weight = np.exp(-residual)
        return (weight * residual**2).sum()

    x = np.ones(1_000_000)
    misfit(x, x)
    tracemalloc.start()
    misfit(x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def tail(seed):
    rng, names = random.Random(seed), ["x", "y"]

    def expression(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(names + names[2:] * 2)
        a, b = expression(depth - 1), expression(depth - 1)
        usual = [
            f"({a} + {b})",
            f"({a} * {b})",
            f"({a} / {b})",
            f"np.log({a})",
            f"np.sqrt({a})",
            f"({a} - 0.5)",
            f"np.exp({a} * 400)",
        ]
        odd = [
            f"({a} * spoil(y))",
            f"({a} - np.max({b}))",
            f"({a} + np.log(v)[0])",
            f"np.cumsum({a})",
            f"({a} + {b}[:1])",
            f"({a} * len(peek()))",
        ]
        return rng.choice(usual * 6 + odd)

    lines = []
    for _ in range(rng.randint(1, 4)):
        lines.append(f"{(name := rng.choice('abcx'))} = {expression(2)} + 1")
        names.append(name)
    return "\n".join([*lines, f"return {expression(3)}"])


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_generated_tails(first):
    def short():
        return {name: values[:300] for name, values in data().items()}

    for seed in range(first, first + 50):
        source = function(tail(seed)) + "r = [f(x.copy(), y.copy()) for _ in range(3)]"
        assert_same(source, short, compile=False)
        with hurried():
            assert_same(source, short, compile=False, **AUTO)
