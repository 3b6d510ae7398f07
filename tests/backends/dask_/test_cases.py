"""The notebooks in cases/ that lower the largest result, under the policy dask."""

from pathlib import Path

import numpy as np
import pytest

from examples.benchmarks.cells import read_cells, typed
from tests.backends.dask_.support import assert_close
from tests.notebooks import Notebook, ops_on

NAMES = ["argmax_first_tie", "masked_stores_into_large", "percentiles_of_large", "statistics_of_large_arrays"]


def run(name, header):
    import dask

    with Notebook() as notebook, dask.config.set({"array.chunk-size": "700kB"}):
        cells = read_cells(Path(__file__).parents[2] / "cases" / f"{name}.py")
        ran = [notebook.attempt(typed(source, is_marked and header)) for source, is_marked in cells]
        kinds = np.ndarray | np.generic | tuple | dask.array.Array
        values = {key: value for key, value in notebook.names.items() if isinstance(value, kinds)}
        return [(cell.printed, repr(cell.error)) for cell in ran], values


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_case_agrees(name, no_loading):
    expected, plain = run(name, None)
    seen, ours = run(name, "dask --min-size 0")
    assert seen == expected and ours.keys() == plain.keys() and ops_on("dask")
    for key, value in plain.items():
        assert_close(ours[key], value, key)
