"""Results over the largest size stay Dask arrays, and are inputs in their turn."""

import copy
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from nbdispatch.backends.dask import memory
from tests.backends.dask_.support import LARGEST, assert_agrees, assert_close, inputs, is_chunked, on_dask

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
    assert is_chunked(ours["d"])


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
    assert is_chunked(ours["x"])


@pytest.mark.parametrize(
    "call",
    [
        "linspace(0, 1, 5000)",
        "linspace(-0.3, 77, 4001, endpoint=False)",
        "linspace(np.float32(0.1), 3, 4001)",
        "linspace(0, 5e-324, 4001)",
        "arange(0.1, 700, 0.3)",
        "arange(0.1, 700, 0.3, dtype=np.float32)",
        "arange(2**60, 2**60 + 9000, 7)",
        "arange(5000, dtype=np.float16)",
        "arange(9000, dtype=np.uint8)",
    ],
)
def test_a_ramp_has_numpys_bits(call):
    ours, plain = assert_agrees(f"x = np.{call}")
    np.testing.assert_array_equal(ours["x"].compute(), plain["x"])


@pytest.mark.parametrize(
    "source",
    [
        "t = np.tensordot(d > 0.3, d > 0.2, (0, 0))",
        "u = (d * 255).astype('u1'); s = np.einsum('ij,ik', u, u)",
        "w = (d * 1e12).astype(int); s = w.std(); p = np.percentile(w, [1, 90])",
        "h = np.nanmean(d.astype('f2')); s = d.astype('f2').std(); m = np.median(d.astype('f2'))",
        "z = np.zeros((48, 40)); z[0, 39] = z[47, 0] = 1; first = z.argmax(), z.T.argmax(); i, j = first",
    ],
)
def test_dtypes_and_ties_are_numpys(source, no_loading):
    assert_agrees(LARGE + source)


def test_columns_of_an_array_beyond_memory_are_read_from_a_file(monkeypatch):
    names = on_dask("d = np.cumsum(np.ones((400, 100)), axis=0)", {})
    monkeypatch.setattr(memory, "allowance", lambda: 100_000)
    names = on_dask("s = np.sort(-d, axis=0)", names)
    assert not any("scan" in name for name in names["s"].dask.layers)
    assert_close(names["s"], np.broadcast_to(np.arange(-400.0, 0)[:, None], (400, 100)))


@pytest.mark.parametrize("run", [on_dask, exec])
@pytest.mark.parametrize(
    "statement",
    [
        "r = np.linalg.svd(d)[1]",
        "d.partition(3); r = d[:, 3]",
        "r = np.sum(d, 0, None, None, True)",
        "r = np.kron(d, 2)",
    ],
)
def test_an_op_off_the_list_runs_on_numpy_if_there_is_room(run, statement, monkeypatch):
    exec(LARGE + statement, plain := {"np": np, **inputs()})
    run(statement, ours := on_dask(LARGE, inputs()))
    assert_close(np.array(ours["r"]), plain["r"])
    monkeypatch.setattr(memory, "room", lambda: LARGEST)
    with pytest.raises(MemoryError, match=r"does not run in chunks.*np\.array\(x\)"):
        run(statement, ours)


@pytest.mark.parametrize(
    "statement", ["np.log(d - 0.5)", "d /= 0", "(d * 1e308).sum()", "(d * 1e300).astype('f4')"]
)
def test_an_errstate_that_raises_is_honoured(statement):
    names = on_dask(LARGE + "bad = np.sqrt(-d)", inputs())
    with np.errstate(all="raise"):
        assert on_dask("m = (d + 1).sum(); n = np.isnan(bad).sum()", names)["n"] == 48 * 40
        with pytest.raises(FloatingPointError):
            on_dask(statement, names)


@pytest.mark.parametrize(
    "statement",
    [
        "np.nanmax(d * np.nan)",
        "np.nanmean(d * np.nan, 0)",
        "d.var(0, ddof=50)",
        "d.std(ddof=10**9)",
        "(d * 0).var(0, ddof=50)",
        "with np.errstate(divide='ignore'): d.var(0, ddof=50)",
    ],
)
def test_warnings_of_too_few_values_are_numpys(statement):
    with pytest.warns(RuntimeWarning) as plain:
        exec(LARGE + statement, {"np": np, **inputs()})
    with pytest.warns(RuntimeWarning) as ours:
        on_dask(LARGE + statement, inputs())
    assert [(str(w.message), w.filename) for w in ours] == [(str(w.message), "<source>") for w in plain]


