"""A large result in the hands of threads, of libraries and of Dask's own functions."""

import numpy as np
import pytest

from tests.backends.dask_.support import assert_close, inputs, on_dask

LARGE = "d = np.abs(a[:, None] - b); v = np.linspace(0, 1, 2000)\n"

in_any_cell = pytest.mark.parametrize("run", [on_dask, exec])


def assert_same(run, source, before=""):
    """`source` runs in a later cell, and leaves its answer in `r`."""
    exec(f"{LARGE}{before}\n{source}", plain := {"np": np, **inputs()})
    run(source, ours := on_dask(LARGE + before, inputs()))
    for name in filter(plain.__contains__, ("r", "row", "column", "d", "v")):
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


@in_any_cell
@pytest.mark.parametrize(
    "source",
    [
        "da.store(da.ones((48, 40), chunks=20), d)",
        "da.ones((20, 40), chunks=10).store(d[1:], regions=(slice(5, 25),), lock=False)",
        "job = da.store([da.from_array(d.T * 2).T], [d], compute=False); r = np.array(d); da.compute(job)",
        "r = da.ones((48, 40), chunks=30).store(d, return_stored=True).compute()",
        "del row, column; w = np.require(d, requirements='W'); w[0] = 1; r = np.array(d); w[1:][0] = 2",
        "del column; np.require(d[1:], float, ['C', 'WRITEABLE'])[0] = 1",
        "np.add.at(row, [0], 1); r = float(np.nansum(d))",
        "np.add.at(row, [0], 1); np.add.at(column, [1], 2); d[0, 1] = 7",
        "np.add.at(row, [3], 1); del row; r = getattr(d, 'compute', d.copy)()",
        "np.add.at(np.asarray(d), (2, 3), 1); r = copy.copy(d)",
        "np.add.at(row, [0], 1); d[0][1] = 2",
    ],
)
def test_no_store_is_dropped(run, source):
    assert_same(run, source, "import copy, dask.array as da; d[0, 5] = np.nan; row = d[0]; column = d[:, 3]")


@in_any_cell
@pytest.mark.parametrize("copy", [True, False])
def test_scikit_learn_writes_in_place_when_asked_to(run, copy):
    pytest.importorskip("sklearn", minversion="1.5.1")
    assert_same(run, f"r = normalize(d, copy={copy})", "from sklearn.preprocessing import normalize")


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("np.add.at(row, [3], 1); np.add.at(column, [0], 1); d.sum()", "Store into the large result itself"),
        ("np.require(d, requirements='OW')", "Drop the requirement"),
        ("np.require(d, requirements='W')", "Store into the large result itself"),
        ("da.store(da.ones(d.shape), d, lock=False, scheduler='processes')", r"Write target\[\.\.\.\]"),
    ],
)
def test_a_store_that_cannot_arrive_is_an_error(source, advice):
    names = on_dask(LARGE + "import dask.array as da; row = d[0]; column = d[:, 3]", inputs())
    with pytest.raises((TypeError, ValueError), match=advice):
        exec(source, names)


@in_any_cell
@pytest.mark.parametrize(
    "source",
    [
        "x = da.from_array(d, chunks=20); r = x.chunks[1]",
        "x = da.from_array(d); x[0] = 1; r = x.sum(axis=0).compute()",
        "r = da.asarray(d).sum().compute()",
        "x = da.asanyarray(d); x += 1; r = x.max().compute()",
        "r = da.array(d).mean().compute()",
        "r = da.asarray(d, chunks=7).numblocks",
    ],
)
def test_a_dask_array_made_from_a_large_result_is_the_users_own(run, source):
    assert_same(run, source, "import dask.array as da")


@in_any_cell
@pytest.mark.parametrize(
    "source",
    [
        "np.random.seed(0); r = np.random.permutation(v)",
        "r = np.random.default_rng(0).permutation(v[1:])",
        "r = np.random.default_rng(0).permutation(d)",
        "r = [np.shares_memory(d, x) for x in (d, d.T, d[0], d[0][:0], np.asarray(d)[1:], v, b)]",
        "d[0, :3] = np.nan; np.nan_to_num(d[0], copy=False)",
        "d[0, :3] = np.nan; np.nan_to_num(d[0], False, 7)",
        "r = [ord(c) for c in f'{d.mean():.3f} {(d > 0.5).sum()} {round(d.sum())} {round(d.sum(), 2)}']",
    ],
)
def test_code_that_asks_about_memory_or_scalars(run, source):
    assert_same(run, source)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("d.flat", "Index x.reshape"),
        ("d.flat = 1", "Index x.reshape"),
        ("d.flags", "Load a copy"),
        ("d.strides", "Load a copy"),
        ("d.shape = (-1,)", "Write x = x.reshape"),
        ("np.random.default_rng(0).random(out=d)", "Drop `out`"),
    ],
)
def test_an_error_says_what_to_do(source, advice):
    with pytest.raises((AttributeError, TypeError), match=advice):
        on_dask(LARGE + source, inputs())
