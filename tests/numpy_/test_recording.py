import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from tests.numpy_.support import on_device

A, B = np.random.default_rng(4).uniform(1, 2, (2, 3, 4))


def exported(program):
    names = {}
    exec(program.to_python(), names)
    return [value for value in names.values() if callable(value)][-1]


@pytest.mark.parametrize("scope", [lambda: nd.policy("auto"), on_device])
def test_a_recording_sees_functions_operators_views_and_composites(scope):
    a = nd.Array(A)
    with scope(), nd.record() as program:
        y = xp.exp(a.T[1:]) / a.sum()
        y[0] += xp.mean(a, axis=1)
        z = xp.ext.softmax(y)
    assert program.inputs == ["a"] and z.shape == (3, 3)
    wanted = np.exp(B.T[1:]) / B.sum()
    wanted[0] += B.mean(1)
    for results in program(B), exported(program)(B):
        np.testing.assert_array_equal(results["y"], wanted)
        np.testing.assert_array_equal(results["z"], xp.ext.softmax.__wrapped__(wanted))


def test_instructions_carry_attrs():
    with nd.record() as program:
        xp.sum(A, (0, 1))
        nd.Array._wrap(A).max(1, keepdims=True)
    first, second = (instruction.attrs for instruction in program)
    assert (first, second) == (nd.make_attrs("sum", axis=(0, 1)), nd.make_attrs("max", axis=1, keepdims=True))
    assert type(first) is nd.Attrs


@pytest.mark.parametrize(
    "body",
    [
        "(x - x.mean()).T @ np.sqrt(x)",
        "x[x.argmax() % 3] * x.std().astype('f4')",
        "np.concatenate([x[:1], x * np.linalg.norm(x)]).reshape(len(x) + 1, -1)",
        "x / x.size if x.sum() > 0 else -x",
        "sum(row * row[0] for row in x)",
        "nd.grad(lambda x: np.sum(np.tanh(x @ x.T)[[0, 0]] ** 2) + x.max() * x.mean())(x)",
    ],
)
def test_a_function_without_source_is_traced_through_arrays(body):
    function = eval(f"lambda x: {body}")
    program = nd.trace(function, A)
    np.testing.assert_allclose(program(B), function(B), rtol=1e-14)


@pytest.mark.parametrize(
    "body",
    [
        "x if x.sum() > 0 else -x",
        "x * float(x.sum())",
        "x * x.sum().item()",
        "x * x.tolist()[0][0]",
        "x * np.asarray(x)",
        "x * len(x[x > 0])",
        "x * int(x[0, 0])",
        "x * round(x[0, 0], 2)",
        "x * x.flat[0]",
    ],
)
def test_a_value_that_leaves_an_array_is_checked_or_refused(body):
    program = nd.trace(eval(f"lambda x: {body}"), A)
    with pytest.raises(ValueError):
        program(-B)
