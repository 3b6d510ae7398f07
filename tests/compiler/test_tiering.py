"""When a loop is compiled, what is kept of it, and what happens when it cannot be."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

import nbdispatch as nd
from nbdispatch import costs
from nbdispatch.compiler import arithmetic, machine, statements
from nbdispatch.rewrite import compilations, roots
from tests.compiler.support import agrees, compiled_turns, links, run_dispatched
from tests.notebooks import ops_on, rows
from tests.oracle import AUTO, SIMULATED

MANY = 14_000_000
"""Turns that take the interpreter many times as long as compiling does."""
HOT = f"total = 0\nfor i in range({MANY}):\n    total += i % 7"
WORK = "def work(n):\n    total = 0\n    for i in range(n):\n        total += i % 7\n    return total"
SHORT = "total = 0\nfor i in range(50):\n    total += i * {}"
EAGERLY = "%%dispatch fused --min-size 0\n"


def test_a_short_loop_is_not_compiled_and_does_not_import_llvmlite():
    script = f"""
import sys
from tests.notebooks import Notebook, calls
with Notebook() as notebook:
    for header in ("%%dispatch\\n", {EAGERLY!r}):
        notebook.run(header + {SHORT.format(2)!r})
        print(notebook.names["total"], calls(backend="compiled"), "llvmlite" in sys.modules)"""
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True, timeout=300)
    assert printed.splitlines() == ["2450 0 False", "2450 50 True"]


@pytest.mark.parametrize("policy", ["auto", "fused"])
def test_a_hot_loop_is_compiled_in_mid_loop(notebook, policy):
    notebook.run(f"%%dispatch {policy}\n{HOT}")
    assert (notebook.names["total"], notebook.names["i"]) == (3 * MANY, MANY - 1)
    assert 0 < compiled_turns() < MANY


def test_a_hot_loop_of_short_vectors_is_compiled_beside_a_device():
    source = "y = np.zeros(3)\nfor i in range(500_000):\n    y = y + np.array([1.0, 2.0, i % 2])"
    names = run_dispatched(source, **SIMULATED, min_size=None)
    assert names["y"].tolist() == [500_000, 1_000_000, 250_000] and compiled_turns()


def test_a_short_loop_warms_up_over_many_calls(notebook):
    notebook.run(WORK)
    notebook.run("%%dispatch\ntotal = 0\nfor _ in range(20_000):\n    print(end='')\n    total += work(700)")
    assert notebook.names["total"] == 3 * MANY and compiled_turns() > MANY / 10


def test_a_hot_comprehension_is_compiled(notebook):
    notebook.run(f"%%dispatch\ntotal = sum(i % 7 for i in range({MANY}))")
    assert notebook.names["total"] == 3 * MANY and 0 < compiled_turns() < MANY


def test_a_second_run_uses_the_code_of_the_first(notebook):
    with links() as made:
        notebook.run(f"%%dispatch\n{HOT}")
        first, turns = len(made), compiled_turns()
        notebook.run(f"%%dispatch\n{HOT}")
    assert len(made) == first > 0 and compiled_turns() > turns
    assert notebook.names["total"] == 3 * MANY


@pytest.mark.parametrize(
    "inner", ["for i in range(70_000):\n        total += i % 7", "total += work(70_000)"]
)
@pytest.mark.parametrize("obstacle", ["yield total", "print(end='')"])
def test_a_loop_that_cannot_be_compiled_does_not_hide_those_inside_it(notebook, obstacle, inner):
    notebook.run(WORK)
    loop = f"for _ in range(200):\n    {obstacle}\n    {inner}".replace("\n", "\n    ")
    notebook.run(f"def main():\n    total = 0\n    {loop}\n    out.append(total)")
    notebook.run("%%dispatch\nout = []\nfor _ in main() or ():\n    pass")
    assert notebook.names["out"] == [3 * MANY] and compiled_turns() > MANY / 10


@pytest.mark.parametrize("settings", [AUTO, {}], ids=["when hot", "at once"])
def test_large_arrays_in_a_loop_still_go_to_the_fused_engine(settings):
    source = """
x, total = np.linspace(0, 1, 400_000), 0
for i in range(30):
    total += i * 0.5
    x = np.sqrt(x * x + 1.0) * 0.5 - x * 0.1"""
    agrees(source, **settings)
    assert "sqrt" in ops_on("fused")
    assert sum(row["calls"] for row in rows(op="sqrt")) >= (1 if settings else 30)


def test_a_compiled_loop_leaves_arrays_that_have_grown_large_to_the_fused_engine():
    source = """
