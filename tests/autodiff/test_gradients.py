import math
import runpy
import threading
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from tests.numpy_.support import assert_same, calls, on_device

X = np.array([0.5, -1.0, 2.0])
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("module", [np, xp])
def test_plain_numpy_and_the_dispatch_module(module):
    value, gradient = nd.value_and_grad(lambda x: module.sum(module.exp(x) * x))(X)
    assert type(value) is np.float64 and value == np.sum(np.exp(X) * X)
    assert type(gradient) is np.ndarray
    np.testing.assert_allclose(gradient, np.exp(X) * (1 + X))


def test_a_gradient_has_its_arguments_form():
    Pair = namedtuple("Pair", "a b")
    given = {
        "w": [X.astype("f4"), (2.0, nd.Array(X))],
        "pair": Pair(np.float32(3), np.array(1.0)),
        "unused": X,
    }

    def f(p):
        return np.sum(p["w"][0] * X * p["w"][1][0] + p["w"][1][1]) + p["pair"].a * p["pair"].b

    got = nd.grad(f)(given)
    np.testing.assert_array_equal(got["w"][0], (2 * X).astype("f4"), strict=True)
    assert_same(got["w"][1], (np.sum(X * X), np.ones(3)))
    assert type(got["pair"].a) is np.float32 and type(got["pair"].b) is np.ndarray
    assert got["pair"] == Pair(1, 3) and not got["unused"].any()


def test_gradients_are_new_writable_arrays():
    a, b = nd.grad(lambda a, b, *, scale: np.sum(a + b) * scale, (0, -1))(X, X, scale=2)
    a += 1
    assert (a.tolist(), b.tolist()) == ([3] * 3, [2] * 3)


def test_control_flow_and_long_chains():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x if a > 1 else -max(x, 0)

    assert nd.grad(root)(4.0) == pytest.approx(0.25)
    assert nd.grad(root)(0.25) == pytest.approx(-1)
    assert nd.grad(lambda x: sum(x[n % 3] for n in range(3000)))(X).tolist() == [1000] * 3


def test_gradients_of_gradients_keep_their_variables_apart():
    assert nd.grad(nd.grad(nd.grad(np.sin)))(1.0) == pytest.approx(-math.cos(1))
    assert nd.grad(lambda x: x * nd.grad(lambda y: x + y)(x))(2.0) == 1
    assert nd.grad(lambda x: x * nd.grad(lambda y: x * y)(3.0))(2.0) == 4
    assert nd.grad(lambda x: nd.grad(lambda y: x * x)(1.0))(2.0) == 0
    product = nd.grad(lambda x: nd.grad(lambda x: np.sum(x**3))(x) @ X)(X)
    np.testing.assert_allclose(product, 6 * X * X)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_slope_that_is_undefined_where_it_is_used_is_nan():
    def f(x):
        roots = np.sqrt(x)
        return np.sum(np.where([True, False], roots, 0)) + np.sum(roots**2)

    np.testing.assert_array_equal(nd.grad(f)(np.array([4.0, 0])), [1.25, np.nan])


def test_kinks_and_zeros():
    zero = np.zeros(2)
    for function in np.linalg.norm, np.std, lambda x: np.sum(abs(x)), lambda x: np.linalg.norm(x, 3):
        assert nd.grad(function)(zero).tolist() == [0, 0]
    assert nd.grad(np.max)(zero).tolist() == [0.5, 0.5]
    assert nd.grad(lambda x: np.sum(np.maximum(x, 0)))(zero).tolist() == [0.5, 0.5]
    assert nd.grad(np.prod)(np.array([0.0, 2, 3])).tolist() == [6, 0, 0]


UPDATES = """
y = x * 2; z = y; y += x; y *= x; r = z
y = np.zeros_like(x); y[1:] = x[:-1] ** 2; y[0] = x[2]; r = y
y = x * x; y[1:] += y[:-1]; y[0] *= 3; y[[0, 2]] -= x[1]; r = y
y = x * x; y[[0, 0, 1]] = x; y[y < 0] = 7; r = y
y = np.outer(x, x); row = y[1]; row[1:] *= 2; row += x; r = y
y = np.outer(x, x); y[0][1] = x[2]; y[2] = y[0]; r = y
s = x[0]; t = s; s += x[1]; r = s * t
y = x.copy(); y -= 1; y /= x; r = y * x
y = x * x; v = y[1:]; y += x; y[2] = 5; r = v * y[:2]
y = np.outer(x, x); y[0] = 1; a, b = y[0], y[:, 1]; y[0, 1] = x[2]; b *= 2; r = a * b
y = np.outer(x, x); y[0] = 1; old = y * y; s = y[1] * y[2]; y[1] = 2; y[2] = x; r = old * y * s
y = np.outer(x, X); t = y.T; t[0] = x; y[1] *= x; r = t * y
y = np.outer(x, X); flat = y.ravel(); flat[4] = x[0]; y[0] = 3; r = flat.reshape(3, 3) * y
y = np.outer(x, X); y[0] = x; v = y[::-1, 1:][1:]; v[0, ::-1] = x[:2]; v[-1][0] += 1; r = y
y = np.outer(x, X); y[0] = x; part = y[1].reshape(3, 1); y[1, 0] = 4; r = part * y
y = (x * 1).astype(complex); y[1] = 1j * x[0]; y[:2] *= 1 + 2j; r = y.real * y.imag
y = x * x; y.sort(); r = y * X + y.tolist()[0] * y.item(2)
""".strip().splitlines()


