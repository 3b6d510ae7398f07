"""Each notebook in cases/ guards against one kind of fault, and runs the same plain and dispatched."""

from pathlib import Path

import pytest

from examples.benchmarks.cells import WORKLOADS
from nbdispatch.ops.tables import words
from tests.oracle import hurried
from tests.replay import replay

CASES = sorted((Path(__file__).parent / "cases").glob("*.py"))
HEADERS = {"fused": "fused --min-size 0", "simulated": "gpu --simulate --min-size 0"}
# Their time goes to single elements, pandas or plain Python, which these backends do not take.
NO_ARRAY_WORK = words("""
    cell_docstring loop_scalar_kinds loop_variable_afterwards pandas_nullable_columns
""")
LEFT_TO_NUMPY = {
    "simulated": NO_ARRAY_WORK
    | words("pandas_chained_assignment pandas_label_alignment pandas_million_rows"),
    "fused": NO_ARRAY_WORK
    | words("""
        element_stores_on_device loop_big_integers loop_negative_indices loop_random_streams
        loop_remainder_signs loop_zero_division
    """),
}
OTHER_JOBS = {
    "image_pipeline": "median",
    "mc_options": "random.standard_normal",
    "pandas_columns": "arcsin",
    "scipy_callbacks": "log",
    "spectral_vorticity": "fft.ifft2",
    "xarray_climate": "nanstd",
}

plain = {}


@pytest.fixture(scope="module", autouse=True)
def imported_once():
    """So that each forked child need not."""
    import matplotlib.pyplot  # noqa: F401
    import pandas  # noqa: F401
    import scipy.special  # noqa: F401
    import sklearn.linear_model  # noqa: F401
    import xarray  # noqa: F401


def stats_of_agreeing_run(path, header):
    if path not in plain:  # called from the same depth, which a case can measure
        plain[path] = replay(path)[0]
    seen, records = replay(path, header)
    assert seen == plain[path]
    assert all(record["reason"] for record in records)
    return records


@pytest.mark.parametrize(
    ("path", "backend"),
    [pytest.param(path, backend, id=f"{path.stem}-{backend}") for path in CASES for backend in HEADERS],
)
def test_a_case_agrees(path, backend):
    records = stats_of_agreeing_run(path, HEADERS[backend])
    assert any(record["backend"] == backend for record in records) == (
        path.stem not in LEFT_TO_NUMPY[backend]
    )
    if path.stem.startswith(("loop_", "element_")) and backend == "fused":
        assert any(record["backend"] == "compiled" for record in records)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_case_agrees_under_auto(path):
    with hurried():
        stats_of_agreeing_run(path, "auto")


@pytest.mark.parametrize("path", sorted(WORKLOADS.glob("more/*.py")), ids=lambda path: path.stem)
def test_a_workload_from_another_field_agrees_under_auto(path):
    with hurried():
        assert any(record["backend"] == "fused" for record in stats_of_agreeing_run(path, "auto"))


@pytest.mark.parametrize(
    ("header", "backend", "share"), [("fused", "fused", 0.5), ("gpu --simulate", "simulated", 0.95)]
)
@pytest.mark.parametrize("path", sorted(WORKLOADS.glob("fast/*.py")), ids=lambda path: path.stem)
def test_a_fast_workload_agrees_and_has_its_bytes_on_the_backend(path, header, backend, share):
    ops = [r for r in stats_of_agreeing_run(path, header) if r["op"] not in ("to_device", "to_host")]
    assert sum(r["bytes"] for r in ops if r["backend"] == backend) >= share * sum(r["bytes"] for r in ops) > 0


@pytest.mark.parametrize("path", sorted(WORKLOADS.glob("[os]*/*.py")), ids=lambda path: path.stem)
def test_a_workload_with_little_to_gain_agrees(path):
    assert stats_of_agreeing_run(path, "auto")


OF_LOOPS = [path for path in sorted(WORKLOADS.glob("[lru]*/*.py")) if path.stem not in OTHER_JOBS]


@pytest.mark.parametrize(("name", "op"), OTHER_JOBS.items())
def test_a_whole_job_agrees_and_has_its_main_op_on_the_engine(name, op):
    records = stats_of_agreeing_run(WORKLOADS / "real" / f"{name}.py", "auto")
    assert (op, "fused") in {(record["op"], record["backend"]) for record in records}


@pytest.mark.parametrize("path", OF_LOOPS, ids=lambda path: path.stem)
def test_a_workload_of_loops_agrees_and_is_compiled(path):
    stats_of_agreeing_run(path, "auto")
    records = stats_of_agreeing_run(path, "auto --min-size 0")  # or the clock would decide
    assert any(record["backend"] == "compiled" for record in records)


def test_the_heat_plate_moves_once_each_way():
    _, records = replay(WORKLOADS / "fast" / "heat_plate.py", "gpu --simulate")
    copies = sorted((r["op"], r["calls"], r["bytes"]) for r in records if r["op"].startswith("to_"))
    assert copies == [("to_device", 1, 1200 * 1200 * 8), ("to_host", 1, 1200 * 1200 * 8)]
