"""`nd.registry`."""

import pytest

import nbdispatch as nd


def test_what_the_registry_says_of_an_op():
    op = nd.registry["sum"]
    assert list(op.signature.parameters)[:3] == ["a", "axis", "dtype"]
    assert {"numpy", "fused", "cupy"} <= set(op.backends) and op.differentiable
    assert op.parameters("fused") == ("a", "axis", "keepdims")
    assert list(op.attrs) == ["axis", "dtype", "keepdims"] and op.attrs["keepdims"].default is False
    assert "fused, dask (a, axis, keepdims)" in repr(op) and "gradient: yes" in repr(op)
    assert nd.registry["linalg.eig"].backends == ("numpy",) and not nd.registry["linalg.eig"].differentiable
    assert nd.registry["amax"] == nd.registry["max"]


def test_the_registry_is_a_read_only_mapping():
    assert len(dict(nd.registry)) == len(nd.registry) > 400
    assert "add.reduce" in nd.registry and "summ" not in nd.registry and 3 not in nd.registry
    with pytest.raises(KeyError, match="did you mean 'sum'"):
        nd.registry["summ"]
    with pytest.raises(TypeError):
        nd.registry["sum"] = None


@pytest.mark.parametrize("name", ["linalg.sum", "random.exp", "nowhere.exp"])
def test_a_foreign_prefix_does_not_lead_to_numpys_op(name):
    with pytest.raises(KeyError, match="unknown op"):
        nd.registry[name]
    assert nd.registry["np.exp"].name == nd.registry["numpy.exp"].name == "exp"