def test_the_limit_is_inclusive():
    names = on_dask(f"x = np.ones({LARGEST // 8}) + 1; y = np.ones({LARGEST // 8 + 1}) + 1", {})
    assert type(names["x"]) is np.ndarray and is_chunked(names["y"])


def test_a_large_product_of_arrays_under_the_minimum_size():
    ours, _ = assert_agrees("x = a.reshape(-1, 1); g = x @ x.T", ops=["matmul"], min_size=1000)
    assert is_chunked(ours["g"])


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
    assert is_chunked(ours["d"])


def test_inputs_too_large_to_copy_are_read_at_once(monkeypatch):
    monkeypatch.setattr(memory, "allowance", lambda: 100)
    ours, _ = assert_agrees(LARGE + "a[:] = 0; m = d.sum()")
    assert not any("input" in name for name in ours["d"].dask.layers)


@pytest.mark.parametrize(
    "call",
    ["interp(d, t, t)", "digitize(d, t)", "polyval(t, d)", "searchsorted(t, d)", "isin(d // 0.5 / 2, t)"],
)
def test_a_later_write_to_a_list_does_not_change_a_result(call, no_loading):
    memory.set_largest_result(100)
    source = f"{LARGE}\nt = [0.0, 0.5]; r = np.{call}; t[1] = 0.1"
    plain, ours = {"np": np, **inputs()}, on_dask(source, inputs())["r"]
    exec(source, plain)
    assert is_chunked(ours)
    assert_close(ours, plain["r"], largest=100)


def test_padding_keeps_the_sign_of_zero(no_loading):
    assert_agrees(f"{LARGE}\nr = np.signbit(np.pad(d, 1, constant_values=-0.0))", ops=["pad"])


def test_the_quantiles_0_and_1_of_large_integers_are_not_rounded(no_loading):
    assert_agrees("n = (k[:, None] + k) * 2**55 + 1; r = np.quantile(n, [0, 1])", ops=["quantile"])


@pytest.mark.parametrize(
    "call", ["fft.fftn(d, axes=(0, 0))", "fft.fftshift(d, (1, 1))", "linalg.outer(a, b)"]
)
def test_rare_forms_give_numpys_answer(call):
    assert_agrees(f"{LARGE}\nr = np.{call}")


def test_a_pickle_is_a_large_result_in_a_new_process():
    script = "import pickle, sys; d = pickle.load(sys.stdin.buffer); d[0] = 1; print(float((d * 2).sum()))"
    ours, plain = assert_agrees(LARGE)
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(ours["d"]))
    plain["d"][0] = 1
    assert float(printed) == pytest.approx(2 * plain["d"].sum())


def test_a_large_result_is_a_dask_array():
    import dask
    import dask.array as da

    ours, plain = assert_agrees(LARGE)
    d, expected = ours["d"], plain["d"]
    assert isinstance(d, da.Array) and d.sum().compute() == pytest.approx(expected.sum())
    copies = [pickle.loads(pickle.dumps(d)), copy.deepcopy(d), d.persist(), *dask.persist(d), d.rechunk(7)]
    for each in copies:
        assert type(each) is type(d)
        assert_close(each * 2, expected * 2)
        each[0] = 5
    assert_close(d.map_blocks(np.sqrt) + da.sin(d), np.sqrt(expected) + np.sin(expected))
    assert_close(da.concatenate([d, d]).reshape(-1), np.tile(expected, (2, 1)).ravel())
    assert_close(da.std(d, axis=0).compute(), expected.std(axis=0))


