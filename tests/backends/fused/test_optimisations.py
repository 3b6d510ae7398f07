"""The engine's ways of doing less work leave NumPy's answers as they are."""

import random
import tracemalloc

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch import reasons
from nbdispatch.backends import fused
from nbdispatch.backends.fused import FusedBackend, lookups, reductions, self_check, steps
from nbdispatch.backends.fused.chains import chain_of
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.registry import registry
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Value
from nbdispatch.runtime.dispatch import Dispatcher
from tests.notebooks import calls, ops_on, rows
from tests.oracle import assert_same


def pictures():
    rng = np.random.default_rng(0)
    return {
        "p": rng.integers(0, 256, (90, 70, 3), dtype=np.uint8),
        "positive": rng.integers(1, 128, 20_000, dtype=np.int8),
        "sound": rng.integers(-(2**15), 2**15, 2**21, dtype=np.int16),
    }


@pytest.fixture
def tables(monkeypatch):
    """The number of kernels that were planned with a table."""
    made, plan = [], lookups.Schedule
    monkeypatch.setattr(lookups, "Schedule", lambda *args: made.append(None) or plan(*args))
    return lambda: len(made) // 2


@pytest.mark.parametrize(
    "source",
    [
        "r = np.clip(255 * (p / 255) ** 0.8 * 1.1 - 10, 0, 255).astype(np.uint8)",
        "r = [np.exp(p.T[:, ::2] * k) for k in (0.01, 0.02)]",
        "r = np.sin(p) * 1j",
        "r = ((p / 255) ** 2.2).sum(), np.sqrt(np.exp(p / 99)).mean(axis=0)",
        "p[1:] = np.sqrt(p[:-1] ** 1.5)",
        "r = np.tanh(sound / 9000) ** 3",
        "r = np.log(positive * 1.0)  # the table would warn, and the data does not",
        "r = np.log(p * 1.0)  # both do",
        "r = (np.exp(positive / 64) * 30 - 25).astype(np.uint8)  # only the table is out of range",
    ],
)
def test_a_table_stands_in_for_arithmetic_on_small_integers(source, tables):
    assert_same(source, pictures)
    assert tables() and ops_on("fused") and not ops_on("numpy")


def test_cheap_arithmetic_gets_no_table(tables):
    assert_same("r = p * 2 + 1", pictures)
    assert not tables()


def test_an_array_takes_the_memory_of_a_dead_one_and_is_an_ordinary_array(notebook):
    notebook.run("a = np.arange(5e6)")
    notebook.run("""%%dispatch fused
inherited = []
for k in range(1, 4):
    b = a * k + 1
    del b
    inherited.append(np.empty(5_000_000)[7])  # fresh pages would hold zeros
    small = a[:100_000] + 1
    del small
    assert not np.zeros(100_000).any()
kept = a + 1
kept.resize(3, refcheck=False)""")
    assert notebook.names["inherited"] == [8, 15, 22] and ops_on("fused") >= {"multiply", "add"}
    assert notebook.names["kept"].tolist() == [1, 2, 3] and notebook.names["kept"].flags.owndata
    notebook.run("b = a + 1; del b; after_the_cell = np.empty(5_000_000)[-7]")
    assert notebook.names["after_the_cell"] == 0


def fields():
    rng = np.random.default_rng(1)
    a = rng.normal(size=(130, 301))
    return {
        "a": a,
        "f": a.astype(np.float32),
        "n": (a * 9).astype(np.int16),
        "v": a[0].copy(),
        "cube": a.reshape(10, 13, -1),
    }


