from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import nbdispatch as nd

X = np.array([0.5, -1.0, 2.0])


@pytest.mark.parametrize("rows", [1, 2, 40])
def test_a_jacobian_by_rows_or_by_columns_runs_the_function_once(rows):
    matrix, runs = np.random.default_rng(0).normal(size=(rows, 3)), []

    def f(x, scale, unused):
        runs.append(1)
        return np.sin(matrix @ x) * scale

    for_x, for_scale, for_unused = nd.jacobian(f, (0, 1, 2))(X, 2.0, X[:2].astype("f4"))
    np.testing.assert_allclose(for_x, 2 * np.cos(matrix @ X)[:, None] * matrix, strict=True)
    np.testing.assert_allclose(for_scale, np.sin(matrix @ X), strict=True)
    np.testing.assert_array_equal(for_unused, np.zeros((rows, 2), "f4"), strict=True)
    assert len(runs) == 1 and type(for_x) is type(for_scale) is np.ndarray


def test_the_forms_of_a_jacobian():
    found = nd.jacobian(lambda p: {"outer": np.outer(p["x"], X), "both": [p["c"] * 3, 1.0]})(
        {"x": X, "c": 2.0}
    )
    np.testing.assert_array_equal(found["outer"]["x"], np.eye(3)[:, None] * X[:, None], strict=True)
    assert not found["outer"]["c"].any() and found["outer"]["c"].shape == (3, 3)
    assert [part["c"] for part in found["both"]] == [3, 0]
    assert nd.jacobian(lambda x: x)(X).tolist() == np.eye(3).tolist()
    assert nd.jacobian(lambda x: x[:0])(X).shape == (0, 3)
    assert type(nd.jacobian(np.sin)(nd.Array(X))) is nd.Array
    for result in "x * 1j", "None":
        with pytest.raises(TypeError, match="returns real arrays"):
            nd.jacobian(eval(f"lambda x: {result}"))(X)


def test_a_jacobian_through_a_users_vjp():
    @nd.op
    def spread(x):
        return np.repeat(np.asarray(x), 5)

    spread.defvjp(lambda g, y, x: np.asarray(g).reshape(-1, 5).sum(1))
    assert nd.jacobian(spread)(X).tolist() == np.repeat(np.eye(3), 5, 0).tolist()


def test_hessians():
    np.testing.assert_allclose(nd.hessian(lambda x: x[0] * x[1] ** 2)(X), [[0, -2, 0], [-2, 1, 0], [0, 0, 0]])
    assert nd.hessian(np.sum)(X).tolist() == np.zeros((3, 3)).tolist()
    assert nd.hessian(lambda a, b: a * a * b, (0, 1))(3.0, 5.0) == ((10, 6), (6, 0))
    third = nd.jacobian(nd.hessian(lambda x: np.sum(x**3)))(X)
    assert third.shape == (3, 3, 3) and third[1, 1, 1] == 6 and third.sum() == 18


def test_what_is_returned_beside_the_value_is_plain():
    Pair = namedtuple("Pair", "mask note")

    @dataclass(frozen=True)
    class Fit:
        history: np.ndarray

    def f(x):
        history = np.zeros((2, 3))
        history[1] = x * x
        return history.sum(), {"fit": Fit(history), "top": x.max(), "pair": Pair(x > 0, "text")}

    (value, aux), gradient = nd.value_and_grad(f, has_aux=True)(X)
    assert value == 5.25 and gradient.tolist() == (2 * X).tolist()
    assert type(aux["fit"].history) is type(aux["pair"].mask) is np.ndarray and type(aux["top"]) is np.float64
    assert aux["fit"].history.tolist() == [[0] * 3, (X * X).tolist()] and aux["pair"].note == "text"
    for derivative, wanted in (nd.grad, 2 * X), (nd.jacobian, 2 * X), (nd.hessian, 2 * np.eye(3)):
        found, aux = derivative(f, has_aux=True)(X)
        assert found.tolist() == wanted.tolist() and type(aux["fit"].history) is np.ndarray
    with pytest.raises(TypeError, match="returns a pair"):
        nd.grad(np.sum, has_aux=True)(X)
    with pytest.raises(TypeError, match="pass has_aux=True"):
        nd.grad(f)(X)


def test_an_outer_gradient_goes_through_what_is_returned_beside():
    inner = nd.grad(lambda y: (y * y, y**3), has_aux=True)
    assert nd.grad(lambda x: sum(inner(x)))(2.0) == 2 + 12
