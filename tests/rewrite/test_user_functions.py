"""Which of the user's code is dispatched, and what the summary says about the rest."""

import ast
import inspect
import pickle
import sys

import pytest

from tests.notebooks import calls, ops_on, rows

EARLIER = {
    "function": ("def f(v): return v * 2 + 1", "f(x)"),
    "nested calls": ("def g(v): return v * 2\ndef f(v): return g(v) + 1", "f(v=x)"),
    "unpacked arguments": ("def f(v, k): return v * k + 1", "f(*[x], **{'k': 2})"),
    "lambda": ("f = lambda v: v * 2 + 1", "f(x)"),
    "closure": ("def make(k):\n    def f(v): return v * k + 1\n    return f\nf = make(2)", "f(x)"),
    "method": ("class A:\n    def f(self): return x * 2 + 1", "A().f()"),
    "bound method": ("class A:\n    def f(self): return x * 2 + 1\nf = A().f", "f()"),
    "static method": ("class A:\n    @staticmethod\n    def f(): return x * 2 + 1", "A.f()"),
    "class method": ("class A:\n    @classmethod\n    def f(cls): return x * 2 + 1", "A.f()"),
    "constructor": ("class A:\n    def __init__(self): self.v = x * 2 + 1", "A().v"),
    "callable": ("class A:\n    def __call__(self): return x * 2 + 1", "A()()"),
    "super": (
        "class A:\n    def f(self): return x * 2\nclass B(A):\n    def f(self): return super().f() + 1",
        "B().f()",
    ),
    "generator": ("def f():\n    yield x * 2 + 1", "next(f())"),
    "coroutine": ("async def f(): return x * 2 + 1", "await f()"),
    "own decorator": (
        "import functools\ndef keep(f):\n    return functools.wraps(f)(lambda *a: f(*a))\n"
        "@keep\ndef f(v): return v * 2 + 1",
        "f(x)",
    ),
    "with a magic": ("def f(v):\n    %pwd\n    return v * 2 + 1", "f(x)"),
    "from a dispatched cell": ("%%dispatch\ndef f(v): return v * 2 + 1", "f(x)"),
    "from a timed cell": ("%%time\ndef f(v): return v * 2 + 1", "f(x)"),
    "import numpy": ("import numpy", "numpy.add(numpy.multiply(x, 2), 1)"),
    "import *": ("from numpy import *", "add(multiply(x, 2), 1)"),
    "alias": ("times = np.multiply; table = {'+': np.add}", "table['+'](times(x, 2), 1)"),
}


@pytest.mark.parametrize(("header", "backend"), [("fused", "fused"), ("gpu --simulate", "simulated")])
@pytest.mark.parametrize("name", EARLIER)
def test_code_from_an_earlier_cell(arrays, name, header, backend):
    definition, use = EARLIER[name]
    arrays.run(definition)
    assert arrays.run(f"%%dispatch {header}\n{use}").result[-1] == 3
    assert {"multiply", "add"} <= ops_on(backend)


UNREACHED = {
    "property": ("class A:\n    @property\n    def v(self): return x * 2 + 1", "A().v"),
    "operator": ("class A:\n    def __add__(self, k): return x * 2 + k", "A() + 1"),
    "subscript": ("class A:\n    def __getitem__(self, k): return x * 2 + k", "A()[1]"),
    "partial": ("import functools\nf = functools.partial(lambda k: x * k + 1, 2)", "f()"),
    "library's decorator": ("import functools\n@functools.cache\ndef f(): return x * 2 + 1", "f()"),
    "map": ("def f(v): return v * 2 + 1", "next(map(f, [x]))"),
    "callback": ("import functools\ndef f(v, k): return v * k + 1", "functools.reduce(f, [x, 2])"),
    "callback of NumPy": ("def f(v): return v * 2 + 1", "np.apply_along_axis(f, 0, x)"),
    "no source": ("exec('def f(v): return v * 2 + 1')", "f(x)"),
}


@pytest.mark.parametrize("name", UNREACHED)
def test_code_that_is_not_dispatched_is_named(arrays, name):
    definition, use = UNREACHED[name]
    arrays.run(definition)
    ran = arrays.run(f"%%dispatch fused\n{use}")
    assert ran.result[-1] == 3
    assert "add" in ops_on("fused") or "as written" in ran.summary


def test_a_callback_that_is_kept_for_later_is_dispatched_once_decorated(arrays):
    arrays.run("from scipy.integrate import ode\ndef slope(t, y): return -y * 2 + 1")
    cell = "%%dispatch fused\node(slope).set_integrator('dopri5').set_initial_value(x).integrate(0.01)"
    plain = arrays.run(cell)
    assert "slope was handed to a library" in plain.summary and "@nd.dispatch" in plain.summary
    assert not ops_on("fused")
    arrays.run("slope = nd.dispatch(slope)")
    decorated = arrays.run(cell)
    assert "handed" not in decorated.summary and ops_on("fused") == {"negative", "multiply", "add"}
    assert (decorated.result == plain.result).all()


