"""Each notebook in cases/ guards against one kind of fault, and runs the same plain and dispatched."""

from functools import cache
from pathlib import Path

import pytest

from examples.benchmarks.cells import WORKLOADS
from tests.replay import replay

CASES = sorted((Path(__file__).parent / "cases").glob("*.py"))
HEADERS = {"fused": "fused --min-size 0", "simulated": "gpu --simulate --min-size 0"}

plain = cache(lambda path: replay(path)[0])


@pytest.fixture(scope="module", autouse=True)
def imported_once():
    """So that each forked child need not."""
    import matplotlib.pyplot  # noqa: F401
    import pandas  # noqa: F401
    import scipy.special  # noqa: F401
    import sklearn.linear_model  # noqa: F401


def stats_of_agreeing_run(path, header):
    seen, records = replay(path, header)
    assert seen == plain(path)
    assert all(record["reason"] for record in records)
    return records


@pytest.mark.parametrize("backend", HEADERS)
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_case_agrees(path, backend):
    records = stats_of_agreeing_run(path, HEADERS[backend])
    assert any(record["backend"] == backend for record in records)


@pytest.mark.parametrize(
    ("header", "backend", "share"), [("fused", "fused", 0.5), ("gpu --simulate", "simulated", 0.95)]
)
@pytest.mark.parametrize("path", sorted(WORKLOADS.glob("fast/*.py")), ids=lambda path: path.stem)
def test_a_fast_workload_agrees_and_has_its_bytes_on_the_backend(path, header, backend, share):
    ops = [r for r in stats_of_agreeing_run(path, header) if r["op"] not in ("to_device", "to_host")]
    assert sum(r["bytes"] for r in ops if r["backend"] == backend) >= share * sum(r["bytes"] for r in ops) > 0


@pytest.mark.parametrize("path", sorted(WORKLOADS.glob("[os]*/*.py")), ids=lambda path: path.stem)
def test_a_workload_with_little_to_gain_agrees(path):
    records = stats_of_agreeing_run(path, "auto")
    assert bool(records) == (path.stem != "plain_python")


def test_the_heat_plate_moves_once_each_way():
    _, records = replay(WORKLOADS / "fast" / "heat_plate.py", "gpu --simulate")
    copies = sorted((r["op"], r["calls"], r["bytes"]) for r in records if r["op"].startswith("to_"))
    assert copies == [("to_device", 1, 1200 * 1200 * 8), ("to_host", 1, 1200 * 1200 * 8)]