x, out = np.linspace(0, 1, 400_000), []
for n in [5] * 30 + [400_000] * 3:
    out.append(np.sqrt(x[:n] * x[:n] + 1.0))"""
    assert agrees(source) >= 30
    assert [row["calls"] for row in rows(op="sqrt", backend="fused")] == [3]


def test_the_cache_keeps_the_latest_loops_and_frees_the_others(notebook, monkeypatch):
    monkeypatch.setattr(compilations, "MOST_LOOPS", 2)
    with links() as made:
        compiled = []
        for factor in (2, 3, 2, 4, 2, 3):
            before = len(made)
            notebook.run(EAGERLY + SHORT.format(factor))
            assert notebook.names["total"] == 1225 * factor
            compiled.append(len(made) > before)
    assert compiled == [True, True, False, True, False, True]
    gc.collect()
    assert [code() is not None for code in made] == [True, False, False, True]


def test_a_loop_keeps_a_bounded_number_of_variants(notebook, monkeypatch):
    monkeypatch.setattr(compilations, "MOST_VARIANTS", 2)
    with links() as made:
        for dtype in ("float64", "float32", "int64", "int32"):
            notebook.run(f"x = np.arange(20, dtype='{dtype}')")
            notebook.run(f"{EAGERLY}for i in range(20):\n    x[i] += 1")
            assert notebook.names["x"].tolist() == [*range(1, 21)]
    gc.collect()
    assert len(made) >= 4 and sum(code() is not None for code in made) == 2


@pytest.mark.parametrize("ending", ["pass", "print(end='')", "box.scale = x", "x[99]"])
def test_cached_code_keeps_no_array_or_object_alive(notebook, ending):
    notebook.run("""
class Box:
    def weigh(self, value):
        return self.data[0] * value * self.scale
def closing(held):
    return lambda i: held[i]
x, listed, closed, inside = (np.ones(40) for _ in range(4))
box, items, read, rng = Box(), {"key": [listed]}, closing(closed), np.random.default_rng(0)
box.data, box.scale = inside, 2""")
    watched = {name: weakref.ref(notebook.names[name]) for name in ("x", "listed", "closed", "inside", "box")}
    ran = notebook.attempt(f"""{EAGERLY}
for i in range(40):
    part = x[i:]
    total = box.weigh(part[0]) + items["key"][0][i] + read(i) + rng.random()
    if i == 30:
        {ending}""")
    assert compiled_turns() >= 25 and isinstance(ran.error, IndexError) == (ending == "x[99]")
    del ran
    notebook.run("del x, listed, closed, inside, box, items, read, part, total")
    gc.collect()
    assert [name for name, reference in watched.items() if reference() is not None] == []
    assert compilations._by_source


def assert_runs_as_written(notebook, why, source=None, total=2450):
    summary = notebook.run(EAGERLY + (source or SHORT.format(2))).summary
    assert notebook.names["total"] == total and not compiled_turns()
    assert f"Line 3 is a loop that was not compiled: {why}" in summary


def test_too_large_a_loop_runs_as_written_and_says_so(notebook):
    count = statements.MOST_NODES // 4
    source = "total = 0\nfor i in range(3):" + "\n    total += i * 2 + i" * count
    assert_runs_as_written(notebook, "it is too large to compile quickly", source, 9 * count)


@pytest.mark.parametrize(
    "stage", [(arithmetic, "checked"), (machine.CompiledLoop, "link")], ids=["translating", "linking"]
)
def test_a_failure_of_the_compiler_does_not_reach_the_result(notebook, monkeypatch, stage):
    """An error from a function in this file would pass for one from a signal handler of the user's."""
    monkeypatch.setattr(*stage, None)
    assert_runs_as_written(notebook, "the compiler failed with TypeError")


def test_without_llvmlite_a_loop_runs_as_written_and_says_so(notebook, monkeypatch):
    monkeypatch.setattr(machine, "llvm", machine.llvm.__wrapped__)
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    assert_runs_as_written(notebook, "llvmlite cannot be used here")


def test_a_short_loop_that_gains_nothing_is_judged_again_in_a_later_cell(notebook, monkeypatch):
    notebook.run("def total(items):\n    t = 0\n    for x in items:\n        t += x\n    return t")
    cell = (
        "%%dispatch\nfor n in range(20_000):\n    globals()\n    total([1, 2, 3] * (30_000 if n < 30 else 1))"
    )
    monkeypatch.setattr(costs, "WORTH_STAYING_COMPILED", 0)
    monkeypatch.setattr(costs, "ENTRIES_BEFORE_REVIEW", 1)
    notebook.run(cell)
    nd.reset_stats()
    notebook.run("%%dispatch\nfor n in range(20_000):\n    globals()\n    total([1, 2, 3])")
    assert 0 < compiled_turns() < 1000


def test_trying_a_comprehension_that_another_thread_has_just_compiled_takes_no_turn(monkeypatch):
    monkeypatch.setattr(roots._Rest, "is_ready", False)
    with links() as made:
        agrees("g = np.random.default_rng(0)\ndef f(): return [g.random() for _ in range(9)]\nr = f(), f()")
    assert made