@pytest.mark.parametrize("use", ["inspect.getsource(f)", "pickle.dumps(f)", "numba.njit(f)"])
def test_no_decorator_is_advised_for_a_function_that_is_only_looked_at(arrays, use):
    arrays.run("import inspect, numba, pickle\ndef f(v): return v * 2")
    assert "@nd.dispatch" not in arrays.run(f"%%dispatch\n{use}").summary


def test_a_decorated_function_goes_to_another_process_by_value(arrays):
    arrays.run("import cloudpickle\n@nd.dispatch('fused')\ndef f(v): return v * 2 + 1")
    sent = arrays.run("cloudpickle.dumps(f)").result
    del arrays.names["f"]
    assert pickle.loads(sent)(arrays.names["x"])[-1] == 3


def test_a_function_keeps_its_own_code(arrays):
    arrays.run("%%dispatch fused\ndef f(v):\n    return v * 2 + 1\nf(x)")
    f = arrays.names["f"]
    assert inspect.getsource(f) == "def f(v):\n    return v * 2 + 1\n"
    assert (
        f.__code__.co_consts == (lambda v: v * 2 + 1).__code__.co_consts
        and pickle.loads(pickle.dumps(f)) is f
    )
    arrays.run("f(x)")
    assert calls(op="add") == 1


