"""Run source text on Dask, with plain NumPy as the oracle."""

import ast

import numpy as np

import nbdispatch as nd
from nbdispatch.rewrite.cells import rewrite_cell, run_ends
from nbdispatch.runtime import scopes
from tests.notebooks import ops_on

CHUNK_BYTES = 4000
LARGEST = 6000


def inputs():
    """`a` and `b` fit. `a[:, None] - b`, of 48 x 40 floats, does not."""
    rng = np.random.default_rng(0)
    return {"a": rng.random(48), "b": rng.random(40), "k": rng.integers(-9, 9, 48)}


def on_dask(source, names, **settings):
    names.setdefault("np", np)
    tree = ast.parse(source)
    with scopes.scoped({"policy": "dask", "min_size": 0, **settings}):
        tree.body = rewrite_cell(tree.body)
        try:
            exec(compile(tree, "<source>", "exec"), names)
        finally:
            run_ends()
    return names


def is_chunked(value):
    return hasattr(value, "__dask_graph__")


def assert_close(ours, plain, name="", largest=LARGEST):
    """A Dask array may stand only for an array over the largest result."""
    if is_chunked(ours):
        assert plain.nbytes > largest, name
        assert (ours.dtype, ours.shape) == (plain.dtype, plain.shape), name
        ours = ours.compute()
    else:
        assert type(ours) is type(plain), name
    ours, plain = np.asarray(ours), np.asarray(plain)
    assert (ours.dtype, ours.shape) == (plain.dtype, plain.shape), name
    if plain.dtype.kind in "fc":
        margin = np.finfo(plain.dtype).eps ** 0.7
        np.testing.assert_allclose(ours, plain, rtol=margin, atol=margin, err_msg=name)
    else:
        np.testing.assert_array_equal(ours, plain, err_msg=name)


def assert_agrees(source, make_names=inputs, ops=(), **settings):
    """Gives the names after the dispatched run, and after the plain one."""
    plain = {"np": np, **make_names()}
    with np.errstate(all="ignore"):
        exec(source, plain)
    nd.reset_stats()
    ours = on_dask(source, make_names(), **settings)
    assert ops_on("dask") and ops_on("dask") >= set(ops)
    for name, value in plain.items():
        if isinstance(value, np.ndarray | np.generic | int | float):
            assert_close(ours[name], value, name)
    return ours, plain
