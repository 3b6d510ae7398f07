"""Whatever compiled code leaves to the interpreter comes out as in plain Python."""

import ast
import random
import signal
import textwrap

import numpy as np
import pytest

from tests.compiler.support import agrees, compiled_turns, exits, no_failures, run_dispatched
from tests.oracle import assert_same

SCOPES = ["a cell", "a function"]


def data():
    return {"random": random, "x": np.linspace(1, 2, 40), "rng": np.random.default_rng(1), "out": []}


def placed(loop, scope):
    """In a function, its variables are locals, which are shown even after an error."""
    if scope == "a cell":
        return loop
    nodes = (node for node in ast.walk(ast.parse(loop)) if isinstance(node, ast.Name))
    names = sorted({node.id for node in nodes if isinstance(node.ctx, ast.Store)})
    shown = ", ".join(f"{name}={name}" for name in names)  # a function that calls locals() runs as written
    body = textwrap.indent(loop, " " * 8)
    return f"def main():\n    try:\n{body}\n    finally:\n        out.append(dict({shown}))\nmain()"


def leaves(source, least_turns):
    """Asserts that it agrees, and that it both ran compiled and left. Gives what plain Python did."""
    with exits() as obstacles, no_failures():
        plain = assert_same(source, data)
    assert obstacles and compiled_turns() >= least_turns
    return plain


@pytest.mark.parametrize("scope", SCOPES)
def test_a_print_sees_the_variables_and_the_loop_goes_on_compiled(scope):
    loop = """
total = 0
for i in range(40):
    for j in range(3):
        total += x[i] * j
        if i % 10 == j:
            print(i, j, total, x[i - 1])
            continue
        x[i] += 1
    else:
        total -= 1"""
    with exits() as obstacles:
        plain = leaves(placed(loop, scope), 36)
    assert plain["the output"].count("\n") == 12 >= len(obstacles) - 3


@pytest.mark.parametrize("scope", SCOPES)
def test_no_store_or_draw_happens_twice_around_an_unknown_call(scope):
    source = """
import fractions
def bump(i):
    x[i] += 1
    out.append(i)
    return x[i]
def exact(i):
    drawn = rng.random()
    return drawn + bump(i) + float(fractions.Fraction(i, 3)) + bump(i)
"""
    loop = """
total = 0.0
for i in range(40):
    total += bump(i) + rng.normal() + (exact(i) if i % 4 == 0 else 0.0) + rng.random()
    if i == 36:
        break"""
    leaves(f"{source}{placed(loop, scope)}\nlast = rng.random()", 30)


FAULTS = {
    "IndexError": "x[i + 20]",
    "ZeroDivisionError": "1 / (20 - i)",
    "ValueError": "math.sqrt(19 - i)",
    "OverflowError": "math.exp(36.0 * i)",
    "KeyError": "table[i]",
    "NameError": "(missing if i == 20 else 1.0)",
    "TypeError": "mixed[i] * 0.5",
    "LinAlgError": "np.linalg.solve(np.eye(2) * (20 - i), x[:2])[0]",
}
AROUND_A_FAULT = """
import math
table, mixed = dict.fromkeys(range(20), 1.5), [1.0] * 20 + [None]
def inner(i):
    x[0] += 1
    return rng.random() + {}
def outer(i):
    out.append(i)
    return 2 * inner(i)
"""


@pytest.mark.parametrize("where", ["the loop", "a callee"])
@pytest.mark.parametrize("error", FAULTS)
def test_an_error_in_mid_loop_is_pythons_own(error, where):
    loop = f"""
total = 0
try:
    for i in range(40):
        x[i] += 1
        total += rng.random() + {FAULTS[error] if where == "the loop" else "outer(i)"}
        done = i
finally:
    last = rng.random()"""
    scope = SCOPES[(list(FAULTS).index(error) + (where == "a callee")) % 2]
    plain = leaves(AROUND_A_FAULT.format(FAULTS[error]) + placed(loop, scope), 15)
    assert plain["the error"][0].__name__ == error