@pytest.fixture
def module(arrays, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "my_model.py"
    sys.modules.pop("my_model", None)


@pytest.mark.parametrize(
    "text",
    [
        b"import numpy as np\ndef f(v):\n    return np.sqrt(v * 4)\n",
        b"\xef\xbb\xbffrom numpy import sqrt\r\n\r\ndef f(v):\r\n\treturn sqrt(v * 4)",
        b"# coding: latin-1\nimport numpy\n\x0c\ndef f(v):\n    '\xe9'\n    return numpy.sqrt(v * 4)\n",
        b"from __future__ import annotations\nif True:\n    def f(v: Any):\n        import numpy\n"
        b"        return numpy.sqrt(v * 4)\n",
    ],
)
def test_the_users_own_module(arrays, module, text):
    module.write_bytes(text)
    assert arrays.run("%%dispatch fused\nimport my_model\nmy_model.f(x)").result[-1] == 2
    assert ops_on("fused") == {"multiply", "sqrt"}


def test_an_edited_module_runs_as_imported_until_it_is_reloaded(arrays, module):
    module.write_text("def f(v):\n    return v * 2\n")
    arrays.run("import importlib, my_model")
    module.write_text("def f(v):\n    return v * 30\n")
    ran = arrays.run("%%dispatch fused\nmy_model.f(x)")
    assert ran.result[-1] == 2 and "its source differs" in ran.summary
    assert arrays.run("%%dispatch fused\nimportlib.reload(my_model).f(x)").result[-1] == 30
    assert calls(backend="fused") == 1


def test_installed_packages_run_as_written(arrays):
    arrays.run("import scipy.stats")
    arrays.run("%%dispatch fused\nscipy.stats.zscore(x)")
    assert not rows()


def nested(opening, depth):
    return (
        "".join(f"{' ' * level}{opening}\n" for level in range(depth)) + " " * depth + "y = x[:3] * 0 + 700"
    )


TOO_MUCH = {
    "a long sum": ("y = x[:3] * 0" + " + 1" * 700, "nested too deeply"),
    "a long list": ("y = [" + "x[0] + 700,\n" * 3000 + "]", "too long"),
    "a chain of methods": ("y = (x[:3] + 700)" + ".copy()" * 150, "nested too deeply"),
    "nested loops": (nested("for _ in [0]:", 19), "nested too deeply"),
    "nested blocks": (nested("with np.errstate():", 18), "nested too deeply"),
    "a chain of branches": (
        "if not x.size: pass\n" + "elif x[0]: pass\n" * 200 + "else: y = x + 700",
        "deeply",
    ),
}


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("name", TOO_MUCH)
def test_source_too_long_or_deep_runs_as_written(arrays, name, in_function, header):
    source, why = TOO_MUCH[name]
    if in_function:
        source = "def f():\n " + source.replace("\n", "\n ") + "\n return y\ny = f()"
    ran = arrays.run(f"%%dispatch {header}\nx *= 2\n{source}\nz = x + 1")
    assert arrays.names["y"][0] == 700 and "ran as written" in ran.summary and why in ran.summary
    assert calls(op="add") == 1


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
@pytest.mark.parametrize("opening", ["for _ in [0]:", "with np.errstate():", "while 'y' not in globals():"])
def test_any_depth_of_blocks_that_python_allows(arrays, opening, header):
    for depth in range(1, 20):
        arrays.names.pop("y", None)
        arrays.run(f"%%dispatch {header}\n{nested(opening, depth)}")
        assert arrays.names["y"][0] == 700


def test_a_site_longer_than_a_kernel(arrays):
    assert arrays.run("%%dispatch fused\nx" + " + x" * 99).result[-1] == 100
    assert calls(backend="fused") == 99


SCALAR_LOOP = "for i in range(200_000):\n    total += x[i] * 2"


def test_a_loop_over_elements_runs_as_written_and_says_so(arrays):
    ran = arrays.run(f"%%dispatch auto\ntotal = 0\n{SCALAR_LOOP}\ntotal")
    [row] = rows(op="getitem")
    assert 0 < row["calls"] < 100_000 and "sampled" in row["reason"] and "went on as written" in ran.summary
    assert ran.result == arrays.run(f"total = 0\n{SCALAR_LOOP}\ntotal").result


def test_with_no_minimum_size_array_code_keeps_its_hooks(arrays):
    arrays.run(f"%%dispatch fused --min-size 0 --no-compile\ntotal = 0\n{SCALAR_LOOP}")
    assert calls(op="getitem") == 200_000


@pytest.mark.parametrize(
    "loop",
    [
        "for n in sizes:\n    turn(n)",
        "[turn(n) for n in sizes]",
        "sum(turn(n) for n in sizes)",
        "while sizes:\n    turn(sizes.pop(0))",
        "list(map(nd.dispatch(turn), sizes))",
    ],
)
def test_the_hooks_come_back_to_a_loop_when_its_arrays_grow(arrays, loop):
    arrays.run("sizes = [3] * 20_000 + [300_000] * 200\ndef turn(n):\n    return (np.sin(x[:n]) * 2).sum()")
    arrays.run(f"%%dispatch auto\n{loop}")
    assert calls(op="sin", backend="numpy") < 15_000
    assert calls(op="sin", backend="fused") > 100


def test_work_after_a_loop_that_ran_as_written_is_dispatched(arrays):
    inner = SCALAR_LOOP.replace("200_000", "20_000").replace("\n", "\n    ")
    arrays.run(f"%%dispatch auto\ntotal = 0\nfor _ in range(5):\n    {inner}\n    y = np.sin(x) * 2 + 1")
    assert calls(op="sin", backend="fused") == 5


def test_a_loop_takes_each_item_once_through_its_phases(arrays):
    cell = """
seen = []
for i in range(300_000):
    if i % 3 == 0:
        continue
    seen.append(i + int(x[0]))
    if i == 299_990:
        break
else:
    seen = None
n = 0
while (n := n + 1) < 300_000:
    seen[0] += x[0] + 1
else:
    seen.append(n)
seen + [j + x[0] for j in range(200_000) if j % 2]
"""
    ran = arrays.run(f"%%dispatch auto\n{cell}")
    assert "went on as written" in ran.summary and ran.result == arrays.run(cell).result


def test_recursion_runs_as_written(arrays):
    arrays.run("def fib(n):\n    return x[n] * 0 + n if n < 2 else fib(n - 1) + fib(n - 2)")
    assert arrays.run("%%dispatch auto\nfib(24)").result == 46368
    assert 0 < calls(op="getitem") < 46368


def test_rewriting_ignores_what_other_tools_hang_on_syntax_trees(notebook, monkeypatch):
    """IPython's tracebacks give each node a `parent`, and all trees share their operator nodes."""
    tree = ast.parse("a * b[0]").body[0].value
    for shared in (tree.op, tree.left.ctx):
        monkeypatch.setattr(shared, "parent", tree, raising=False)
    notebook.run("%%dispatch fused\ny = np.ones(9000) * 2")
    assert calls(op="multiply", backend="fused") == 1


RECORDS = """
import contextlib
from nbdispatch import record as rec
@contextlib.contextmanager
def capture():
    with rec() as program:
        yield program
"""


@pytest.mark.parametrize("opening", ["rec()", "capture()"])
@pytest.mark.parametrize(
    "cell",
    [
        "%%dispatch\nwith {} as program:\n    y = x * 2",
        "@nd.dispatch\ndef f():\n    with {} as program:\n        y = x * 2\n    return program, y\n"
        "program, y = f()",
        "def make(rec, capture):\n    @nd.dispatch\n    def f():\n        with {} as program:\n"
        "            y = x * 2\n        return program, y\n    return f\nprogram, y = make(rec, capture)()",
    ],
)
def test_a_recording_is_opened_under_any_name(arrays, cell, opening):
    arrays.run(RECORDS)
    arrays.run(cell.format(opening))
    [result] = arrays.run("program(x + 1)").result.values()
    assert result[-1] == 4


@pytest.mark.parametrize("header", ["fused", "gpu --simulate", "fused --record program"])
@pytest.mark.parametrize("opening", ["for _ in [0]:", "if True:", "with np.errstate():"])
@pytest.mark.parametrize("ending", ["", "done = True"])
def test_a_frame_stays_at_the_line_that_raised(arrays, header, opening, ending):
    """IPython draws its arrow there."""
    error = arrays.attempt(f"%%dispatch {header}\n{opening}\n    y = x * 2\n    y + x[:2]\n{ending}").error
    assert error.__traceback__.tb_next.tb_frame.f_lineno == 4


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
@pytest.mark.parametrize("call", ["f(x, k=1, k=2)", "f(__debug__=x)"])
def test_what_python_refuses_to_compile_stays_refused(arrays, header, call):
    assert isinstance(arrays.attempt(f"%%dispatch {header}\nf = print\n{call}").error, SyntaxError)
