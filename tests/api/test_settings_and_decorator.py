"""The functions of `nbdispatch`: policies, the decorator and stats."""

import asyncio
import inspect
import json
import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest

import nbdispatch as nd
from tests.notebooks import calls, ops_on, rows
from tests.oracle import VARIANTS, assert_same

X = np.linspace(0, 1, 300_000)


@nd.dispatch
def affine(v, k=2):
    """Scale and shift."""
    return v * k + 1


def doubled(v):
    return v * 2


def test_get_returns_what_was_set():
    for name in ("numpy", "fused", "gpu", "gpu:1", "auto"):
        nd.set_policy(name)
        assert nd.get_policy() == name


@pytest.mark.parametrize("function", [nd.set_policy, nd.policy, nd.dispatch])
@pytest.mark.parametrize(
    ("policy", "keywords", "error", "words"),
    [
        ("fusd", {}, ValueError, "did you mean 'fused'"),
        ("", {}, ValueError, "unknown policy"),
        (3, {}, TypeError, "int"),
        ("fused", {"threads": 0}, ValueError, "between 1 and 256"),
        ("fused", {"threads": 2.5}, TypeError, "whole number"),
        ("fused", {"min_size": -1}, ValueError, "min_size"),
        ("fused", {"fuse": "no"}, TypeError, "True or False"),
    ],
)
def test_a_bad_setting_changes_nothing(function, policy, keywords, error, words):
    with pytest.raises(error, match=words):
        function(policy, **keywords)
    assert nd.get_policy() == "auto"


def test_scopes_nest_and_restore_on_error():
    with pytest.raises(KeyError), nd.policy("fused"):
        with nd.policy("numpy"):
            affine(X)
        affine(X)
        raise KeyError
    assert nd.get_policy() == "auto"
    assert calls(backend="numpy") == calls(backend="fused") == 2


def test_the_current_policy_is_shared_and_a_scope_is_not():
    with nd.policy("numpy"), ThreadPoolExecutor(1) as pool:
        pool.submit(nd.set_policy, "fused").result()
        assert (nd.get_policy(), pool.submit(nd.get_policy).result()) == ("numpy", "fused")
    assert nd.get_policy() == "fused"


def test_each_task_has_its_own_scope():
    async def task(name):
        with nd.policy(name):
            await asyncio.sleep(0)
            return nd.get_policy()

    async def both():
        return await asyncio.gather(task("numpy"), task("fused"))

    assert asyncio.run(both()) == ["numpy", "fused"]


def test_a_decorated_function_looks_like_the_original():
    assert (affine.__name__, affine.__doc__) == ("affine", "Scale and shift.")
    assert str(inspect.signature(affine)) == "(v, k=2)" and "v * k + 1" in inspect.getsource(affine)
    assert pickle.loads(pickle.dumps(affine)) is affine
    assert (affine.__wrapped__(X) == affine(X)).all() and calls(op="add") == 1


def test_a_decorated_function_adds_no_frame():
    with pytest.raises(ValueError, match="broadcast") as raised:
        affine(X, X[:3])
    assert [frame.name for frame in traceback.extract_tb(raised.tb)][1:] == ["affine"]


def test_the_decorator_on_methods():
    class Model:
        @nd.dispatch("fused")
        def plain(self):
            return X + 1

        @nd.dispatch("fused")
        @staticmethod
        def static():
            return X + 1

        @classmethod
        @nd.dispatch("fused")
        def shared(cls):
            return X + 1

        @property
        @nd.dispatch("fused")
        def value(self):
            return X + 1

    assert [v[-1] for v in (Model().plain(), Model().static(), Model.shared(), Model().value)] == [2] * 4
    assert calls(backend="fused") == 4


def test_a_generator_and_a_coroutine_keep_their_policy_to_themselves():
    @nd.dispatch("fused")
    def steps():
        yield X * (yield nd.get_policy())

    @nd.dispatch("fused")
    async def later():
        return X + await asyncio.sleep(0, 1)

    nd.set_policy("numpy")
    running = steps()
    assert (next(running), nd.get_policy(), running.send(2)[-1]) == ("fused", "numpy", 2)
    assert asyncio.run(later())[-1] == 2 and ops_on("fused") == {"multiply", "add"}
    assert inspect.isgeneratorfunction(steps) and inspect.iscoroutinefunction(later)


