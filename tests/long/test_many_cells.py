"""Caches and stats stay bounded over 10,000 cells: `pytest tests/long/test_many_cells.py`."""

import gc
import sys

import pytest

from tests.notebooks import calls, rows

CELL = """
def f{n}(v):
    return np.sqrt(v * {n}).sum()
y = [f{n}(x[: {n} + 2] + 1) for _ in range(2)]
del f{n}
"""


def growth(notebook, header, first, last):
    """In memory blocks. IPython keeps each cell's text, so the same cells run plain are the baseline."""
    gc.collect()
    before = sys.getallocatedblocks()
    for n in range(first, last):
        notebook.run(header + "\n" * (n % 500) + CELL.format(n=n))
    gc.collect()
    return sys.getallocatedblocks() - before


@pytest.mark.parametrize("policy", ["fused", "gpu --simulate"])
def test_ten_thousand_cells(arrays, policy):
    header = f"%%dispatch {policy} --min-size 0\n"
    growth(arrays, header, 0, 6000)
    count = len(rows())
    ours, plain = growth(arrays, header, 6000, 10_000), growth(arrays, "", 10_000, 14_000)
    assert ours - plain < 4000 * 10
    assert len(rows()) == count and calls(op="sqrt") == 20_000
