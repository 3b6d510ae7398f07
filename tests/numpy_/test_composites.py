import functools
import inspect
import pickle
from unittest.mock import Mock

import cloudpickle
import numpy as np
import pytest
import scipy.special

import nbdispatch as nd
import nbdispatch.numpy as xp
from tests.devices import stood_in
from tests.numpy_.support import assert_same, backends_of, calls, on_device

X = np.random.default_rng(2).normal(0, 3, (60, 100))
KEPT = np.zeros(X.shape)


def smooth(x, width=1.0):
    """A bump."""
    return np.exp(-(x * x) / width) + 1


def kernels(function, *args, **kwargs):
    with nd.record() as program:
        function(*args, **kwargs)
    assert {instruction.backend for instruction in program} == {"fused"}
    return len(program.kernels)


REFERENCES = {
    "softmax": lambda x: scipy.special.softmax(x, -1),
    "log_softmax": lambda x: scipy.special.log_softmax(x, -1),
    "logsumexp": scipy.special.logsumexp,
    "gelu": lambda x: x * scipy.special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "layer_norm": lambda x: (x - x.mean(-1)[:, None]) / np.sqrt(x.var(-1) + 1e-5)[:, None],
}


@pytest.mark.parametrize("backend", ["numpy", "fused", "simulated"])
@pytest.mark.parametrize("name", xp.ext.__all__)
def test_the_ops_of_ext(name, backend):
    op = getattr(xp.ext, name)
    for x in X, X * 1000:
        assert_same(op(x, backend=backend), REFERENCES[name](x), rtol=1e-12)
    assert backends_of("add" if name in ("gelu", "layer_norm") else "exp") == {backend}
    for fuse in True, False:
        assert_same(op(X.astype("f4"), backend=backend, fuse=fuse), op.__wrapped__(X.astype("f4")))


@pytest.mark.filterwarnings("error")
def test_logsumexp_of_infinities():
    x = np.array([[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 1]])
    assert xp.ext.logsumexp(x, 1).tolist() == [-np.inf, np.inf, 1]
    assert xp.ext.logsumexp(x, 0, keepdims=True).shape == (1, 2)


def test_fusion_is_chosen_by_the_call_then_the_op_unless_the_setting_is_off():
    fused, plain = nd.op(smooth), nd.op(fuse=False, name="unfused")(smooth)
    nd.set_policy("fused")
    assert [kernels(fused, X), kernels(fused, X, fuse=False)] == [1, 5]
    assert [kernels(plain, X), kernels(plain, X, fuse=True)] == [5, 1]
    assert kernels(xp.ext.gelu, X) == 1
    nd.set_policy("fused", fuse=False)
    assert kernels(fused, X, fuse=True) == 5


def test_an_op_is_registered_with_its_signature():
    op = nd.op(smooth)
    assert (op.__doc__, inspect.signature(op)) == ("A bump.", inspect.signature(smooth))
    assert xp.smooth is op and nd.registry["smooth"].differentiable
    assert_same(nd.registry["smooth"](X, width=2), smooth(X, 2))


def test_numpys_own_names_are_never_taken():
    @nd.op
    def sinc(x):
        return x + 1

    assert_same(nd.registry["user.sinc"](X), X + 1)
    assert_same(xp.sinc(X), np.sinc(X))
    for name in "sinc", "abs", "ext.gelu", "<b>", 3:
        with pytest.raises(ValueError, match="name"):
            nd.op(smooth, name=name)


def test_a_function_without_source_runs_as_primitives():
    for function in eval("lambda x: np.exp(x) + 1"), functools.partial(smooth, width=1):
        assert_same(nd.op(function, name="hidden")(X, backend="fused"), function(X))
        assert backends_of("exp") == {"fused"}


@pytest.mark.parametrize("error", [RecursionError, SyntaxError, SystemError])
def test_so_does_one_that_the_compiler_fails_at(monkeypatch, error):
    compiler = Mock(side_effect=error)
    monkeypatch.setattr("nbdispatch.rewrite.functions.compile_like", compiler)
    assert_same(nd.op(lambda x: np.exp(x) + 2, name="deep")(X, backend="fused"), np.exp(X) + 2)
    assert compiler.called and backends_of("exp") == {"fused"}


def test_operands_and_results_stay_on_the_device_but_the_users_arrays_do_not():
    @nd.op
    def kept(x):
        return KEPT

    with on_device():
        y = xp.ext.softmax(nd.op(smooth)(X))
        assert y.device == "simulated" and not calls()["to_host", "simulated"]
        shared = kept(y)
        shared *= 0
    assert not KEPT.any()


