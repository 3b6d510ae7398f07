"""Results over the largest size stay Dask arrays, and are inputs in their turn."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest

from nbdispatch.backends.dask import memory
from tests.dask_.support import LARGEST, assert_agrees, assert_close, inputs, is_lazy, on_dask
from tests.notebooks import ops_on

LARGE = "d = np.abs(a[:, None] - b)\n"


@pytest.mark.parametrize(
    "source",
    [
        "m = np.exp(-d).mean()",
        "e = d + 1; f = d * e - e; m = f.sum(axis=0)",
        "e = d - d.mean(axis=1, keepdims=True)",
        "e = np.where(d > 0.3, d, k[:, None]).astype(np.float32)",
        "e = d[1:-1, 2:] + d[2:, :-2] - 2 * d[1:-1, 1:-1]",
        "row = d[3]; column = d[:, -1]; one = d[4, 5]; none = d[:0]; rest = d[::-1, None, 1:]",
        "picked = d[[1, 5]]; masked = d[d > 0.9]; most = d[d > 0.01]",
        "e = d.T @ d; v = d @ b; w = np.dot(a, d)",
        "e = d.T * 2; f = d.reshape(-1); g = np.concatenate([d, d])",
        "s = d.std(); i = d.argmax(); c = np.cumsum(d, axis=0); n = np.count_nonzero(d > 0.5)",
        "e = (d[:, :, None] * np.ones(3)).sum(axis=2)",
        "same = d; d += 1; d *= b; d **= 2",
        "d = d.astype(np.float32); same = d; d += b",
        "same = d; d[0] = 5; d[2:40] = d[4:42] * 2; d[d > 1] = 0; m = d.sum()",
        "d[1:-1, 1:-1] += 0.1 * (d[2:, 1:-1] + d[:-2, 1:-1]); d[0] += 1",
        "same = d; d[3::2] = (d * 9).astype(int)[:23]; d[..., 1:] = d[:, :-1]; d[::-1] = d + 1",
        "e = d[:, None] * np.ones((3, 1)); e[:, -2] = d * 2; e[2:, ..., 1::2] = e[:-2, :1, ::2]",
        "e = d + 1; d[0] = 9; m = e.sum(); n = (d + 0).sum()",
        "e = np.zeros_like(d); f = np.ones_like(d, dtype=bool); g = d.copy(); g += 1",
        "e = np.clip(d, b / 4, 0.5); f = d**b; g = d + [1] * 40",
        "x = np.array(d); x += d; x[:] = d; x[1:] -= d[1:] * 3",
        "e = np.outer(a, b); f = np.subtract.outer(a, k); g = a[:, None] @ b[None, :]",
    ],
)
@pytest.mark.parametrize("fuse", [True, False])
def test_large_results_are_inputs(source, fuse):
    ours, _ = assert_agrees(LARGE + source, fuse=fuse)
    assert is_lazy(ours["d"])


@pytest.mark.parametrize(
    "call",
    [
        "zeros((50, 40))",
        "zeros(shape=9000, dtype=bool)",
        "ones([50, 40], np.int32)",
        "full((50, 40), 2.5)",
        "full(2000, 7)",
        "full_like(np.broadcast_to(b, (50, 40)), 3, np.complex64)",
        "arange(2000)",
        "arange(5, 4000, 3)",
        "arange(100, 0, step=-0.0625)",
        "arange(3000, dtype=np.float32)",
        "linspace(-1, 1, 2001)",
        "linspace(0, 1, num=2000, endpoint=False, dtype=np.float32)",
    ],
)
def test_creation(call):
    ours, _ = assert_agrees(f"x = np.{call}; y = (x * 2).sum(); z = x[3:10]", ops=[call.partition("(")[0]])
    assert is_lazy(ours["x"])


def test_the_limit_is_inclusive():
    names = on_dask(f"x = np.ones({LARGEST // 8}) + 1; y = np.ones({LARGEST // 8 + 1}) + 1", {})
    assert type(names["x"]) is np.ndarray and is_lazy(names["y"])


def test_a_large_product_of_arrays_under_the_minimum_size():
    ours, _ = assert_agrees("x = a.reshape(-1, 1); g = x @ x.T", ops=["matmul"], min_size=1000)
    assert is_lazy(ours["g"])


def test_memory_stays_far_below_the_arrays_size():
    import dask

    memory.set_largest_result(1 << 20)
    source = "d = np.abs(a[:, None] - a[None, :])\nm = np.exp(-d).mean()"
    on_dask(source, {"a": np.ones(400)})  # imports
    tracemalloc.start()
    with dask.config.set({"array.chunk-size": "4MiB"}):
        names = on_dask(source, {"a": np.linspace(0, 1, 4000)}, min_size=None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert names["m"] == pytest.approx(2 / np.e, rel=1e-3)
    assert peak < names["d"].nbytes / 20


@pytest.mark.parametrize(
    "expression",
    [
        "a[:, None] - b",
        "(a[:, None, None] * b[:, None] * np.ones(2)).sum(axis=2)",
        "a[:, None] @ b[None, :]",
        "np.outer(a, b)",
        "np.concatenate([np.ones((30, 40)), b[None, :]])",
        "np.clip(np.ones((30, 40)), 0, b)",
    ],
)
def test_later_writes_to_inputs_are_not_seen(expression):
    ours, _ = assert_agrees(f"d = {expression}; a[:] = 0; b.fill(0); m = d.sum()")
    assert is_lazy(ours["d"])


def test_inputs_too_large_to_copy_are_read_at_once(monkeypatch):
    monkeypatch.setattr(memory, "allowance", lambda: 100)
    ours, _ = assert_agrees(LARGE + "a[:] = 0; m = d.sum()")
    assert not any("input" in name for name in ours["d"].dask.layers)


def test_a_large_result_is_a_plain_dask_array():
    import dask.array as da

    ours, plain = assert_agrees(LARGE)
    assert type(ours["d"]) is da.Array
    assert_close(pickle.loads(pickle.dumps(ours["d"])) * 2, plain["d"] * 2)


@pytest.mark.parametrize(
    ("body", "turns"),
    [
        ("d = np.sqrt(d * d + b) - 0.1", 240),
        ("d[1:-1] += 0.1 * (d[2:] + d[:-2] - 2 * d[1:-1])", 24),
        ("d = np.roll(d, 1, axis=0)", 60),
        ("d = d.T + 1", 60),
    ],
)
def test_graphs_stay_bounded_in_a_loop(body, turns):
    source = (
        f"{LARGE}sizes = []\nfor _ in range({turns}):\n {body}\n sizes.append(len(getattr(d, 'dask', ())))"
    )
    sizes = assert_agrees(source)[0]["sizes"]
    assert max(sizes[turns * 2 // 3 :]) <= 1.3 * max(sizes[: turns * 2 // 3])
    assert sizes != sorted(sizes)


def test_the_users_own_dask_arrays():
    import dask.array as da

    x = np.random.default_rng(2).random((48, 40))
    own = da.from_array(x, chunks=((5, 0, 43), (17, 23)))
    source = "y = np.sin(x) * z + b; m = (x * z).max(axis=0); few = x[:2] + 1; kept = x; x += 1"
    ours = on_dask(source, {**inputs(), "x": own, "z": da.from_array(x, chunks=11)})
    assert_close(ours["y"], np.sin(x) * x + ours["b"])
    assert_close(ours["m"], (x * x).max(axis=0))
    assert_close(ours["few"], x[:2] + 1)
    assert_close(ours["x"], x + 1)
    assert_close(own, x)
    assert ops_on("dask") >= {"sin", "max"} and not ops_on("numpy")


def test_masked_chunks_keep_their_masks():
    import dask.array as da

    x = da.ma.masked_less(da.arange(10, chunks=3), 5)
    names = on_dask("y = x * 2; m = y.sum()", {"x": x})
    assert names["y"].compute().tolist() == [None] * 5 + [10, 12, 14, 16, 18]
    assert names["m"] == 70


def test_an_error_in_a_task_is_raised_when_it_is_computed():
    import dask.array as da

    names = on_dask(
        "y = x + 1", {"x": da.ones(2000, chunks=500).map_blocks(lambda _: 1 / 0, meta=np.ones(0))}
    )
    with pytest.raises(ZeroDivisionError):
        on_dask("m = y.sum()", names)


@pytest.mark.parametrize(
    "statement",
    [
        "d + a",
        "np.where(d > 0, d, a)",
        "d += a",
        "d += np.ones((2, 48, 40))",
        "d += 1j",
        "d & 1",
        "(d > 0) - (d > 1)",
        "d.astype(np.int32) + 2**40",
        "d @ d",
        "np.dot(d, a)",
        "d.sum(axis=2)",
        "d.std(axis=-3)",
        "d[48]",
        "d[0, 0, 0]",
        "d[[1, 99]]",
        "d.reshape(7, -1)",
        "np.concatenate([d, a[None]])",
        "d[0] = a",
        "d[1:] = d",
        "b[:] = d",
        "np.zeros((-50, 4000))",
        "np.arange(0, 9000, 0)",
        pytest.param(
            "np.full((50, 40), 300, np.int8)",
            marks=pytest.mark.skipif(np.__version__.startswith("2.0."), reason="this NumPy wraps round"),
        ),
    ],
)
def test_errors_are_numpys_at_the_users_line(statement):
    with pytest.raises(Exception) as plain:
        exec(LARGE + statement, {"np": np, **inputs()})
    with pytest.raises(plain.type) as ours:
        on_dask(LARGE + statement, inputs())
    assert str(ours.value) == str(plain.value)
    *_, last = (entry for entry in ours.traceback if f"{os.sep}numpy{os.sep}" not in str(entry.path))
    assert (str(last.path), last.lineno + 1) == ("<source>", 2)


@pytest.mark.parametrize(
    "source", ["np.zeros(10**15)", "np.arange(10**15)", "x = np.ones(10**7); np.outer(x, x)"]
)
def test_an_absurd_size_is_refused(source):
    import dask

    with dask.config.set({"array.chunk-size": "1MiB"}), pytest.raises(MemoryError, match="too many for Dask"):
        on_dask(source, {})


def test_the_default_limit_follows_the_control_group(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("2000000\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    assert memory.group_limits(tmp_path / "cgroup", tmp_path) == [2_000_000]
    memory.set_largest_result(None)
    assert 0 < memory.largest_result() <= 4e9


@pytest.mark.parametrize("value", [-1, "1GB", 1.5, True])
def test_a_bad_limit_changes_nothing(value):
    with pytest.raises((TypeError, ValueError), match="largest_result"):
        memory.set_largest_result(value)
    assert memory.largest_result() == LARGEST
