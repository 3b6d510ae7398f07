"""Gradients of functions that update what they have used. The oracle is finite differences of NumPy."""

import array
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from tests.numpy_.support import calls, on_device

X = np.array([[0.1, 0.5, 0.9], [0.3, 0.7, 0.45], [0.8, 0.25, 0.65]])
DATA = np.random.default_rng(0).normal(size=(400, 3))

UPDATES = """
w = np.ones(3)\\nfor t in range(3): r = r + np.sum(x[t] * w); w *= 0.5
alive = x > 0.2; r = np.sum(x * x * alive); alive &= x > 0.6; r = r + np.sum(x * alive)
alive = x > 0.2; r = np.sum(x[alive] ** 2) + np.sum(np.where(alive, x, 0)); alive[:] = False
k = np.floor(x * 3); r = np.sum(x * k); k += 1; r = r + np.sum(x**k)
i = np.array([0, 1]); r = np.sum(x[i, i] ** 2); i += 1; r = r + np.sum(x[i])
i = np.argsort(x[0]); r = np.take(x[1], indices=i) @ x[2]; i[:] = i[::-1].copy()
i = [0, 1]; r = np.sum(x[i] ** 2); i[0] = 2; i.append(0)
i = [[0], [1]]; r = np.sum(x[i, :] ** 2); i[0][0] = 2
i = array.array("l", [0, 1]); r = np.sum(x[i] ** 2); i[0] = 2
n = np.array(1); r = np.sum(x[n:] ** 2); n += 1
axes = [1, 0]; r = np.sum(np.transpose(x, axes) * X); axes.reverse()
w = [1.0, 2.0, 3.0]; r = np.einsum("ij,j->", x, w) + np.sum(np.append(x, w) ** 2); w[0] = 9.0; w.pop()
b = np.empty(3)\\nfor t in range(3): np.multiply(X[t], 2, out=b); r = r + x[t] @ b
b = xp.ones(3)\\nfor t in range(3): r = r + np.sum(x[t] / b); xp.add(b, 1, out=b)
y = x * 2; i = np.array([0, 0]); y[i] = x[1:] ** 2; i += 1; r = np.sum(y * X)
a = np.eye(3) + X; r = np.sum(np.linalg.solve(a, x)); a.fill(1)
w = np.ones(3); y, v = np.broadcast_arrays(x, w); r = np.sum(y * v); w *= 3; r = r + np.sum(y * y * v)
d = DATA.copy()\\nfor t in range(4): r = r + np.sum(np.sin(d @ x)); d[-1, -1] += t % 2
d = DATA.copy()\\nfor t in range(6): r = r + np.sum(np.sin(d[t:][::-1] @ x)); d[200] *= 1 + t % 2
d = np.asfortranarray(DATA)\\nfor t in range(3): r = r + np.sum(np.sin(x @ d.T)); d[[0, 1]] = d[[1, 0]] * 2
d = xp.array(DATA) * 1\\nfor t in range(4): r = r + np.sum(np.sin(d[t:] @ x)); d[99] += t % 2
d = DATA.copy(); v = windows(d[:, 0], 3)\\nfor t in range(3): r = r + np.sum(np.sin(v @ x)); d[5] += t
for t in range(3): r = r + np.sum(np.sin((DATA + t) @ x))
""".strip().splitlines()


def function_of(snippet):
    def f(x):
        windows = np.lib.stride_tricks.sliding_window_view
        names = {**globals(), "x": x, "r": 0.0, "array": array, "windows": windows}
        exec(snippet.replace("\\n", "\n"), names)
        return names["r"]

    return f


def differences(f, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + h) - f(x - h)) / (2 * step) for h in steps], x.shape)


def assert_right(f, plain=None):
    value, gradient = nd.value_and_grad(f)(X)
    np.testing.assert_allclose(value, (plain or f)(X.copy()), rtol=1e-12)
    np.testing.assert_allclose(gradient, differences(plain or f, X), rtol=1e-5, atol=1e-6)


def test_a_weight_that_decays():
    assert nd.grad(function_of(UPDATES[0]))(X).tolist() == [[1] * 3, [0.5] * 3, [0.25] * 3]


@pytest.mark.parametrize("snippet", UPDATES)
def test_an_update_after_use(snippet):
    assert_right(function_of(snippet))