def test_an_implementation_follows_the_order_of_priority():
    op = nd.op(smooth)

    @op.implement("fused")
    def _(x, width=1.0):
        assert type(x) is np.ndarray
        return np.full_like(x, width)

    assert_same(op(xp.add(X, 0, backend="simulated"), width=7, backend="fused"), np.full_like(X, 7))
    assert backends_of("smooth") == {"fused"}
    assert_same(op(X, backend="numpy"), smooth(X))
    with nd.policy("fused"):
        assert_same(op(X), np.ones_like(X))
        assert_same(op(X[0]), smooth(X[0]))  # under the minimum size
        nd.pin("smooth", "simulated")
        calls()
        assert_same(nd.op(smooth)(X), smooth(X))
        assert backends_of("exp") == {"simulated"}
        nd.pin("smooth", None)


def test_an_implementation_for_cupy_gets_its_arrays_and_a_failure_falls_back():
    op = nd.op(smooth)

    @op.implement("cupy")
    def _(x, width=1.0):
        import cupy

        assert isinstance(x, cupy.ndarray) and width == 1
        return cupy.cumsum(x, axis=0)

    with stood_in():
        result = op(X, backend="cupy")
        assert result.device == "cupy" and backends_of("smooth") == {"cupy"}
        assert_same(result, X.cumsum(0), rtol=1e-12)
        assert_same(op(X, 2, backend="cupy"), smooth(X, 2), rtol=1e-12)
        [rule] = nd.rules.query("smooth")
        nd.rules.remove(rule)


def test_bad_input():
    op = nd.op(smooth)
    for action, error, message in [
        (lambda: op(X, fuse="no"), TypeError, "True or False"),
        (lambda: op.implement("cuda"), ValueError, "did you mean 'cupy'"),
        (lambda: op.implement("simulated"), ValueError, "takes no implementation"),
        (lambda: op.defvjp(3), TypeError, "takes a function"),
        (lambda: nd.op("smooth"), TypeError, "takes a function"),
        (lambda: op(X, X[0, :7]), ValueError, "broadcast"),
    ]:
        with pytest.raises(error, match=message):
            action()


@pytest.mark.parametrize("implemented", [False, True])
@pytest.mark.parametrize("what", ["x", "x[1:]", "y", "y[1:]", "pair"])
def test_an_array_that_an_op_keeps_stays_current(what, implemented):
    kept = []

    @nd.op
    def keeping(x):
        pair = (y := x * 2), 1
        kept.append({"x": x, "x[1:]": x[1:], "y": y, "y[1:]": y[1:], "pair": pair}[what])
        return pair

    if implemented:
        keeping.implement("fused")(keeping.__wrapped__)
    with on_device():
        x = xp.add(X, 1)
        y, _ = keeping(x, backend="fused" if implemented else None)
        x += 1
        y += 1
        seen = np.array(kept[0][0] if what == "pair" else kept[0])
    assert calls()["add", "simulated"] == 3
    np.testing.assert_array_equal(seen[-1], ((X + 1) + 1 if "x" in what else (X + 1) * 2 + 1)[-1])


def test_an_op_that_keeps_nothing_leaves_its_operands_on_the_device():
    @nd.op
    def update(x):
        x *= 2
        return x, x.T, (y := x + 1), y[1:]

    with on_device():
        results = update(xp.add(X, 1)[1:])
    assert {result.device for result in results} == {"simulated"} and not calls()["to_host", "simulated"]


def test_cloudpickle_sends_a_notebooks_op_by_value(notebook):
    notebook.run("@nd.op\ndef twice(x, n=1):\n    return twice(x * 2, n - 1) if n else x")
    notebook.run("twice.defvjp(lambda g, y, x: g * 7); twice.implement('fused')(lambda x: x * 3)")
    pickled = cloudpickle.dumps(notebook.names["twice"])
    notebook.run("@nd.op\ndef twice(x):\n    return -x")
    copy = pickle.loads(pickled)
    assert_same(copy(X, backend="numpy"), X * 2)
    assert_same(copy(X, backend="fused"), X * 3)
    assert nd.grad(copy)(1.0) == 7 and xp.twice is notebook.names["twice"]
    assert pickle.loads(cloudpickle.dumps(xp.ext.gelu)) is xp.ext.gelu
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(copy)
