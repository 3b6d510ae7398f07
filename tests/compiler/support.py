"""Run a program with every loop compiled at once, and tell what the compiler did."""

import contextlib
import logging
import math
import weakref
from collections import Counter
from unittest import mock

import nbdispatch as nd
from nbdispatch.compiler.context import PAUSED
from nbdispatch.compiler.machine import CompiledLoop
from nbdispatch.rewrite.compilations import Compilations
from nbdispatch.runtime.stats import ledgers
from nbdispatch.runtime.verify import loops
from tests.notebooks import rows
from tests.oracle import assert_same, observe

EAGER = {"policy": "fused", "min_size": 0}
TURNS, FEW = 200, 10


def compiled_turns():
    return sum(row["calls"] for row in nd.stats().to_records() if row["backend"] == "compiled")


@contextlib.contextmanager
def no_failures():
    """A failure inside the compiler leaves the result right, so it is looked for in the log."""
    log, failures = logging.getLogger("nbdispatch"), []
    handler, level = logging.Handler(), log.level
    handler.emit = lambda record: record.msg.startswith("compiling") and failures.append(record.exc_info[1])
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    if failures:
        raise AssertionError("the compiler failed") from failures[0]


def agrees(source, make_names=dict, **settings):
    """Asserts that it does, and gives the number of compiled turns."""
    with no_failures():
        assert_same(source, make_names, **settings)
    return compiled_turns()


@contextlib.contextmanager
def exits():
    """Gives a list of what made compiled code leave. Leaving only to count its turns has no obstacle."""
    obstacles, resumption = [], Compilations.resumption

    def spy(self, visit, stop, make_hook):
        way_out = stop.code.exits[stop.exit]
        if way_out.obstacle not in ("", PAUSED):
            obstacles.append(f"line {way_out.line}: {way_out.obstacle}")
        return resumption(self, visit, stop, make_hook)

    with mock.patch.object(Compilations, "resumption", spy):
        yield obstacles


@contextlib.contextmanager
def links():
    """Gives a list with a weak reference to each loop for which machine code is made."""
    made, link = [], CompiledLoop.link
    with mock.patch.object(CompiledLoop, "link", lambda self: (link(self), made.append(weakref.ref(self)))):
        yield made


def assert_stays_compiled(source, make_names=dict, turns=TURNS, **settings):
    """One of its loops has so many turns. A few may leave, to teach the compiler another type."""
    with exits() as obstacles, no_failures():
        plain = assert_same(source, lambda: {"TURNS": turns, "math": math, **make_names()}, **settings)
    assert not plain["the error"]
    assert len(obstacles) <= FEW, Counter(obstacles)
    counts = [row["calls"] for row in rows(backend="compiled")]
    assert any(abs(count - turns) <= FEW for count in counts), counts


@contextlib.contextmanager
def notes():
    """Gives a list that afterwards has the reasons of what a summary would remark on."""
    found, ledger = [], ledgers.open_ledger()
    try:
        yield found
    finally:
        ledgers.close_ledger(ledger)
        found += [key.reason for key in ledger.rows if not key.op]


@contextlib.contextmanager
def loop_verdicts():
    """Gives a list of what `--verify` says of compiled loops. A summary does not tell those from ops."""
    verdicts, note = [], loops.note
    with mock.patch.object(loops, "note", lambda place, text: (verdicts.append(text), note(place, text))[1]):
        yield verdicts


def run_dispatched(source, **settings):
    """For a program that plain Python cannot repeat. Gives its names."""
    names = {}
    with no_failures():
        seen = observe(f"{source}\n__keep__(globals())", {"__keep__": names.update}, EAGER | settings)
    assert not seen["the error"]
    return names