@pytest.mark.parametrize(
    ("source", "op"),
    [
        (
            "r = a.var(), f.var(0), np.var(cube, axis=1, ddof=1, keepdims=True), f.var(axis=-1), v.var(0)",
            "var",
        ),
        ("r = a.std(), f.std(ddof=1), np.std(cube, 2)", "std"),
        (
            "r = np.linalg.norm(a, axis=1), np.linalg.norm(f, axis=0), np.linalg.norm(v, axis=0)",
            "linalg.norm",
        ),
        ("r = np.diff(a), np.diff(n, axis=0), np.diff(cube, 1, 1), np.diff(v)", "diff"),
        ("r = np.outer(v, a[:3]), np.outer(f[0], f[1])", "outer"),
        ("r = a.copy(), a.T.copy(), np.copy(n), cube[::-1, ::2].copy()", "copy"),
        ("r = np.roll(a, 1, 0), np.roll(n, -7, axis=1), np.roll(v, 400), np.roll(cube, 1, -2)", "roll"),
        ("a[a < 0] = 0; f[f > 1] = 0.1; n[n > 3] = True; a[::2, 1:] = np.ones((65, 300))", "setitem"),
        ("m = a > 0; a[m] = a[m] * 2; n[n != 3] = n[n != 3] + 1; cube[cube[:, 0, 0] > 0] *= 2", "setitem"),
        (
            "r = a[a > 0], f[f > -9], n[n > 999], a[a[:, 0] > 0], cube[cube[..., 0] > 0], (a * 1j)[a > 1]",
            "getitem",
        ),
        ("r = v[(v * 9).astype('i1').view(bool)], a.ravel()[np.arange(a.size) % 900 < 500]", "getitem"),
        ("r = [x[np.arange(len(x)) < k] for x in (v, a, cube) for k in (0, 1, 2, 999)]", "getitem"),
        ("r = [cube[np.arange(130).reshape(10, 13) < k] for k in (0, 1, 2, 999)]", "getitem"),
        ("i = np.arange(-130, 130, 3); r = a[i], v[i], n[i], cube[i % 10], (v > 0)[i]", "getitem"),
        ("i = np.arange(-130, 130, 3); r = a.take(i), np.take(n, i, axis=0), v.take(i, -1)", "take"),
        (
            "i = np.arange(12, dtype='u1').reshape(3, 4); r = v[i], a[i], cube[i % 7], v[i.astype('i4')]",
            "getitem",
        ),
        (
            "i = np.arange(-6, 6); r = a.take(i, 1), np.take(cube, i.reshape(2, 6), axis=1), n.take(i, -1)",
            "take",
        ),
        ("r = np.add.outer(v, a[:, 0]), np.add.outer(np.arange(9), np.arange(70)[::-1])", "add.outer"),
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_decompositions(source, op, threads):
    assert_same(source, fields, threads=threads)
    assert op in ops_on("fused") and op not in ops_on("numpy")


@pytest.mark.parametrize(
    "source",
    [
        "r = a.T.var(), n.var(), a.var(dtype='f4'), a.var(ddof=a.size), (f * 1e30).var()",
        "r = np.linalg.norm(a), np.linalg.norm(a, 1, axis=0), np.linalg.norm(f * 1e30, axis=0)",
        "r = np.diff(a, 2), np.diff(a > 0), np.diff(a, prepend=0), np.roll(a, 1), np.roll(a, (1, 2), (0, 1))",
        "r = np.copy(a.T), a.copy('F'), np.outer(v, f[0]), np.roll(a, 130, 0)",
        "f[f > 0] = 1e300",
        "n[n > 0] = 70_000",
        "n[n > 0] = 2.5; a[a > 0] = f[a > 0] * 2; a[a > 0] = v[:1]; a[1:] = a[:-1]; a[...] = f",
        "r = a.var(axis=2)",
        "r = a.T[a.T > 0], a[np.array([[1, 2]])], a[np.array([1])], a.T.take(np.arange(3), axis=1)",
        "r = a[np.array([1, 130])]",
        "r = v.take(np.array([1, -302]))",
        "r = a[a[0] > 0]",
        "a[a > 0] = v",
        "r = np.add.outer(n[0], n[1]), np.add.outer(a[:2], v), np.multiply.outer(v * 1e300, v * 1e300)",
        "r = np.diff(a, axis=None)",
        "a.flags.writeable = False; a[a > 0] = 0",
    ],
)
def test_what_a_decomposition_was_not_written_for_is_left_to_numpy(source):
    assert_same(source, fields)
    assert ops_on("numpy") or not ops_on("fused") - {"greater"}


def test_a_loop_that_differs_from_numpys_call_is_left_to_numpy(monkeypatch):
    find_loop = steps.find_loop
    monkeypatch.setattr(
        steps, "find_loop", lambda ufunc, dtypes: find_loop(np.sin if ufunc is np.sinh else ufunc, dtypes)
    )
    self_check._agrees.cache_clear()
    assert_same("r = np.sinh(a * 2)", fields)
    self_check._agrees.cache_clear()
    assert [row["reason"] for row in rows(op="sinh")] == [reasons.LOOP_DIFFERS.text] and "multiply" in ops_on(
        "fused"
    )


def test_sums_in_an_unknown_order_are_left_to_numpy(monkeypatch):
    monkeypatch.setattr(reductions, "_in_halves", lambda values: values[::-1].cumsum()[-1])
    reductions._chunk_of_plain_sums.cache_clear()
    assert_same("r = (a * 2).sum(), (n * 2).sum()", fields)
    reductions._chunk_of_plain_sums.cache_clear()
    assert {(row["backend"], "order" in row["reason"]) for row in rows(op="sum")} == {
        ("numpy", True),
        ("fused", False),
    }


@pytest.mark.parametrize("length", [2, 7, 8, 9, 32, 127, 128, 129])
def test_short_rows_are_summed_in_numpys_order(length):
    assert_same(f"r = [(x[:, :{length}] * k).sum(axis=1) for x in (a, f) for k in (3, -0.0)]", fields)
    assert "sum" not in ops_on("numpy")


def test_one_plan_serves_shapes_that_change_and_counts_their_bytes(monkeypatch):
    plans, plan = [], Dispatcher.plan
    monkeypatch.setattr(Dispatcher, "plan", lambda *args: plans.append(None) or plan(*args))
    assert_same(
        "r = [(a[:k, : k + 5] * v[: k + 5]).sum(axis=1) for k in range(20, 60)]", fields, compile=False
    )
    assert len(plans) == 1
    assert {row["op"]: row["bytes"] for row in rows(backend="fused")} == {
        "multiply": sum(8 * (2 * k + 1) * (k + 5) for k in range(20, 60)),
        "sum": sum(8 * k * (k + 6) for k in range(20, 60)),
    }


def test_a_policy_of_the_users_is_asked_about_each_size():
    class EvenOnly(nd.Policy):
        rules = (nd.Rule("even", "fused", lambda site: site.size % 2 == 0),)

    assert_same("r = [v[:k] + 1 for k in range(20, 30)]", fields, policy="EvenOnly", custom=EvenOnly())
    assert calls(op="add", backend="fused") == calls(op="add", backend="numpy") == 5


def test_a_stencil_that_updates_its_array_holds_back_few_results():
    @nd.dispatch("fused", threads=2)
    def step(u):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, :-2]) * u[1:-1, :1]

    ours = np.random.default_rng(0).random((1500, 1000))
    plain = ours.copy()
    step.__wrapped__(plain)
    tracemalloc.start()
    step(ours)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(ours, plain) and peak < ours.nbytes / 3 and not ops_on("numpy")


