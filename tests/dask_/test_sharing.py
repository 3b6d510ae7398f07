"""A large result in the hands of threads, of libraries and of Dask's own functions."""

import numpy as np
import pytest

from tests.dask_.support import assert_close, inputs, on_dask

LARGE = "d = np.abs(a[:, None] - b); v = np.linspace(0, 1, 2000)\n"

in_any_cell = pytest.mark.parametrize("run", [on_dask, exec])


def assert_same(run, source, before=""):
    """`source` runs in a later cell, and leaves its answer in `r`."""
    exec(f"{LARGE}{before}\n{source}", plain := {"np": np, **inputs()})
    run(source, ours := on_dask(LARGE + before, inputs()))
    for name in plain.keys() & {"r", "d", "v", "row", "column"}:
        assert_close(np.array(ours[name]), np.array(plain[name]), name)


@in_any_cell
@pytest.mark.parametrize(
    "store", ["d[i] = 1", "d[[i], [3]] = 9", "d[i] += 1", "d[i][2:] *= 3", "d[i].partition(39); d[i].sort()"]
)
def test_stores_from_threads_all_arrive(run, store):
    source = f"def fill(i): {store}\nwith ThreadPoolExecutor(4) as pool: list(pool.map(fill, range(16)))"
    assert_same(run, source, "from concurrent.futures import ThreadPoolExecutor; column = d[:, 3]")


@in_any_cell
@pytest.mark.parametrize("store", ["d[1] = x", "d[1][:] = x"])
def test_the_tasks_of_a_stored_array_may_read_the_target(run, store):
    own = "x = da.ones(40, chunks=20).map_blocks(lambda x: x + np.asarray(d[0])[0], meta=b[:0])"
    assert_same(run, f"import dask.array as da; {own}; {store}")


@in_any_cell
@pytest.mark.parametrize(
    "source",
    [
        "s = pd.Series(v); v *= 2; s[0] = 5",
        "s = pd.Series(v.astype(float, copy=False), name='s'); v *= 2",
        "s = pd.Series(v, copy=True); v *= 2; s[0] = 5",
        "s = pd.Series(v, copy=False); v *= 2",
        "s = pd.Index(v); v *= 2",
        "s = pd.array(v, dtype=float); v *= 2",
        "s = pd.Series(0, index=v).index; v *= 2",
        "s = pd.DataFrame(d); d *= 2; s.iloc[0, 0] = 5",
        "s = pd.DataFrame(d, copy=False); d *= 2",
        "s = pd.DataFrame({'v': v}); v *= 2; s.iloc[0, 0] = 5",
        "s = pd.DataFrame({'v': v}, copy=True); v *= 2; s.iloc[0, 0] = 5",
        "s = pd.DataFrame(index=range(2000)); s['v'] = v; v *= 2",
    ],
)
def test_pandas_copies_what_it_would_copy_of_an_ndarray(run, source):
    pytest.importorskip("pandas", minversion="3")
    assert_same(run, source + "; r = s.to_numpy()", "import pandas as pd")


IN_MEMORY_ORDER = [
    "r = e.ravel('K')",
    "r = np.ravel(e, order='a')",
    "r = e.flatten('K')",
    "r = e.reshape(-1, order='A')",
    "r = np.frombuffer(e.tobytes('A'))",
    "r = [float(x) for x in np.nditer(e)]",
]


@in_any_cell
@pytest.mark.parametrize("source", [*IN_MEMORY_ORDER, "r = np.array(e).ravel('K')"])
@pytest.mark.parametrize("e", ["d", "d.T", "d.reshape(4, 12, 40).transpose(1, 2, 0)[::-1, 1:]"])
def test_a_known_memory_order_is_followed(run, source, e):
    assert_same(run, source, f"e = {e}")


@in_any_cell
@pytest.mark.parametrize("source", IN_MEMORY_ORDER)
@pytest.mark.parametrize("e", ["d.T * 2", "np.zeros((48, 40), order='F')"])
def test_an_unknown_memory_order_is_an_error(run, source, e):
    with pytest.raises(ValueError, match="Name the order"):
        assert_same(run, source, f"e = {e}")
    assert_same(run, source, f"e = ({e}).copy()")