@pytest.mark.parametrize("state", ["warn", "raise"])
@pytest.mark.parametrize(
    "expression",
    [
        "big * big > 1",
        "min(big * big, 1.0)",
        "np.exp(-big * big)",
        "np.log(x[i] * (i != 20))",
        "x[i] / (i - 20)",
        "np.int64(2**62) * (1 + (i == 20))",
        "(x[:3] * big * big).min()",
    ],
)
def test_a_warning_comes_once_from_its_own_line(expression, state):
    source = f"""
def callee(i, big):
    x[i] += 1
    return {expression}
with np.errstate(all="{state}"):
    for i in range(40):
        big = np.float64(1e200 if i == 20 else 2.0)
        out.append({expression})
        out.append(callee(i, big))"""
    plain = leaves(source, 15 if state == "raise" else 35)
    if state == "raise":
        assert plain["the error"][0] is FloatingPointError
    else:
        assert {line for *_, line in plain["the warnings"]} == {4, 8}


def test_an_error_that_the_loop_catches_does_not_end_its_compiled_turns():
    loop = """
total = caught = 0
for i in range(40):
    try:
        x[i] += 1
        total += 1 / (i % 10)
    except ZeroDivisionError:
        caught += 1
    else:
        out.append(total)"""
    leaves(placed(loop, "a function"), 30)


@pytest.mark.parametrize("scope", SCOPES)
def test_ints_grow_past_64_bits_and_come_back(scope):
    loop = """
a, b, product = 0, 1, 1
for i in range(120):
    a, b = b, a + b
    product = product * 1000 if i % 10 else 1
    out.append((1 << i, -(2**63) + 50 - i, 3**i, -a // 7, product % 1001))"""
    leaves(placed(loop, scope), 60)


@pytest.mark.parametrize("turns", range(30, 36))
def test_a_name_ends_with_the_type_that_it_last_held(turns):
    source = f"""
single = x.astype(np.float32)
def main():
    for i in range({turns}):
        kind = i % 6
        value = i if kind == 0 else 0.5 if kind == 1 else x[i] if kind == 2 else single[i]
        if kind == 4:
            value = True
        if kind == 5:
            value = None
        else:
            out.append(value * 3)
    return value
result = main()"""
    assert agrees(source, data) >= 25


def test_a_local_that_no_turn_assigns_stays_unbound():
    source = """
def main():
    for i in range(40):
        if x[i] > 5:
            found = i
    return found
main()"""
    with no_failures():
        assert assert_same(source, data)["the error"][0] is UnboundLocalError
    assert compiled_turns() >= 35


CHANGES = {
    "a redefined function": "def step(value):\n    return value - 1",
    "a function with new defaults": "step.__defaults__ = (5,)",
    "a function with new code": "step.__code__ = (lambda value, by=1: value * by / 3).__code__",
    "a redefined class": "class Model:\n    rate = 7\n    def scaled(self, value):\n        return -value\n"
    "model = Model()",
    "a replaced method": "Model.scaled = lambda self, value: value + 100",
    "a method shadowed by an attribute": "setattr(model, 'scaled', step)",
    "a changed class attribute": "setattr(Model, 'rate', 0.25)",
    "an attribute of another type": "setattr(model, 'rate', np.float32(3))",
    "an attribute that becomes a property": "Model.rate = property(lambda self: len(out))",
    "a rebound global": "globals().update(offset=2j)",
    "a rebound array": "globals().update(x=np.arange(80)[::2])",
    "a shadowed builtin": "globals().update(max=min)",
}
CHANGING = """
class Model:
    rate = 2.0
    def scaled(self, value):
        return self.rate * value
def step(value, by=1):
    return value + by + offset
def change():
    exec(CHANGE, globals())
model, offset = Model(), 0.5
"""


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_on_the_next_turn(change):
    source = f"""CHANGE = {CHANGES[change]!r}{CHANGING}
def main():
    for i in range(40):
        out.append(step(model.scaled(max(x[0], 0.0))))
        if i == 20:
            change()
main()"""
    _, values = leaves(source, 18)["out"]
    assert values[20] != values[21]


