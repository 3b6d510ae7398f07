"""Series and frames: the same objects as pandas makes, from fused kernels."""

import itertools
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import nbdispatch as nd
from nbdispatch.ops.tables import OPERATORS
from nbdispatch.runtime.dispatch import Dispatcher
from nbdispatch.runtime.labels import frames
from nbdispatch.runtime.labels.base import trial
from tests.notebooks import ops_on, rows
from tests.oracle import AUTO, SIMULATED, assert_same


def tables(n=300):
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    x[:4] = 0, np.nan, np.inf, -0.0
    df = pd.DataFrame(
        {"x": x, "y": rng.normal(size=n), "k": rng.integers(-3, 4, n), "f": x.astype("f4"), "b": x > 0},
        pd.date_range("2020", periods=n, name="day"),
    )
    df["u"], df["word"] = df.k.astype("u1"), "text"
    block = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"), copy=False)
    return {"pd": pd, "df": df, "block": block, "wide": pd.DataFrame(dict(block)).copy(), "v": rng.random(n)}


OPERANDS = (
    "df.x df.k df.f df.b df.u 2 -1.5 0 True np.float64(0.1) np.float32(2) np.int8(3) v block wide block.sum()"
)


@pytest.mark.parametrize(
    "name", [name for name, op in OPERATORS.items() if not op.is_unary and name != "matmul"]
)
def test_every_pair_of_operands(name):
    pairs = [
        pair
        for pair in itertools.product(OPERANDS.split(), repeat=2)
        if "df" in str(pair) or "block" in str(pair)
    ]
    is_mixed = lambda pair: "df." in str(pair) and any(word in str(pair) for word in ("block", "wide"))  # noqa: E731
    lines = [
        f"try: r{i} = {spelled}\nexcept Exception as e: r{i} = repr(e)"
        for i, (a, b) in enumerate(itertools.filterfalse(is_mixed, pairs))
        for spelled in [f"({a}) {OPERATORS[name].symbol} ({b})" if i % 3 else f"np.{name}({a}, {b})"]
    ]
    assert_same("\n".join(lines), lambda: tables(30))
    assert name in ops_on("fused") or "shift" in name


FUSED = [
    "6.112 * np.exp(17.67 * df['x'] / (df['x'] + 243.5))",
    "np.log(df.x) + np.sqrt(df.y - 1) * np.log(df.y)",
    "np.arctan2(df.x, df.y) % 360, np.hypot(df.x, df.x), np.maximum(df.k, 0), np.fmod(df.y, df.x * 0)",
    "(df.x > 0) & ~(df.k * 2 < 1) | df.b, -df.x, +df.k, abs(df.f), np.abs(df.k), np.isnan(df.x * 2)",
    "np.where(df.x < 0, df.x * 2, df.y), np.where(block > 0, block, 0), np.where(v > 0.5, 1, df.k + 1).sum()",
    "(block - block.mean()) / block.std(), np.log(wide * 2), np.minimum(block, wide), block * wide - 1",
    "df.x * (v * 2 + 1), (v - 1) * df.x.values + df.y.values, df.x[::2] * 2, df.x.rename((1, 2)) * 2",
    "(df.x * 2).sum(), np.mean(df.x * 2), np.sum(block * 2, axis=0), (df.x + 1).astype('f4')",
    "np.clip(df.x * 2, 0, 1), np.round(df.x * 2, 1), np.add(df.x * 2, 1, dtype='f4')",
    "(df.x * 2).max() + len(df.x * 3), [df.x * 2, str(df.k + 1)], np.cumsum(df.x + 1), (df.x * 2) @ df.y",
    "df.set_index(['k', 'b']).x * df.set_index(['k', 'b']).y, df.x.reset_index(drop=True) * 2",
    "df[df.x > 0], df[v < 0.5], block[block.a > 0], wide[v < 0.3], df[['k']][df.b]",
]


@pytest.mark.parametrize("source", FUSED)
@pytest.mark.parametrize("settings", [{}, SIMULATED, {"verify": True}, {"policy": "dask"}, {"fuse": False}])
def test_expressions(source, settings):
    assert not assert_same(f"r = {source}", tables, **settings)["the error"]
    assert ops_on("fused")


def test_an_expression_of_columns_is_one_kernel(monkeypatch):
    sizes, plan = [], Dispatcher.plan_kernel
    monkeypatch.setattr(
        Dispatcher,
        "plan_kernel",
        lambda self, nodes, *rest: sizes.append(len(nodes)) or plan(self, nodes, *rest),
    )
    assert_same(f"r = {FUSED[0]}", tables)
    assert sizes == [5]


