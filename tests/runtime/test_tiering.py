"""Generated programs under `auto`, hurried through its phases: as written, unplanned and planned."""

from collections import Counter

import pytest

import nbdispatch as nd
from nbdispatch import reasons
from tests import snippets
from tests.interleavings import interleaving
from tests.oracle import AUTO, assert_same, hurried
from tests.programs import Program, Resized, Stencil, repeated

PYTHON, ERRORS = snippets.read("python"), snippets.read("errors")
pytestmark = pytest.mark.usefixtures("in_a_hurry")


@pytest.fixture
def in_a_hurry():
    with hurried():
        yield


def phases():
    seen = Counter()
    for row in nd.stats().to_records():
        seen["fused"] += row["backend"] == "fused"
        seen["unplanned"] += row["reason"].startswith(reasons.NOT_WORTH_PLANNING.text)
        seen["as written"] += "(sampled" in row["reason"]
    return +seen


@pytest.mark.parametrize("kind", [Program, Resized, Stencil])
def test_expressions_in_a_loop(kind):
    seen = Counter()
    for seed in range(7000, 7080):
        program = kind(seed)
        assert_same(program.source if kind is Resized else repeated(program.source), program.names, **AUTO)
        seen.update(phases().keys())
    assert min(seen[phase] for phase in ("fused", "unplanned", "as written")) >= 10, seen


@pytest.mark.parametrize("scope", [str, snippets.in_function], ids=["top level", "function"])
def test_statements_views_and_foreign_code_in_a_loop(scope):
    seen = Counter()
    for seed in range(100):
        assert assert_same(scope(interleaving(seed, turns=8)), **AUTO)["the error"] is None
        seen.update(phases().keys())
    assert min(seen[phase] for phase in ("fused", "unplanned", "as written")) >= 20, seen


@pytest.mark.parametrize("scope", [str, snippets.in_function], ids=["top level", "function"])
def test_pythons_semantics_and_errors(scope):
    seen = Counter()
    for source in (*PYTHON.values(), *ERRORS.values()):
        assert_same(scope(source), **AUTO)
        seen.update(phases().keys())
    assert seen["fused"] and seen["unplanned"] and seen["as written"], seen