def test_a_later_cell_does_not_run_the_code_of_old_definitions(notebook):
    cell = "%%dispatch fused --min-size 0\ntotal = 0\nfor i in range(50):\n    total += step(i) + box.get()"
    for factor, held in [(2, 1), (2, 1), (3, 1), (3, 0.5)]:
        notebook.run(f"def step(i):\n    return {factor} * i")
        notebook.run(f"class Box:\n    def get(self):\n        return {held}\nbox = Box()")
        before = compiled_turns()
        notebook.run(cell)
        assert repr(notebook.names["total"]) == repr(factor * 1225 + 50 * held)
        assert compiled_turns() - before >= 45


# These end by themselves only after many seconds, so that a missed interrupt fails and does not hang.
ENDLESS = {
    "a loop": "while before < 10**10:\n    before += 1\n    count[0] += 1\n    after += 1",
    "an inner loop": """
for _ in range(2):
    for _ in range(10**10):
        before += 1
        count[0] += 1
        after += 1""",
}
INTERRUPTERS = {
    "a timer": """
def handler(*_):
    if count[0] > 1000:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        raise KeyboardInterrupt
signal.signal(signal.SIGVTALRM, handler)
signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)""",
    "a thread": """
def watch():
    if count[0] > 1000:
        _thread.interrupt_main()
    elif "ended" not in globals():
        threading.Timer(0.01, watch).start()
watch()""",
}


@pytest.fixture
def timer():
    if not hasattr(signal, "setitimer"):
        pytest.skip("it needs POSIX's timers")
    handler = signal.getsignal(signal.SIGVTALRM)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, handler)


def interrupted(interrupter, definitions, call):
    return run_dispatched(f"""
import _thread, signal, threading
count = np.zeros(1, np.int64)
{definitions}
{INTERRUPTERS[interrupter]}
try:
{textwrap.indent(call, "    ")}
except KeyboardInterrupt:
    was_interrupted = True
finally:
    ended = True""")


@pytest.mark.usefixtures("timer")
@pytest.mark.parametrize("interrupter", INTERRUPTERS)
@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("loop", ENDLESS)
def test_an_interrupt_ends_a_compiled_loop_with_consistent_variables(loop, scope, interrupter):
    names = interrupted(interrupter, "out = []", placed(f"before = after = 0\n{ENDLESS[loop]}", scope))
    variables = names["out"][0] if names["out"] else names
    before, after = variables["before"], variables["after"]
    assert names["was_interrupted"] and type(before) is type(after) is int
    assert 10**10 > before >= names["count"][0] >= after >= max(1000, before - 1)
    assert compiled_turns()


@pytest.mark.usefixtures("timer")
def test_an_interrupt_ends_a_compiled_recursion():
    definitions = "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nout = []"
    loop = "for n in [10] * 20 + [47]:\n    count[0] = n * 30\n    out.append(fib(n))"
    names = interrupted("a timer", definitions, loop)
    assert names["was_interrupted"] and (names["n"], names["out"]) == (47, [55] * 20)
    assert compiled_turns() >= 15


@pytest.mark.parametrize("signal_to_stop", ["flags[1]", "stop", "state.stop", "items[0]"])
def test_another_thread_runs_and_its_stores_are_seen(signal_to_stop):
    names = run_dispatched(f"""
import threading
class State:
    pass
flags, stop, state, items, seen = np.zeros(2, np.int64), 0, State(), [0], set()
state.stop = 0
def watch():
    global stop
    seen.add(int(flags[0]))
    if len(seen) > 5:
        {signal_to_stop} = 1
    elif "n" not in globals():
        threading.Timer(0.001, watch).start()
def main():
    n = 0
    while not {signal_to_stop} and n < 10**10:
        n += 1
        flags[0] = n
    return n
watch()
n = main()""")
    assert len(names["seen"]) > 5 and names["n"] < 10**10
    assert compiled_turns() > names["n"] / 2