def test_the_decorator_refuses_a_class():
    with pytest.raises(TypeError, match="takes a function"):
        nd.dispatch(threading.Thread)


N = 1000
BYTES = {
    "r = a * 2 + f": {"multiply": 16 * N, "add": 20 * N},
    "r = a * a": {"multiply": 24 * N},
    "r = (a > 0).sum()": {"greater": 9 * N, "sum": N + 8},
    "r = a[:10, None] * a": {"multiply": 80 + 88 * N},
    "r = np.where(f, a, 0)": {"where": 20 * N},
    "r = a.astype('i2')": {"astype": 10 * N},
    "r = a.reshape(10, -1).max(axis=1)": {"max": 8 * N + 80},
    "a += f": {"add": 20 * N},
    "a[::2] = f[::2] - 1": {"subtract": 4 * N, "setitem": 6 * N},
    "np.add(a, 1, out=a)": {"add": 16 * N},
    "r = np.sort(a)": {"sort": 16 * N},
    "r = a @ a": {"matmul": 16 * N + 8},
    "r = np.concatenate([a, a])": {"concatenate": 32 * N},
    "r = np.zeros(1000)": {"zeros": 8 * N},
    "for _ in range(3): r = -a": {"negative": 48 * N},
    "r = a.T[1:].reshape(-1)": {},
}


@pytest.mark.parametrize(
    "settings", [*VARIANTS.values(), {"fuse": False}, {"policy": "numpy"}, {"min_size": 10**9}], ids=str
)
@pytest.mark.parametrize("source", BYTES)
def test_bytes_are_operands_plus_result_on_every_backend(source, settings):
    assert_same(source, lambda: {"a": np.ones(N), "f": np.ones(N, "f")}, **settings)
    counted = {row["op"]: row["bytes"] for row in rows() if not row["op"].startswith("to_")}
    assert counted == BYTES[source]


def test_records_are_plain_data_and_a_snapshot():
    with nd.policy("fused"):
        affine(X)
        snapshot = nd.stats()
        affine(X)
    records = snapshot.to_records()
    assert json.loads(json.dumps(records)) == records
    assert [list(record) for record in records] == [
        ["op", "backend", "calls", "seconds", "bytes", "reason"]
    ] * 2
    assert all(record["calls"] == 1 and record["seconds"] > 0 for record in records)
    nd.reset_stats()
    assert not rows()


@pytest.mark.parametrize(
    ("source", "op"),
    [
        ("np.linalg.solve(np.eye(3), a[:3])", "linalg.solve"),
        ("np.amax(a)", "max"),
        ("abs(a)", "absolute"),
        ("np.add.reduce(a)", "add.reduce"),
        ("np.fft.rfft(a)", "fft.rfft"),
        ("np.random.default_rng(0).normal(size=9)", "random.normal"),
        ("np.random.rand(9)", "random.rand"),
        ("a[a > 0]", "getitem"),
        ("a[a > 0] = 1", "setitem"),
    ],
)
def test_ops_carry_numpys_names(source, op):
    assert_same(source, lambda: {"a": np.ones(N)})
    assert calls(op=op) == 1


@pytest.mark.parametrize(("size", "backend"), [(50, "numpy"), (300_000, "fused")])
def test_auto_goes_by_size(size, backend):
    affine(X[:size])
    assert {row["backend"] for row in rows()} == {backend}


def test_a_notebooks_dispatched_function_goes_to_other_processes(notebook):
    notebook.run("import joblib\n@nd.dispatch('fused')\ndef total(k): return (np.ones(9000) * k + 1).sum()")
    assert notebook.run("joblib.Parallel(2)(joblib.delayed(total)(k) for k in (1, 2))").result == [
        18_000,
        27_000,
    ]


def test_cloudpickle_sends_a_name_only_where_it_leads_to_the_dispatched_function():
    assert pickle.loads(cloudpickle.dumps(affine)) is affine
    copy = pickle.loads(cloudpickle.dumps(nd.dispatch("fused")(doubled)))
    assert copy(X)[-1] == 2 and ops_on("fused") == {"multiply"}


def test_no_advice_about_a_function_that_is_only_compiled_or_stored(notebook):
    notebook.run("import functools, inspect, numba\ndef f(v): return v * 2")
    assert (
        "nd.dispatch"
        not in notebook.run("%%dispatch\nnumba.njit(f), inspect.getsource(f), functools.wraps(f);").summary
    )
