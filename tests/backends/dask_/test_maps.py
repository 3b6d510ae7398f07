import pickle
import shutil

import numpy as np
import pytest

from tests.backends.dask_.support import assert_agrees, assert_close, inputs, is_chunked, on_dask
from tests.notebooks import ops_on


@pytest.fixture
def with_maps(tmp_path_factory):
    def make():
        folder = tmp_path_factory.mktemp("maps")
        np.save(folder / "x.npy", np.random.default_rng(3).random((48, 40)))
        return {
            **inputs(),
            "x": np.load(folder / "x.npy", mmap_mode="r+"),
            "again": np.load(folder / "x.npy", mmap_mode="r"),
            "out": np.memmap(folder / "out", np.float32, "w+", offset=3, shape=(48, 40)),
        }

    return make


@pytest.mark.parametrize(
    "source",
    [
        "y = np.sqrt(x) * b; m = (y - x).sum(axis=0); few = x[:3] * 2",
        "out[:] = np.exp(x) + a[:, None]; m = out.mean()",
        "out[::2] = (x * x)[1::2]",
        "x += b; x *= x",
        "x -= x.mean(axis=0); x /= x[0]",
        "x[1:] = x[:-1] * 2",
        "x[1:] = again[:-1] * 2",
        "x[1:-1] += 0.1 * (x[2:] + x[:-2])",
        "x[:] = np.roll(x * 2, 20, axis=0)",
        "g = x.T @ x; s = x.std(); v = np.var(x, axis=0, ddof=1); i = x.argmax(); n = np.count_nonzero(x)",
    ],
)
def test_memory_maps(source, with_maps):
    ours, plain = assert_agrees(source, with_maps)
    ours["out"].flush()
    assert_close(np.fromfile(ours["out"].filename, np.float32, offset=3), np.array(plain["out"]).ravel())


@pytest.mark.parametrize(
    "expression", ["x + 1", "again[::-1].T * 2", "np.concatenate([x * 1, again])", "x @ x.T"]
)
@pytest.mark.parametrize("write", ["x[40, 3] = 9", "x *= 2"])
def test_a_later_write_to_a_large_map_is_an_error(with_maps, expression, write):
    names = on_dask(f"y = {expression}; kept = y.persist(); before = y.sum()", with_maps())
    on_dask(write, names)
    with pytest.raises(RuntimeError, match=r"x\.npy was written to .* persist\(\)"):
        on_dask("m = y.sum()", names)
    assert on_dask("m = kept.sum()", names)["m"] == pytest.approx(names["before"])


def test_a_store_from_map_to_map_needs_no_temporary_file_and_checks_first(with_maps, monkeypatch):
    usage = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=10))
    names, plain = assert_agrees("out[:] = np.exp(x); x[:] = x * 2", with_maps)
    with pytest.raises(RuntimeError, match="was written to"):
        on_dask("y = x + 1; x[-1] = 0; out[:] = y", names)
    assert_close(names["out"], plain["out"])


def test_a_later_write_to_a_small_map_is_not_seen(with_maps):
    ours, _ = assert_agrees("y = x[0] + a[:, None]; x[0] = 0", with_maps)
    assert is_chunked(ours["y"])


def test_a_cast_of_a_map_keeps_its_class(with_maps):
    ours, _ = assert_agrees("y = x[:5].astype(np.float32); z = x[:5].astype(np.float32) * 2", with_maps)
    assert type(ours["y"]) is np.memmap


def test_the_users_own_dask_array_is_stored_in_chunks(with_maps):
    import dask.array as da

    names = on_dask("out[:] = own", {**with_maps(), "own": da.ones((48, 40), chunks=7)})
    assert (names["out"] == 1).all() and ops_on("dask") == {"setitem"}


def test_a_copy_of_a_map_is_in_memory(with_maps):
    ours, _ = assert_agrees("c = x.copy(); y = c + 1; c[:] = 0", with_maps)
    assert is_chunked(ours["y"])


def test_a_read_only_map_is_not_written(with_maps):
    for statement in ("again[:] = x * 2", "again += 1"):
        with pytest.raises(ValueError, match="read-only"):
            on_dask(statement, with_maps())


def test_a_map_travels_by_its_name(with_maps):
    names = on_dask("y = x[::-1, 3:] * 2", with_maps())
    packed = pickle.dumps(names["y"])
    assert len(packed) < names["x"].nbytes / 3
    assert_close(pickle.loads(packed), names["x"][::-1, 3:] * 2)
    shutil.move(names["x"].filename, f"{names['x'].filename}.moved")
    with pytest.raises(OSError, match="every worker finds it under the same path"):
        pickle.loads(packed).compute()
    assert_close(pickle.loads(pickle.dumps(names["y"])), names["x"][::-1, 3:] * 2)


def test_private_changes_to_a_map_travel_with_it(with_maps):
    private = np.load(with_maps()["x"].filename, mmap_mode="c")
    private[:] = 2
    assert (pickle.loads(pickle.dumps(on_dask("y = x + 1", {"x": private})["y"])).compute() == 3).all()


def test_a_full_disk_is_an_error_and_nothing_is_written(with_maps, monkeypatch):
    names, usage = with_maps(), shutil.disk_usage("/")
    before = np.array(names["x"])
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=10))
    with pytest.raises(OSError, match="temporary-directory"):
        on_dask("x[1:] = x[:-1] * 2", names)
    np.testing.assert_array_equal(names["x"], before)