@pytest.mark.parametrize("snippet", UPDATES)
def test_an_update_after_use_on_a_device(snippet):
    f = function_of(snippet)
    with on_device():
        gradient = nd.grad(f)(xp.multiply(X, 1))
    assert calls()["multiply", "simulated"]
    np.testing.assert_allclose(gradient, differences(f, X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("make", [np.array, nd.Array])
def test_the_function_has_a_copy_of_the_callers_argument(make):
    given = make(X)

    def f(x):
        y = np.sin(x)
        given[...] = 0
        return np.sum(y * x)

    np.testing.assert_allclose(nd.grad(f)(given), np.cos(X) * X + np.sin(X))


def test_an_inner_gradient_sees_outer_values_as_they_were():
    def outer(x):
        w, start = x * x, x * 2

        def inner(y):
            total = np.sum(y * y * w)
            w[:] = w * x
            start[:] = 0
            return total + np.sum(y * w)

        return np.sum(nd.grad(inner)(start) ** 2)

    assert_right(outer, lambda x: np.sum((4 * x**3 + x**3) ** 2))


def test_a_users_vjp_gets_the_arguments_as_they_were():
    @nd.op
    def weighted(x, weight, more, *, scale):
        return x * weight * more["w"][0] * more["settings"].gain * scale

    weighted.defvjp(lambda g, y, x, weight, more, *, scale: weighted(g, weight, more, scale=scale))

    def f(x):
        weight, scale, settings = np.ones(3), np.full(3, 2.0), SimpleNamespace(gain=np.full(3, 3.0))
        more = {"w": [np.ones(3)], "settings": settings}
        total = np.sum(weighted(x * x, weight, more, scale=scale))
        for changed in weight, scale, more["w"][0], settings.gain:
            changed *= 0.5
        return total

    assert_right(f, lambda x: np.sum(6 * x * x))


def test_a_users_op_and_vjp_may_reuse_buffers_and_write_to_what_they_get():
    forward, backward = np.empty((3, 3)), np.empty((3, 3))

    @nd.op
    def scaled_exp(x, factor):
        x *= factor
        return np.exp(x, out=forward)

    @scaled_exp.defvjp
    def _(g, y, x, factor):
        g *= y
        y *= 0
        backward[:] = np.asarray(g * factor)
        factor *= 0
        return backward

    def f(x, op=scaled_exp):
        factor, inner = np.full(3, 0.5), np.tanh(x)
        first = op(inner, factor) * 1
        return np.sum(np.sin(first + op(x * x, factor)))

    assert_right(f, lambda x: f(x, lambda x, factor: np.exp(x * factor)))
    with pytest.raises(NotImplementedError, match="in-place update"):
        nd.grad(lambda x: np.sum(scaled_exp(x, 2.0) + x))(X)


def test_a_users_op_can_leave_values_for_its_vjp_and_return_its_operand():
    @nd.op
    def same(x, saved):
        saved["sign"] = -1
        return x

    same.defvjp(lambda g, y, x, saved: g * saved["sign"])
    assert (nd.grad(lambda x: np.sum(same(x, {})))(X) == -1).all()
    with pytest.raises(NotImplementedError, match="another view"):
        nd.grad(lambda x: np.sum(same(x, {}).__iadd__(1) + x))(X)


def test_a_users_vjp_gets_the_object_itself_unless_it_has_changed():
    class Layer:
        def __init__(self):
            self.lock = threading.Lock()
            self.inner, self.calls = SimpleNamespace(w=np.ones(3), rate=2.0), 0

    @nd.op
    def forward(x, layer):
        return x * layer.inner.w * layer.inner.rate

    @forward.defvjp
    def _(g, y, x, layer):
        layer.calls += 1
        return g * layer.inner.w * layer.inner.rate

    def f(x, layer, change):
        total = np.sum(forward(x, layer) + forward(x, layer))
        exec(change, {"layer": layer})
        return total

    for change in "layer.inner.w *= 3", "layer.inner.rate = 9", "":
        assert (nd.grad(f)(X, layer := Layer(), change) == 4).all()
    assert layer.calls == 2


def test_rounding_into_a_traced_array_is_refused():
    with pytest.raises(NotImplementedError, match="floor has no gradient when it writes"):
        nd.grad(eval("lambda x: np.sum(np.exp(x) + xp.floor(x, x))"))(X)


@pytest.mark.parametrize("part", ["data", "data.T.T", "data[t:]", "data[: 100 + 10 * t]"])
def test_a_constant_that_is_used_on_every_turn_is_not_copied_on_each(part):
    data, pick = np.random.default_rng(1).normal(size=(500, 500)), eval(f"lambda data, t: {part}")

    def f(w):
        return sum(np.sum(pick(data, t) @ w) for t in range(40))

    tracemalloc.start()
    try:
        gradient = nd.grad(f)(np.ones(500))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(gradient, sum(pick(data, t).sum(0) for t in range(40)))
    assert peak < 3.5 * data.nbytes


@pytest.mark.parametrize(("part", "dtype"), [("data.T", "f4"), ("data[::-1, 1::2]", "f8"), ("data", "c16")])
def test_one_changed_element_of_a_large_constant_is_noticed(part, dtype):
    data = np.ones((800, 800), dtype)
    view, wanted = eval(part, {"data": data.real}), []

    def f(w):
        total = 0
        for changed in (0, 0), (0, 0), (-1, -1), (500, 7), (0, 0):
            total = total + np.sum(view @ w)
            wanted.append(view.sum(0))
            view[changed] = 2
        return total

    np.testing.assert_array_equal(nd.grad(f)(np.ones(view.shape[1], view.dtype)), sum(wanted))


def test_a_traced_gradient_replays_with_other_constants():
    def f(x, data, change):
        total = 0
        for turn in range(4):
            total = total + np.sum(np.sin(data @ x))
            if turn == 1:
                data += change
        return total

    program = nd.trace(eval("lambda *args: gradient(*args)", {"gradient": nd.grad(f)}), X, DATA * 1, DATA * 0)
    wanted = differences(lambda x: f(x, DATA * 2, DATA), X)
    np.testing.assert_allclose(program(X, DATA * 2, DATA), wanted, rtol=1e-5, atol=1e-6)
    assert [instruction.op for instruction in program].count("copy") == 3