@pytest.mark.parametrize("snippet", UPDATES)
def test_in_place_updates(snippet):
    def f(x):
        names = {"np": np, "x": x, "X": X}
        exec(snippet, names)
        return np.sum(np.sin(names["r"]))

    assert nd.value_and_grad(f)(X)[0] == f(X.copy())
    assert nd.check_grad(f, X)


def test_an_update_leaves_the_callers_array_alone():
    def f(x):
        x *= x
        return x.sum()

    given = X.copy()
    assert nd.grad(f)(given).tolist() == (2 * X).tolist()
    assert given.tolist() == X.tolist()


@pytest.mark.parametrize(
    ("snippet", "error", "message"),
    [
        ("np.fft.hfft(x)", NotImplementedError, "fft.hfft has no gradient"),
        (
            "np.interp(x, [0, 1], [0, 1], period=2)",
            NotImplementedError,
            "interp has no gradient with.*period",
        ),
        ("np.linalg.lstsq(np.diag(x), X, 0.3)[0][0]", NotImplementedError, "drops a singular value"),
        ("np.unique(x)", NotImplementedError, "unique has no gradient"),
        ("np.resize(x, 5)", NotImplementedError, "resize has no gradient"),
        ("np.copyto(np.zeros(3), x)", NotImplementedError, "copyto has no gradient"),
        ("np.sum(x, where=x > 0)", NotImplementedError, "sum has no gradient with.*where"),
        ("np.pad(x, 1, 'mean').sum()", NotImplementedError, "pad has no gradient in the mode 'mean'"),
        ("np.pad(x, 1, constant_values=x[0])", NotImplementedError, "pad has no gradient"),
        ("x * np.ma.array(X)", NotImplementedError, "MaskedArray has no gradient"),
        ("np.sum(x * 1j)", TypeError, "one real number, not an array of complex128"),
        ("np.sign(x * 1j)", NotImplementedError, "sign has no gradient"),
        ("np.linalg.eigh(np.diag(x + 0j))", NotImplementedError, "eigh has no gradient for complex"),
        ("np.linalg.pinv(np.diag(x * 1j))", NotImplementedError, "pinv has no gradient for complex"),
        ("np.zeros(3).__iadd__(x)", NotImplementedError, "add has no gradient when it writes"),
        ("xp.zeros(3).__iadd__(x)", NotImplementedError, "add has no gradient when it writes"),
        ("xp.zeros(3).__setitem__(0, x[0])", NotImplementedError, "setitem has no gradient"),
        ("(v := np.flip(x), x.__iadd__(1), v.sum())", NotImplementedError, "another view"),
        ("(np.flip(x).__iadd__(1), x.sum())", NotImplementedError, "another view"),
        ("np.zeros(3).__setitem__(..., x)", TypeError, "would lose the gradient"),
        ("np.asarray(x)", TypeError, "would lose the gradient"),
        ("np.ones(3).dot(x)", TypeError, "would lose the gradient"),
        ("math.exp(x[0])", TypeError, "would lose the gradient"),
        ("x.summ()", AttributeError, "did you mean 'sum'"),
        ("x", TypeError, r"one real number, not an array of float64 with the shape \(3,\)"),
        ("None", TypeError, "one real number, not NoneType"),
    ],
)
def test_a_gradient_is_never_lost_in_silence(snippet, error, message):
    with pytest.raises(error, match=message):
        nd.grad(eval(f"lambda x: {snippet}"))(X)
    assert nd.grad(np.sum)(X).tolist() == [1, 1, 1]


def test_bad_arguments():
    for argument in 3, np.arange(3), 1j, "x", [1.0, None]:
        with pytest.raises(TypeError, match="with respect to floats"):
            nd.grad(np.sum)(argument)
    with pytest.raises(TypeError, match="names the argument 1, but 1 were"):
        nd.grad(np.sum, 1)(X)
    with pytest.raises(TypeError, match="argnums must be"):
        nd.grad(np.sum, "x")
    with pytest.raises(TypeError, match="of a function"):
        nd.grad(X)
    with pytest.raises(TypeError, match="needs an argument"):
        nd.check_grad(np.sum, 3)
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested more than 64"):
        nd.grad(np.sum)(endless)


