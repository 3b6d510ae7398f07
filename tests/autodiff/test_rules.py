import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from nbdispatch.autodiff import tracer, vjps
from nbdispatch.ops.tables import facts_of
from tests.autodiff.cases import CALLS, INPUTS, NAMES
from tests.numpy_.support import calls, on_device


def function_of(call):
    used = [name for name in compile(call, "", "eval").co_names if name in INPUTS]
    function = eval(f"lambda {', '.join(used)}: {call}", {**NAMES, "xp": xp, "ext": xp.ext})
    return function, [INPUTS[name] for name in used]


def scalar(function):
    def total(*args):
        result = function(*args)
        parts = result if isinstance(result, list | tuple) else [result]
        return sum(np.sum(np.sin(x.real + x.imag / 2 if np.iscomplexobj(x) else x)) for x in parts)

    return total


def all_gradients(function, args):
    return nd.grad(scalar(function), tuple(range(len(args))))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("call", CALLS)
def test_a_gradient_passes_the_finite_difference_check(call):
    function, args = function_of(call)
    assert nd.check_grad(function, *args)
    _, got = nd.grad(lambda *args: (0.0, function(*args)), tuple(range(len(args))), has_aux=True)(*args)
    wanted = function(*args)
    for pair in zip(got, wanted, strict=True) if isinstance(wanted, list | tuple) else [(got, wanted)]:
        np.testing.assert_allclose(*map(np.asarray, pair), rtol=1e-9, atol=1e-13, strict=True)


# These would need the gradient of singular vectors.
FIRST_ORDER_ONLY = ("svd", "z, 2)", "'nuc'")


@pytest.mark.parametrize("call", CALLS)
def test_so_does_the_gradient_of_a_gradient(call):
    function, args = function_of(call)
    if any(word in call for word in FIRST_ORDER_ONLY) and call.startswith("linalg"):
        with pytest.raises(NotImplementedError, match=r"linalg.svd has no gradient"):
            nd.check_grad(all_gradients(function, args), *args)
    else:
        assert nd.check_grad(all_gradients(function, args), *args, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("call", CALLS)
def test_gradients_are_the_same_on_other_backends(call):
    function, args = function_of(call)
    gradients = all_gradients(lambda *args: function(*map(np.positive, args)), args)
    with nd.policy("numpy"):
        wanted = gradients(*args)
    for backend, scope in ("fused", nd.policy("fused", min_size=0)), ("simulated", on_device()):
        with scope:
            got = gradients(*args)
        for pair in zip(got, wanted, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-12, atol=1e-12, strict=True)
        assert backend in {backend for _, backend in calls()} or not any(map(np.ndim, args))


def test_every_op_that_claims_a_gradient_has_a_case(monkeypatch):
    seen, trace, intercept = set(), tracer._trace, tracer.Tracer._intercept
    monkeypatch.setattr(
        tracer.Tracer, "_intercept", lambda x, op, *rest: (seen.add(op._op.name), intercept(x, op, *rest))[1]
    )
    monkeypatch.setattr(tracer, "_trace", lambda op, *rest: (seen.add(op._op.name), trace(op, *rest))[1])
    for function, args in map(function_of, CALLS):
        all_gradients(function, args)(*args)
    built_in = [name for name in nd.registry if nd.registry[name].attrs is not None]
    claimed = {name for name in built_in if nd.registry[name].differentiable}
    assert claimed - seen - {"trapz"} == {
        "random.normal",
        "random.uniform",
    }  # only followed code reaches these
    assert sum(not facts_of(name).stepwise for name in claimed) >= 80


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("error", [1.001, -1, 0, np.nan])
def test_the_check_can_fail(monkeypatch, size, error):
    x = np.linspace(0, 1, size)
    assert nd.check_grad(np.sin, x)
    monkeypatch.setitem(vjps.RULES, "sin", (lambda g, y, x: error * g * np.cos(x),))
    with pytest.raises(AssertionError, match="sin for argument 0"):
        nd.check_grad(np.sin, x)
