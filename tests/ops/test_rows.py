"""The ops' rows against NumPy and SciPy themselves."""

import ast
import collections
import operator

import numpy as np
import pytest
import scipy.special

from nbdispatch.ops import functions, tables, ufuncs
from nbdispatch.ops.op import Kind
from nbdispatch.ops.registry import find, registry
from nbdispatch.ops.signatures import signature_of
from nbdispatch.runtime.native import hooks
from tests.notebooks import ops_on
from tests.oracle import assert_same


def having(test):
    return [name for name, facts in tables.FACTS.items() if test(facts)]


def test_each_op_has_one_row_under_its_own_name():
    keys = [*ufuncs.NUMPY, *(key for rows in functions.FUNCTIONS.values() for key in rows)]
    names = " ".join(keys).split() + [f"special.{name}" for name in " ".join(ufuncs.SPECIAL).split()]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []
    assert [name for name in names if find(name).name != name] == []


def test_a_scipy_row_has_its_ufuncs_arity():
    rows = tables.by_name(ufuncs.SPECIAL)
    assert [name for name, facts in rows.items() if facts.arity != getattr(scipy.special, name).nin] == []


def test_a_kernels_parameters_are_numpys():
    for op in map(find, tables.FACTS):
        unknown = set(op.kernel_parameters.split()) - set(signature_of(op.function).parameters)
        assert not unknown or (op.name, unknown) == ("clip", {"min", "max"})  # NumPy 2.0 lacks these
        assert bool(op.kernel_parameters) == (op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) and op.fusable)


@pytest.mark.parametrize("name", sorted(set(having(lambda facts: facts.reduces_with)) - {"mean"}))
def test_a_reduction_reduces_with_its_ufunc(name):
    op, x = registry[name], np.array([[0, 3, 2], [5, 7, 4]])
    assert np.array_equal(op.function(x, axis=0), op.reduces_with.reduce(x, axis=0))


def test_numpy_reduces_over_several_axes_what_has_any_order():
    x = np.ones((2, 2), int)
    for name in having(lambda facts: facts.any_order):
        registry[name].function.reduce(
            x, axis=(0, 1), dtype=float if name in ("hypot", "logaddexp") else None
        )
    with pytest.raises(ValueError, match="not reorderable"):
        np.subtract.reduce(x, axis=(0, 1))


def test_the_hooks_have_the_same_operators():
    assert sorted(hooks.OPERATORS) == sorted(tables.OPERATORS)


@pytest.mark.parametrize(("name", "spelled"), tables.OPERATORS.items())
def test_an_operators_forms_agree(name, spelled):
    operands = [np.array([[-5, 3], [2, 7]]) * (1.0 if name == "divide" else 1), np.array([[1, 3], [4, 2]])]
    operands = operands[: 1 if spelled.is_unary else 2]
    source = f"{spelled.symbol}(a)" if spelled.is_unary else f"a {spelled.symbol} b"
    expected = registry[name].function(*operands)
    assert any(type(node) is spelled.node for node in ast.walk(ast.parse(source)))
    assert np.array_equal(eval(source, dict(zip("ab", operands, strict=False))), expected)
    assert np.array_equal(spelled.function(*operands), expected)
    assert np.array_equal(getattr(np.ndarray, spelled.method())(*operands), expected)
    assert bool(spelled.in_place) == hasattr(np.ndarray, spelled.method("i"))
    if spelled.in_place:
        assert spelled.in_place(*operands) is operands[0] and np.array_equal(operands[0], expected)


@pytest.mark.parametrize("name", [name for name in tables.OPERATORS if registry[name].kernel_parameters])
def test_an_operators_function_is_dispatched_as_its_op(name):
    spelled = tables.OPERATORS[name]
    call = f"operator.{spelled.function.__name__}"
    arrays, numbers = ("a + 1", "5") if spelled.is_unary else ("a + 1, b", "5, 3")
    source = f"r = {call}({arrays})\ntry:\n    s = {call}({numbers})\nfinally:\n    {call}(a, b, b)"
    a = np.arange(-450, 450).reshape(30, 30)
    assert_same(source, lambda: {"operator": operator, "a": a, "b": (a % 3 + 1).astype(np.uint8)})
    assert name in ops_on("fused")
