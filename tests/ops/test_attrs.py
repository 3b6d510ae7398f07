"""An op's typed attributes."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.ops.attrs import attrs_of
from nbdispatch.ops.registry import find


def test_attributes_have_real_defaults_and_read_three_ways():
    attrs = nd.make_attrs("sum", axis=[0, np.int64(1)], dtype="f4")
    assert attrs == {"axis": (0, 1), "dtype": np.float32, "keepdims": False}
    assert attrs.axis == attrs["axis"] == attrs.get_int_tuple("axis") == (0, 1)
    assert (attrs.get_int("keepdims"), attrs.get_str("dtype")) == (0, "float32")
    assert nd.make_attrs("sort").get_int_tuple("axis") == (-1,)
    assert nd.make_attrs("ext.layer_norm").eps == 1e-5
    assert {attrs: 1}[nd.make_attrs("sum", dtype=np.float32, axis=(0, 1), keepdims=False)] == 1
    assert nd.make_attrs("sum") != nd.make_attrs("sum", dtype=float)
    assert pickle.loads(pickle.dumps(attrs)) == attrs and isinstance(attrs, nd.Attrs)


def test_a_composite_op_is_known_before_the_dispatch_module_is_imported():
    code = "import nbdispatch as nd; assert nd.make_attrs('ext.layer_norm').eps == 1e-5"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_ops_defaults_pass_its_own_checks():
    for name, op in nd.registry.items():
        defaults = {key: field.default for key, field in (op.attrs or {}).items()}
        if op.signature.empty not in [value for value in defaults.values() if isinstance(value, type)]:
            assert hash(nd.make_attrs(name, **defaults)) == hash(nd.make_attrs(name))


def test_a_users_op_gets_the_dictionary_form():
    nd.op(lambda x, **options: x, name="free")
    attrs = nd.make_attrs("free", window=[3, 3], mode="same", part=slice(2), nested={"a": [1]})
    assert nd.registry["free"].attrs is None
    assert (attrs.get_int_tuple("window"), attrs.get_str("mode"), attrs.nested.a) == ((3, 3), "same", (1,))
    assert attrs in {attrs}
    with pytest.raises(TypeError, match="must be hashable"):
        nd.make_attrs("free", weights=np.ones(3))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("make('summ')", KeyError, "did you mean 'sum'"),
        ("make('sum', axes=0)", TypeError, "did you mean 'axis'"),
        ("make('sum', axis=1.5)", TypeError, "axis must be an int"),
        ("make('sum', axis=True)", TypeError, "axis must be an int"),
        ("make('sum', axis=(0, 64))", ValueError, "from -64 to 63"),
        ("make('sum', keepdims=None)", TypeError, "must be a bool"),
        ("make('sum', dtype='flat')", TypeError, "must be a dtype"),
        ("make('diff', n=-1)", ValueError, "from 0"),
        ("make('searchsorted', side='up')", ValueError, "'left', 'right'"),
        ("make('zeros')", TypeError, "needs the attribute 'shape'"),
        ("make('sum').axes", AttributeError, "did you mean 'axis'"),
        ("make('sum')['axes']", KeyError, "did you mean 'axis'"),
        ("make('sum').get_int('axis')", TypeError, "not an int"),
        ("make('sum', axis=1).get_str('axis')", TypeError, "not a str"),
        ("make('sum').axis = 1", AttributeError, "cannot be changed"),
        ("del make('sum').axis", AttributeError, "cannot be changed"),
        ("x = []; x.append(x); make('pad', pad_width=x)", ValueError, "pad_width"),
    ],
)
def test_bad_attributes(source, error, message):
    with pytest.raises(error, match=message):
        exec(source, {"make": nd.make_attrs})


def test_the_attributes_of_a_call_never_raise():
    def of(name, *args, **kwargs):
        return attrs_of(find(name), args, kwargs, lambda value: isinstance(value, np.ndarray))

    x = np.ones(3)
    assert of("sum", x, 0, out=None) == nd.make_attrs("sum", axis=0)
    assert of("sum", x, axis="up", other=[bytearray()]) == {"axis": "up", "other": "<list>"}
    assert of("einsum", "i->", x) == {"arg0": "i->"}
