"""A store into a large result or a view of one shows in all the others, or raises."""

import gc
import weakref

import numpy as np
import pytest

from tests.backends.dask_.support import assert_agrees, assert_close, inputs, on_dask

LARGE = "d = np.abs(a[:, None] - b)\n"


@pytest.mark.parametrize(
    "source",
    [
        "d[0][1] = 2; d[:, 3][5:9] += 1; d[1:][1:][0][0] = 7; d[2, 2, ...][...] = 4",
        "v = d[2:]; v += 1; w = v[::-1].T; w[3] = 0; d *= 2",
        "row = d[3]; column = d[:, 5]; part = row[2:]; d += 1; row[5] = 9; part *= 2; column[0] = 3",
        "t = d.T; flat = d.ravel(); cube = d.reshape(4, 12, 40); t[0] = 1; flat[::3] = 2; cube[1] += 3",
        "whole = np.asarray(d); d[0] = 1; whole[1] = 2; own = np.array(d); own[2] = 3",
        "diagonal = d.diagonal(); wide = np.broadcast_to(d, (2, 48, 40)); np.fill_diagonal(d, 9.0)",
        "z = d * 1j; re = z.real; im = z.imag; z += 1; im[2:] = 5",
        "top, bottom = np.split(d, 2); top[:] = bottom; bottom += 1",
        "for row in d[:2], d[2:]:\n row -= 1\nfor row in d.reshape(2, -1):\n row *= 2\ndel row",
        "flat = d.T.ravel(); gaps = d[:, 1:].reshape(-1); few = d[:, 0].ravel(); d += 1; flat += 2; few += 3",
        "e = d[d > 0]; f = d[[0] * 40]; g = d.astype(float); h = +d; j = np.roll(d, 0); x = d[0, 0]; d += 1",
        "flat = (d.T * 2).ravel(); flat[0] = 1; few = np.sort(d)[0]; few.sort()",
        "np.add(d[0], 1, out=d[1]); d[2].fill(3); np.copyto(d[3], b); d[4] = d[4][::-1]",
        "np.add.at(d[0], [1, 1], 5); d[1].sort(); np.fill_diagonal(d[:3, :3], 7); np.negative(b, d[5])",
        "def bump(x):\n x[0] += 1\nbump(d[5:])",
    ],
)
def test_views_share_their_values(source):
    assert_agrees(LARGE + source, min_size=1900)


@pytest.mark.parametrize("policy", [None, "auto"])
@pytest.mark.parametrize(
    "source",
    [
        "d[0][1] = 2; v = d[2:]; v += 1; same = d; d[d > 0.5] += 1",
        "np.fill_diagonal(d, 9.0); np.putmask(d, d < 0.1, 0); np.sqrt(d, out=d); d.sort()",
        "p = np.percentile(d, [50, 90, 99]); s = d.sum(); t = s; s += 1; q = d / d.max()",
    ],
)
def test_a_later_cell_has_numpys_answers_too(source, policy):
    exec(LARGE + "row = d[0]\n" + source, plain := {"np": np, **inputs()})
    ours = on_dask(LARGE + "row = d[0]", inputs())
    on_dask(source, ours, policy=policy) if policy else exec(source, ours)
    for name in plain.keys() - {"np", "__builtins__"}:
        assert_close(ours[name], plain[name], name, largest=0)


def test_a_write_that_we_cannot_see_is_an_error():
    from scipy import ndimage

    names = on_dask(LARGE + "row = d[0]", inputs())
    for statement in (
        "row[0] = 1",
        "row += 1",
        "np.asarray(d)[0] = 1",
        "d.byteswap(True)",
        "d.view('i8')[0] = 1",
    ):
        with pytest.raises(ValueError, match="read-only"):
            exec(statement, names)
    with pytest.raises((ValueError, RuntimeError, TypeError)):
        ndimage.uniform_filter(np.ones((48, 40)), output=names["d"])
    assert_close(names["d"], np.abs(names["a"][:, None] - names["b"]))


def test_a_view_that_outlives_the_rest_is_an_ordinary_array():
    from nbdispatch.backends.dask import large

    names = on_dask(LARGE + "row = d[0]", inputs())
    storage = weakref.ref(large.view_of(names["d"]).storage)
    gc.disable()
    try:
        del names["d"]
        assert names["row"].flags.writeable and storage() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("store", ["flat[0] = 1", "e += 1", "flat[:3][0] = 1"])
def test_a_store_is_refused_where_a_reshape_may_be_a_copy(store):
    names = on_dask(LARGE + "e = d.T * 2; flat = e.ravel(); safe = e.copy().ravel(); safe[0] = 1", inputs())
    with pytest.raises(ValueError, match=r"Call \.copy\(\)"):
        on_dask(store, names)


def test_a_shuffle_that_would_repeat_rows_is_an_error():
    d = on_dask(LARGE, inputs())["d"]
    with pytest.raises(ValueError, match="cell dispatched to dask"), pytest.warns(UserWarning):
        np.random.default_rng(0).shuffle(d)


def test_byte_swapped_arrays_take_part():
    source = "big = b.astype('>f8'); d[0] = big; e = d + big; big[:] = d[1]; big += e[2]; d[1:3] = big"
    ours, _ = assert_agrees(LARGE + source + "; whole = np.array(d, '>f4'); whole[:] = e; whole += d")
    assert ours["whole"].dtype == ">f4"


def test_a_store_that_fails_changes_nothing():
    names = on_dask("d = k[:, None] * k; row = d[0]; before = np.array(d)", inputs())
    with pytest.raises(ValueError, match="negative integer powers"):
        on_dask("d **= k", names)
    assert_close(names["d"], names["before"])
    assert_close(names["row"], names["before"][0])
