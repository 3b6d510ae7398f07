"""Seeded random source text, compared with plain NumPy. `tests/long/fuzz.py` tries many more seeds."""

from collections import Counter

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch import reasons
from tests import snippets
from tests.interleavings import interleaving
from tests.notebooks import calls
from tests.oracle import AUTO, SIMULATED, VARIANTS, assert_same
from tests.programs import Program, Resized, Stencil

SETTINGS = {
    "fused": ("fused", {}),
    "unfused": ("fused", {"fuse": False}),
    "three threads": ("fused", {"threads": 3}),
    "simulated": ("simulated", SIMULATED),
}


@pytest.mark.parametrize("batch", range(4))
@pytest.mark.parametrize("name", SETTINGS)
def test_expressions_over_dtypes_shapes_and_layouts(name, batch):
    (backend, settings), work = SETTINGS[name], Counter()
    for number in range(100):
        program = Program(1000 * list(SETTINGS).index(name) + 100 * batch + number)
        assert_same(program.source, program.names, **settings)
        work.update({backend: calls(backend=backend), "all": calls()})
    assert work[backend] > work["all"] / 2


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", [Resized, Stencil])
def test_changing_shapes_and_overlapping_stencils(kind, threads):
    work = Counter()
    for seed in range(1000 * threads, 1000 * threads + 100):
        program = kind(seed)
        assert_same(program.source, program.names, threads=threads)
        work.update(fused=calls(backend="fused"), all=calls())
    assert work["fused"] > work["all"] / 2


@pytest.mark.parametrize("min_size", [0, 50])
@pytest.mark.parametrize("scope", [str, snippets.in_function], ids=["top level", "function"])
@pytest.mark.parametrize("backend", VARIANTS)
def test_statements_views_and_foreign_code_interleaved(backend, scope, min_size):
    accelerated = 0
    for seed in range(100):
        seen = assert_same(scope(interleaving(seed)), **VARIANTS[backend], min_size=min_size)
        assert seen["the error"] is None
        accelerated += calls(backend=backend)
    assert accelerated > 500


@pytest.mark.parametrize(
    "source",
    [
        "x = np.array([1.0, np.nextafter(1, 2) if dispatched() else 1])",
        "x = np.array([-0.0 if dispatched() else 0.0])",
        "x = np.ones((2, 2), order='F' if dispatched() else 'C')",
        "x = np.ones(2) / (0 if dispatched() else 1) > 0",
        "print(dispatched())",
        "assert dispatched()",
    ],
)
def test_the_oracle_can_fail(source):
    with pytest.raises(AssertionError, match="plain, dispatched"):
        assert_same(source, lambda: {"dispatched": lambda: nd.get_policy() == "fused"})


@pytest.mark.parametrize(
    "source",
    [
        "np.log(big) + np.sqrt(row)",
        "np.log(big) * 2 + np.sqrt(big - 1).sum() + 1 / big",
        "np.where(np.log(big) > 0, 1 / (row + 1), np.sqrt(row))",
        "np.log(big) + (np.sqrt(big - 1) + (1 / big).max(axis=0)).min()",
    ],
)
@pytest.mark.parametrize("backend", VARIANTS)
def test_a_kernel_that_runs_ahead_warns_in_its_turn(source, backend):
    seen = assert_same(source, lambda: {"big": np.zeros((3, 50)), "row": -np.ones(50)}, **VARIANTS[backend])
    assert len(seen["the warnings"]) > 1 and calls(op="log", backend=backend) == 1


@pytest.mark.parametrize("store", ["z = ", "z = big.copy()\nz[:] = ", "z = big.copy()\nz += "])
def test_an_op_that_is_left_to_numpy_late_warns_at_its_own_line(store):
    source = f"{store}(\n    np.log(big)\n    + 1 / big\n    + np.clip(\n        big - 1, 0, 1\n    ) / 0\n)"
    seen = assert_same(source, lambda: {"big": np.zeros(50)}, **AUTO)
    assert len({line for *_, line in seen["the warnings"]}) == 3
    assert calls(op="log", reason=reasons.NOT_WORTH_PLANNING) == 1
