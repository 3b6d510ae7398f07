"""Run a program with every loop compiled at once, and tell what the compiler did."""

import contextlib
import logging

import nbdispatch as nd
from tests.oracle import assert_same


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
