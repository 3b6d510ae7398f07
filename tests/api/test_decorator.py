"""`@nd.dispatch`."""

import asyncio
import inspect
import pickle
import threading
import traceback

import cloudpickle
import numpy as np
import pytest

import nbdispatch as nd
from tests.notebooks import calls, ops_on

X = np.linspace(0, 1, 300_000)


@nd.dispatch
def affine(v, k=2):
    """Scale and shift."""
    return v * k + 1


def doubled(v):
    return v * 2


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