@pytest.mark.parametrize(
    ("body", "turns"),
    [
        ("d = np.sqrt(d * d + b) - 0.1", 240),
        ("d[1:-1] += 0.1 * (d[2:] + d[:-2] - 2 * d[1:-1])", 24),
        ("d = np.roll(d, 1, axis=0)", 60),
        ("d = d.T.cumsum(axis=0) / 20", 60),
    ],
)
def test_graphs_stay_bounded_in_a_loop(body, turns):
    source = (
        f"{LARGE}sizes = []\nfor _ in range({turns}):\n {body}\n sizes.append(len(getattr(d, 'dask', ())))"
    )
    sizes = assert_agrees(source)[0]["sizes"]
    assert max(sizes[turns * 2 // 3 :]) <= 1.3 * max(sizes[: turns * 2 // 3])
    assert sizes != sorted(sizes)


@pytest.mark.parametrize(
    "source",
    [
        "y = x.sum().compute()",
        "y = (np.sin(x) * b + b).max(axis=0).compute()",
        "y = (b * x[:2]).compute()",
        "y = np.zeros_like(x).rechunk(5).compute()",
        "y = np.percentile(x.ravel(), [50]).compute()",
        "kept = x; x += 1; x[0] = 2; y = (x - kept).compute()",
        "y = np.ones((48, 40))[:5]; y = np.array(y); y[:] = x[:5]; y += x[:5].compute()",
        "y = (x + (a[:, None] - b)).sum(axis=0).compute()",
    ],
)
def test_the_users_own_dask_arrays_behave_as_in_a_plain_cell(source):
    import dask.array as da

    def make():
        own = da.from_array(np.random.default_rng(2).random((48, 40)), chunks=((5, 43), (17, 23)))
        return {**inputs(), "x": own, "np": np}

    exec(source, plain := make())
    ours = on_dask(source, make())
    assert type(ours["x"]) is da.Array
    assert_close(ours["y"], plain["y"])


def test_the_users_own_dask_array_is_read_when_it_is_stored_or_indexes():
    import dask.array as da

    source = np.ones((48, 40))
    x = da.zeros((48, 40), chunks=11).map_blocks(lambda block: block + source[0, 0])
    names = on_dask(LARGE + "d[:] = x; d += x; d[x > 0] += 1", {**inputs(), "x": x})
    source[:] = 0
    assert_close(names["d"], np.full((48, 40), 3.0))


def test_masked_chunks_keep_their_masks():
    import dask.array as da

    x = da.ma.masked_less(da.arange(10, chunks=3), 5)
    names = on_dask("y = x * 2; m = y.sum().compute()", {"x": x})
    assert names["y"].compute().tolist() == [None] * 5 + [10, 12, 14, 16, 18]
    assert names["m"] == 70


def test_an_error_in_a_task_is_raised_when_it_is_computed():
    names = on_dask("y = np.abs(k[:, None] - k) ** k", inputs())
    with pytest.raises(ValueError, match="negative integer powers"):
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
        "d[d > 0.5] = a",
        "d[d > 0.5] = d",
        "d[d[1:] > 0.5]",
        "d[[1, 2], [1, 2, 3]]",
        "d[[1, 2]] = a",
        "d[1.5]",
        "d[..., 0, ...]",
        "d[0, 0] = b",
        "np.put(d, 5000, 1)",
        "np.copyto(d, a)",
        "np.copyto(d, 1j)",
        "np.add(d, 1, out=a)",
        "np.stack([d, d[1:]])",
        "np.tensordot(d, d, 1)",
        "np.einsum('ij,jk', d, d)",
        "np.percentile(d, 101)",
        "np.broadcast_to(d, (2, 48, 40))[0] = 1",
        "np.histogram(d / 0)",
        "np.zeros((-50, 4000))",
        "np.arange(0, 9000, 0)",
        pytest.param(
            "np.full((50, 40), 300, np.int8)",
            marks=pytest.mark.skipif(np.__version__.startswith("2.0."), reason="this NumPy wraps round"),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_errors_are_numpys_at_the_users_line(statement, no_loading):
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


@pytest.mark.parametrize(("limit", "largest"), [(2_000_000, 500_000), (10**12, 4_000_000_000)])
def test_the_default_limit_follows_the_memory_of_the_process(roomy, monkeypatch, limit, largest):
    monkeypatch.setattr("distributed.system.memory_limit", lambda: limit)
    monkeypatch.setattr(memory, "room", memory.room.__wrapped__)
    assert memory.largest_result() == largest


@pytest.mark.parametrize("value", [-1, "1GB", 1.5, True])
def test_a_bad_limit_changes_nothing(value):
    with pytest.raises((TypeError, ValueError), match="largest_result"):
        memory.set_largest_result(value)
    assert memory.largest_result() == LARGEST
