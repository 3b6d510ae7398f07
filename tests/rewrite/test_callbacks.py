"""A function that a library calls is dispatched, and stays the user's own."""

import sys

import pytest

from nbdispatch import reasons
from tests.compiler.support import compiled_turns, notes
from tests.notebooks import calls, ops_on
from tests.oracle import AUTO, SIMULATED, assert_same

LIBRARY = """
import functools, inspect, pickle, threading, cloudpickle
def twice(f, x): return f(x) + f(x=x)
def looks(f):
    return f, f.__code__, str(inspect.signature(f)), inspect.getsource(f), cloudpickle.dumps(f)
def looks_between_calls(f, x): return f(x), looks(f), f(x)
def on_a_thread(f, x):
    found = []
    thread = threading.Thread(target=lambda: found.append(f(x))); thread.start(); thread.join()
    return found
def decorator(f): return functools.wraps(f)(lambda *args: f(*args))
def often(f, n):
    for i in range(n): f(i)
"""
WORK = "x = np.linspace(-1, 1, 50)\ndef f(x): return np.log(x) * 2 + 1\n"


def library():
    exec(compile(LIBRARY, pytest.__file__, "exec"), names := {"__name__": "library"})
    return {name: value for name, value in names.items() if name[0] != "_"}


@pytest.mark.parametrize(
    "source",
    [
        "r = twice(f, x)",
        "r = twice(x=x, f=lambda x: f(x) - 1)",
        "r = twice(*[f, x])",
        "import functools\ndef g(k, x): return f(x) * k\nr = twice(functools.partial(g, 2), x)",
        "class Model:\n    def rate(self, x): return f(x)\nr = twice(Model().rate, x)",
        "class Model:\n    def __call__(self, x): return f(x)\nr = twice(Model(), x)",
        "r = decorator(f)(x)",
        "r = np.apply_along_axis(f, 1, np.ones((3, 9)))",
        "r = twice(lambda x: twice(f, x), x)",
        "def g(x):\n    y = f(x)\n    return y[99]\nr = twice(g, x)",
        "from scipy.integrate import solve_ivp\nr = solve_ivp(lambda t, y: -f(y), (0, 0.1), x + 2).y",
        "from scipy.optimize import minimize\nr = minimize(lambda p: (f(x + 2) - p[0]).var(), [1.0]).x",
        "from scipy.optimize import curve_fit\nr = curve_fit(lambda x, a: a * f(x), x + 2, x)[0]",
        "from scipy.integrate import quad\nr = quad(lambda a: f(x + 2 + a).sum(), 0, 1)",
    ],
)
@pytest.mark.parametrize("settings", [{}, SIMULATED])
def test_it_reaches_the_backend(source, settings):
    assert_same(WORK + source, library, **settings)
    assert "log" in ops_on("simulated" if settings else "fused")


def test_pandas_applies_it():
    assert_same(WORK + "import pandas as pd\nr = pd.DataFrame({'a': x, 'b': x}).apply(f)")
    assert calls(op="log", backend="fused") == 2


def test_its_loops_are_compiled():
    assert_same(
        "def g(n):\n    t = 0\n    for i in range(n): t += i\n    return t\nr = np.vectorize(g)([40, 50])"
    )
    assert compiled_turns() >= 90


def test_the_library_sees_the_users_own_function():
    source = "r = looks_between_calls(f, x)[1] == looks(f)"
    assert assert_same(WORK + source, library)["r"] == "True"
    assert calls(op="log", backend="fused") == 2


def test_numba_compiles_it_in_a_librarys_hands():
    make = "def jitted(f, x):\n    import numba\n    return f(x), numba.njit(f)(x)"
    exec(compile(make, pytest.__file__, "exec"), names := {"__name__": "library"})
    assert_same("def f(x): return x * 2 + 1\nr = jitted(f, np.ones(9))", lambda: {"jitted": names["jitted"]})
    assert calls(op="add", backend="fused") == 1


@pytest.mark.parametrize("source", ["r = on_a_thread(f, x + 2)", "g = decorator(f); r = eval('g(x + 2)')"])
def test_a_call_that_comes_later_or_on_another_thread_runs_as_written_and_is_named(source):
    with notes() as found:
        assert_same(WORK + source, library)
    assert reasons.CALLBACK("f") in found and not calls(op="log")


@pytest.mark.parametrize("ending", ["twice(f, x)", "twice(f, None)"])
def test_afterwards_it_is_as_before(ending):
    assert_same(WORK + f"try: {ending}\nexcept TypeError: pass\nr = eval('f(x)')", library)
    assert calls(op="log", backend="fused") == 2 * ("x" in ending)


@pytest.mark.parametrize(
    "call", ["twice(g, 100_000)", "on_a_thread(g, 100_000)", "twice(lambda x: g(x), 100_000)"]
)
def test_it_may_recurse_as_deeply_as_ever(call):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200_000)
    try:
        assert "00000" in str(assert_same(f"def g(x): return x and 1 + g(x - 1)\nr = {call}", library)["r"])
    finally:
        sys.setrecursionlimit(limit)


def test_one_that_cannot_gain_is_soon_left_alone():
    assert_same("x = np.ones(3)\ndef g(i): return x[i % 3] * 2\noften(g, 200_000)", library, **AUTO)
    assert calls(op="getitem") < 100_000


def test_under_auto_a_large_argument_is_dispatched_from_the_first_call():
    assert_same(WORK + "r = twice(f, np.ones(100_000))", library, **AUTO)
    assert calls(op="log", backend="fused") >= 1
