"""No code reads or writes stale memory. The simulated device poisons it, so a missed barrier shows."""

import pytest

from nbdispatch.runtime.device.residency import Residency
from tests import snippets
from tests.notebooks import ops_on
from tests.oracle import SIMULATED, assert_same

SNIPPETS = snippets.read("barriers")


@pytest.mark.parametrize("scope", [str, snippets.in_function], ids=["top level", "function"])
@pytest.mark.parametrize("name", SNIPPETS)
def test_unseen_code_finds_current_data(name, scope):
    assert assert_same(scope(SNIPPETS[name] + "after = a * 2 + 1\n"), **SIMULATED)["the error"] is None
    assert {"multiply", "to_host"} <= ops_on("simulated")


@pytest.mark.parametrize(
    ("guard", "name"),
    [
        ("before_call", "a foreign call"),
        ("before_next", "each item of a foreign iterator"),
        ("before_use", "formatting"),
        ("before_test", "truth"),
        ("before_store", "subscripts"),
        ("barrier", "a property"),
    ],
)
def test_removing_a_barrier_is_caught(guard, name, monkeypatch):
    real = getattr(Residency, guard)

    def only_at_the_end(table, place, *values):
        return None if place else real(table, place, *values)

    monkeypatch.setattr(Residency, guard, only_at_the_end)
    with pytest.raises(AssertionError, match="nan"):
        assert_same(SNIPPETS[name], **SIMULATED)