@pytest.mark.parametrize("source", FUSED[:4])
@pytest.mark.parametrize("setting", ["np.errstate(all='raise')", "warnings.catch_warnings(action='error')"])
def test_warnings_that_raise(source, setting):
    assert_same(
        f"import warnings\ntry:\n    with {setting}: r = {source}\nexcept Exception as e: r = repr(e)", tables
    )


def test_short_columns_under_auto_keep_their_warnings_in_order():
    assert len(assert_same(f"r = np.log(v - 9) + {FUSED[1]}", tables, **AUTO)["the warnings"]) == 5
    assert "log" in ops_on("numpy")


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("df.x + df.x[::-1]", "way of its own"),
        ("df.x + df.x[5:]", "aligns"),
        ("df.x + df.x.rename_axis('other')", "aligns"),
        ("block + block[['b', 'a', 'c']].copy()", "aligns"),
        ("df.k.astype('Int64') * 2", "dtype"),
        ("df.word + 's'", "dtype"),
        ("df[['x', 'k']] * 2", "one block"),
        ("df.k // df.k", "way of its own"),
        ("df.x.set_flags(allows_duplicate_labels=False) * 2", "way of its own"),
        ("df.x * list(v)", "way of its own"),
    ],
)
def test_what_is_left_to_pandas_is_counted_with_a_reason(source, why):
    assert_same(f"r = {source}", tables, strict=True)
    assert [why in row["reason"] for row in rows()] == [True]


@pytest.mark.parametrize(
    "source",
    [
        "df.attrs['unit'] = ['K']; r = df.x * 2, df[df.b]",
        "class Own(pd.Series): pass\nr = type(Own(v) * 2).__name__",
        "s = df.x * 2; r = [each.index is s.index for each in (df, np.exp(s), -s, s + s, np.hypot(s, s))]",
        "t = block * 2; r = [(x.index is t.index, x.columns is t.columns) for x in (block, np.exp(t))]",
        "t = df[df.b]; r = t.columns is df.columns; t['y'] = 1.0",
        "s = +df.y; s.iloc[0] = 9; t = block * 1; t.iloc[0, 0] = 9; r = s.values.flags.writeable",
        "df['z'] = df.x * df.y; df['y'] += df.x * 2; df.loc[df.x > 0, 'x'] = df.y * 2; v += df.k * 2",
        "r = df.f > 1e300, block != np.nan, df.x.rename_axis(pd.NA) + df.x",
        "v[:] = df.x * 2; np.add(v, df.y * 2, out=v)",
        "def change(): df.iloc[:, 1] = 7.0; return 1\nr = df.y * 2 + change()",
        "r = np.log(df.x) + df['missing']",
        "r = df[df.b[::-1]], df[df.k < 9], df[df.k > 9], df.x[df.b]",
        "def f(s):\n    t = np.log(s) * 2\n    u = t + 1\n    return t * u\nr = f(df.x), f(block)",
        "import nbdispatch as nd, nbdispatch.numpy as xp\nwith nd.record(): xp.exp(v); r = df.x * (v * 2)",
    ],
)
def test_what_surrounds_an_expression(source):
    assert_same(source, tables)


def test_the_numpy_policy_leaves_it_all_to_pandas():
    assert_same(f"r = {FUSED[0]}", tables, policy="numpy")
    assert {row["backend"] for row in nd.stats().to_records()} == {"numpy"}


def test_numexpr_keeps_the_ops_at_which_it_differs(monkeypatch):
    monkeypatch.setattr(frames, "_NUMEXPR_SIZE", 10)
    monkeypatch.setattr(pd, "get_option", lambda name: True)
    monkeypatch.setitem(sys.modules, "numexpr", SimpleNamespace(use_vml=False))
    assert_same("r = df.x ** 0.3, df.f * 0.1, df.x + df.k, df.k - 1, np.exp(df.f)", tables)
    assert (ops_on("fused"), ops_on("numpy")) == ({"add", "exp"}, {"power", "multiply", "subtract"})


def test_neither_library_is_imported():
    script = """
import sys
from tests.oracle import assert_same
assert_same("class Series:\\n    def __mul__(self, other): return 1\\nr = Series() * (np.ones(9) + 1)")
print({"pandas", "xarray"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_trial_makes_no_error_of_another_threads_warning():
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        trial("pandas"),
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(warnings.warn, "from a thread").result()
    assert len(caught) == 1
