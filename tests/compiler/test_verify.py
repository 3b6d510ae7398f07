"""`--verify` runs some turns twice. That must leave no trace, and must catch wrong code."""

import math
import operator

import pytest

from nbdispatch import reasons
from nbdispatch.compiler import arithmetic
from nbdispatch.runtime.verify import loops
from tests.compiler.support import TURNS, agrees, compiled_turns, loop_verdicts
from tests.compiler.test_reach import LOOPS, data

VERIFY = "%%dispatch fused --min-size 0 --verify"
KINDS = [
    "aliases", "enumerate and zip", "reversed", "while, continue, break and else", "data that is not finite",
    "tuples and nested lists", "dict entries", "methods and attributes", "closures, lambdas and globals",
    "a comprehension", "Generator", "np.random", "random", "a filter", "swapped buffers",
]  # fmt: skip
CONTAINERS = {
    "collections": """
import collections, heapq
queue, seen, heap = collections.deque([0], 5), {1, 5, 90}, []
groups, counts = collections.defaultdict(list), collections.Counter()
for i in range(TURNS):
    queue.append(i)
    groups[i in seen].append(i)
    heapq.heappush(heap, xs[i])
    counts[i % 7] += 1
    if i % 3 == 0:
        out.append((queue.popleft(), heapq.heappop(heap)))
last = list(queue), list(seen)""",
    "slots": """
class Point:
    __slots__ = ("at", "before")
point = Point()
point.at = point.before = 0.0
for item in xs:
    point.before = point.at
    point.at += item
last = point.at, point.before""",
    "the items of a dict": """
table = dict(enumerate(xs))
for key, item in table.items():
    table[key] = item * 2""",
    "the keys of a dict with gaps": """
table = dict(enumerate(xs))
del table[0], table[2], table[5]
for key in table:
    out.append(table[key])""",
    "the values of a dict": "for item in dict(enumerate(xs)).values():\n    out.append(item * 2)",
    "an outer loop over a dict with gaps": """
table = dict(enumerate(xs[:12]))
del table[0], table[2]
for key in table:
    print(key)
    for i in range(20):
        table[key] += i""",
    "a dict that loses and gains keys": """
table = dict(enumerate(xs[:5]))
for i in range(TURNS):
    table[i + 5] = table.pop(i + 2) + 1""",
    "bound methods": """
push, draw = out.append, np.random.default_rng(0).random
for i in range(TURNS):
    push(draw())""",
    "the members of a set": "total = 0\nfor k in set(range(0, 7 * TURNS, 7)):\n    total = total * 0.5 + k",
    "a list that grows": "todo = [0]\nfor n in todo:\n    if n < TURNS:\n        todo.append(n + 1)",
    "the rows of an array": "for row in x.reshape(-1, 2):\n    row += 1",
    "a shuffle": "random.seed(1)\nfor i in range(TURNS):\n    random.shuffle(xs)\nlast = random.random()",
}


def names():
    return {"TURNS": TURNS, "math": math, **data()}


@pytest.mark.parametrize("kind", [*KINDS, *CONTAINERS])
def test_a_right_loop_is_verified_and_leaves_what_plain_python_does(kind):
    with loop_verdicts() as verdicts:
        agrees((LOOPS | CONTAINERS)[kind], names, verify=True)
    assert {*verdicts} == {reasons.VERIFIED}


def test_the_summary_says_verified(notebook):
    cell = "\ntotal = 0\nfor i in range(100_000):\n    total += i"
    assert "Verified" in notebook.run(VERIFY + cell).summary
    assert notebook.names["total"] == 4_999_950_000 and compiled_turns()
    assert "Verified" not in notebook.run(f"{VERIFY} --no-compile{cell}").summary


def test_an_outer_loop_over_a_deque_sees_no_change():
    source = """
import collections
queue = collections.deque(xs[:5])
for item in queue:
    print(item)
    for i in range(20):
        out.append(item * len(queue))"""
    with loop_verdicts() as verdicts:
        agrees(source, names, verify=True)
    assert reasons.VERIFIED in verdicts and reasons.MISMATCH not in {verdict.row for verdict in verdicts}


def test_a_print_happens_once():
    source = "for i in range(30):\n    x[i] += 1\n    if i % 2:\n        print(i, x[i])"
    with loop_verdicts() as verdicts:
        agrees(source, names, verify=True)
    assert {*verdicts} == {reasons.VERIFIED}


@pytest.fixture
def wrong_products(monkeypatch):
    """Compiled code adds floats that it should multiply."""
    right = arithmetic._of_floats
    monkeypatch.setattr(
        arithmetic,
        "_of_floats",
        lambda c, op, *rest: right(c, operator.add if op is operator.mul else op, *rest),
    )


@pytest.mark.usefixtures("wrong_products")
@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("value = i * 0.3", "value"),
        ("x[i] = i * 0.3", "data that it changes"),
        ("items.append(i * 0.3)", "data that it changes"),
        ("table[i] = i * 0.3", "data that it changes"),
        ("box.value = i * 0.3", "data that it changes"),
        ("keep(i * 0.3)", "kept"),
        ("if i * 0.3 > 0.2 + i: rng.random()", "data that it changes"),
    ],
)
def test_wrong_code_is_a_mismatch(notebook, statement, named):
    notebook.run("""
class Box:
    pass
def keep(value):
    global kept
    kept = value
x, items, table, box, rng = np.zeros(30), [], {}, Box(), np.random.default_rng(0)
box.value = kept = 0.0""")
    summary = notebook.run(f"{VERIFY} --quiet\nfor i in range(30):\n    {statement}").summary
    assert f"Mismatch at line 2: the compiled loop gave another value than Python for {named}," in summary
    assert "Verified" not in summary


@pytest.mark.usefixtures("wrong_products")
def test_wrong_code_for_a_local_is_a_mismatch(notebook):
    notebook.run("def work():\n    n = 0\n    while n < 30:\n        n += 1\n        value = n * 0.3")
    assert "another value than Python for value," in notebook.run(f"{VERIFY}\nwork()").summary


def test_a_loop_whose_items_cannot_be_taken_twice_says_so(notebook):
    notebook.run("import itertools")
    ran = notebook.run(
        f"{VERIFY}\ntotal = 0\nfor a, b in itertools.product(range(9), range(9)):\n    total += a * b"
    )
    assert notebook.names["total"] == 1296 and compiled_turns()
    assert "Line 3 is a compiled loop that was not verified: its items cannot be taken twice." in ran.summary
    assert "Verified" not in ran.summary


@pytest.mark.parametrize("add", ["seen.add", "add"])
def test_a_loop_that_changes_a_set_keeps_its_order_and_says_so(add):
    source = f"""
seen = set(range(0, 900, 9))
add = seen.add
for i in range(TURNS):
    {add}(i * 37 % 1001)
    out.append(seen.pop())
last = list(seen)"""
    with loop_verdicts() as verdicts:
        assert agrees(source, names, verify=True)
    assert {verdict.row for verdict in verdicts} == {reasons.LOOP_NOT_VERIFIED}


def test_a_loop_that_reaches_too_much_says_so(notebook, monkeypatch):
    monkeypatch.setattr(loops, "_MOST_OBJECTS", 20)
    notebook.run("table = [[0] for _ in range(50)]")
    ran = notebook.run(f"{VERIFY}\nfor i in range(50):\n    table[i][0] += i")
    assert notebook.names["table"] == [[i] for i in range(50)] and compiled_turns()
    assert "was not verified: it reaches too many objects." in ran.summary