def test_a_value_that_outlives_its_gradient_is_an_ordinary_one():
    losses = []
    nd.grad(lambda x: losses.append(x.sum()) or losses[0])(X)
    assert float(losses[0]) == losses[0] + 0 == 1.5
    assert f"{losses[0]:.2f}" == "1.50"
    assert nd.grad(lambda x: x * losses[0])(1.0) == 1.5


def test_threads_have_their_own_tapes():
    barrier, results = threading.Barrier(2, timeout=10), {}

    def f(x):
        y = x * x
        barrier.wait()
        return y * x

    threads = [threading.Thread(target=lambda x=x: results.update({x: nd.grad(f)(x)})) for x in (1.0, 2.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1.0: 3, 2.0: 12}


def test_both_passes_run_on_the_device_and_the_gradient_stays_there():
    with on_device():
        x = xp.multiply(X, 1)
        calls()
        gradient = nd.grad(lambda x: np.sum(np.sin(x)))(x)
    counts = calls()
    assert counts["sin", "simulated"] == counts["cos", "simulated"] == 1
    assert gradient.device == "simulated" and not counts["to_host", "simulated"]
    assert_same(gradient, np.cos(X))


def test_a_users_vjp_replaces_that_of_the_body():
    @nd.op
    def scaled(x, factor, offset=0.0):
        return x.__array__() * factor + offset

    with pytest.raises(TypeError, match="would lose the gradient"):
        nd.check_grad(scaled, X, 2.0)
    seen = []

    @scaled.defvjp
    def _(g, result, x, factor, offset=0.0):
        seen.append(g)
        return g * factor, g * x

    assert nd.check_grad(scaled, X, 2.0)
    assert len(seen) == 1
    assert nd.check_grad(lambda f: scaled(X, factor=f), 2.0)
    assert nd.check_grad(nd.grad(lambda x: np.sum(scaled(x, x) ** 2)), X)
    with pytest.raises(NotImplementedError, match="scaled has no gradient for its argument 2"):
        nd.check_grad(scaled, X, 2.0, 1.0)
    scaled.defvjp(lambda g, result, x, factor: g)
    with pytest.raises(AssertionError, match="finite differences"):
        nd.check_grad(scaled, X, 2)
    scaled.defvjp(lambda g, result, x, factor: np.ones(2))
    with pytest.raises(ValueError, match=r"gave the shape \(2,\)"):
        nd.check_grad(scaled, X, 2)


def test_in_a_dispatched_cell(notebook):
    notebook.run("@nd.dispatch\ndef f(w, data):\n    return np.tanh(data * 2 @ w).sum()")
    notebook.run("%%dispatch gpu --simulate --min-size 0\nd = np.eye(3) + 1\ng = nd.grad(f)(d[0] / 9, d)")
    data = 2 * np.eye(3) + 2
    np.testing.assert_allclose(notebook.names["g"], data / np.cosh(data @ data[0] / 18) ** 2 @ np.ones(3))
    assert calls()["tanh", "simulated"] == 1


def test_the_example_trains_a_network_and_plots_its_loss(tmp_path):
    example = runpy.run_path(EXAMPLES / "train_network.py")
    losses, accuracy = example["main"](tmp_path / "loss.png")
    assert losses[-1] < losses[0] / 5 and accuracy > 0.95
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_narrow_integer_constants_neither_wrap_nor_round():
    x, narrow = np.array([50.0, 50.0]), np.array([100, 200], np.uint8)
    slopes = [100 / 12_500, 200 / 42_500]
    np.testing.assert_allclose(nd.grad(lambda x: np.arctan2(x, narrow).sum())(x), slopes)
    np.testing.assert_allclose(nd.grad(lambda x: -np.arctan2(narrow, x).sum())(x), slopes)
    xlogy = pytest.importorskip("scipy.special").xlogy
    np.testing.assert_allclose(nd.grad(lambda x: xlogy(x, narrow).sum())(x), np.log([100, 200]))


@pytest.mark.skipif(np.__version__.startswith(("2.0.", "2.1.")), reason="old NumPy rejects such a shift")
def test_a_roll_by_an_unsigned_shift():
    assert nd.grad(lambda x: np.sum(np.roll(x, np.uint8(1)) * np.arange(3)))(X).tolist() == [1, 2, 0]


@pytest.mark.parametrize("name", ["updated", "scattered"])
def test_an_op_named_like_an_inner_one_has_its_own_vjp(name):
    op = nd.op(lambda x, a, b: x * a, name=name)
    op.defvjp(lambda g, result, x, a, b: g * a)
    assert nd.grad(lambda x: np.sum(op(x, 3, 1)))(X).tolist() == [3, 3, 3]
