"""Programs that could tell compiled code from the interpreter: by identity, order, aliases or errors."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.compiler.support import agrees, assert_stays_compiled, compiled_turns, run_dispatched

_, *PARTS = re.split(r"(?m)^# %% (.+)\n", Path(__file__).with_name("corners.txt").read_text())
CORNERS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
NEVER_COMPILED = {
    "an update of a big-endian array is in place",
    "closures of one def are not recursion",
    "a generator with a method of its own",
    "starred arguments are taken in their turn",
    "a property falls back to __getattr__",
}


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_agrees(name):
    assert bool(agrees(CORNERS[name])) == (name not in NEVER_COMPILED)


@pytest.mark.parametrize(
    "data", ["[1.5, np.nan] * 100", "[1.5, float('nan')] * 100", "np.array([1.5, np.nan] * 100)"]
)
def test_data_with_nans_stays_compiled(data):
    assert_stays_compiled(
        f"data, total, kept, copy, last = {data}, 0, [], np.zeros(TURNS), np.nan\n"
        "for i, x in enumerate(data):\n"
        "    total += 0 if math.isnan(x) or np.isnan(last) else x * last\n"
        "    copy[i] = x if i % 3 else np.nan\n"
        "    kept.append(x)\n"
        "    last = max(x, 1.0) if i % 2 == 0 else 2.0\n"
        "missing = kept.count(np.nan)"
    )


def test_dropped_lists_do_not_pile_up():
    run_dispatched("for i in range(3): pass")
    tracemalloc.start()
    try:
        run_dispatched("a = [1.5] * 50_000\nfor i in range(500):\n    b = a.copy()\n    b[0] = i")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert compiled_turns() > 400 and peak < 50 * 50_000 * np.dtype(np.intp).itemsize