@pytest.mark.parametrize("store", ["r = ", "a[:] = ", "a -= "])
def test_an_error_in_float_arithmetic_is_put_down_to_its_op(store):
    seen = assert_same(f"a[100, 7], a[120, 3] = 0, 1e200\nb = a.copy()\n{store}(1 / b\n    + a * b)", fields)
    assert len(seen["the warnings"]) == 2 and {"divide", "multiply"} <= ops_on("fused")


@pytest.mark.parametrize("seed", range(30))
def test_a_chain_may_use_a_result_several_times_and_in_any_order(seed):
    """Kernels from Dask do, where a formula repeats a term."""
    choose, values = random.Random(seed), list(np.random.default_rng(seed).uniform(1, 2, (3, 100)))
    builder, dtype, unused = KernelBuilder(map(Value.of, values)), values[0].dtype, {0, 1, 2}

    def apply(ufunc, args):
        values.append(ufunc(*(values[arg] for arg in args)))
        unused.difference_update(args)
        unused.add(builder.apply(registry[ufunc.__name__], Loop(ufunc, (dtype,) * ufunc.nin, dtype), args))

    for _ in range(12):
        ufunc = choose.choice([np.add, np.subtract, np.multiply, np.negative])
        apply(ufunc, choose.choices(range(len(values)), k=ufunc.nin))
    while len(unused) > 1:
        apply(np.subtract, choose.sample(sorted(unused), 2))
    kernel = builder.finish()
    assert chain_of(kernel).moves and np.array_equal(FusedBackend().prepare(kernel)(*values[:3]), values[-1])


@pytest.mark.parametrize(
    ("source", "repeated"),
    [
        ("r = np.exp(-a) / (1 + np.exp(-a))", np.exp),
        ("r = (np.log(a)\n  * np.log(a)).max(axis=1)", np.log),
        ("a[:] = np.where(np.sin(a * n) > f, np.sin(a * n), np.cos(np.sin(a * n)) + a * n)", np.sin),
        ("r = np.tanh(a).astype('f4') + np.tanh(a).astype('i2') + np.tanh(a)", np.tanh),
    ],
)
def test_a_repeated_subexpression_is_computed_once(source, repeated, monkeypatch):
    schedules, launch_of = [], fused.launch_of
    monkeypatch.setattr(fused, "launch_of", lambda each: schedules.append(each) or launch_of(each))
    assert_same(source, fields)
    ufuncs = [step.loop.ufunc for step in schedules[-1].steps if step.loop]
    assert ufuncs.count(repeated) == 1 < calls(op=repeated.__name__, backend="fused")


@pytest.mark.parametrize("period", [360.0, 0.1, -2.0, 0.0, 5e-324, 1e308, np.inf, np.nan])
def test_a_remainder_near_its_period(period):
    with np.errstate(all="ignore"):
        edges = np.array([-2, -1, -1e-20, -0.0, 0, 0.5, 1, 1.5, 2, 7.3]) * period
        x = np.concatenate([edges, np.nextafter(edges, 9e9), np.nextafter(edges, -9e9), [np.inf, -5e-324]])
    assert_same("r = x % p, x % np.roll(x, 3)\nx %= p", lambda: {"x": x.copy(), "p": period})
    assert "remainder" in ops_on("fused")
