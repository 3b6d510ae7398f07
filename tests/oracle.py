"""Run source text plain and dispatched, and compare all that a program could observe."""

import ast
import contextlib
import io
import linecache
import traceback
import warnings
from unittest import mock

import numpy as np

import nbdispatch as nd
from nbdispatch import costs
from nbdispatch.rewrite.cells import rewrite_cell, run_ends
from nbdispatch.runtime import scopes
from nbdispatch.runtime.install import install

SIMULATED = {"policy": "gpu", "simulate": True}
VARIANTS = {"fused": {}, "simulated": SIMULATED}
"""Settings for each of the rewriter's variants: without barriers and with them."""
AUTO = {"policy": "auto", "min_size": None}


@contextlib.contextmanager
def hurried():
    """Lowers the thresholds of `auto`, so that a short loop drops the hooks and takes them up again."""
    lowered = {
        "HOOKS_PER_VERDICT": 30,
        "TOLERATED_OVERHEAD": -0.5,
        "AS_WRITTEN_SECONDS": 20e-6,
        "WORTH_A_PLAN": 2.5e-6,
    }
    scopes.publish()
    try:
        with mock.patch.multiple(costs, **lowered):
            install(scopes.scope, scopes.recording)
        yield
    finally:
        install(scopes.scope, scopes.recording)


def bits(array):
    if array.dtype.hasobject:  # whose bytes are addresses
        return hash(repr(array.tolist()))
    """All NaNs count as one."""
    array = np.ascontiguousarray(array).reshape(-1)
    if array.dtype.kind == "c":
        array = array.view(array.real.dtype)
    return (np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array).tobytes()


def described_with_labels(value):
    def data(array):  # who owns the memory is the library's own business
        is_plain = isinstance(array, np.ndarray) and array.dtype.kind != "O"
        return (array.dtype.char, array.shape, array.strides, hash(bits(array))) if is_plain else repr(array)

    kind = type(value).__name__
    if kind == "DataArray":
        coords = [(name, c.dims, data(c.values), c.attrs, c.encoding) for name, c in value.coords.items()]
        labels = value.name, value.dims, coords, list(value.xindexes), value.encoding
        return kind, data(value.values), labels, repr(value.attrs)
    if kind not in ("Series", "DataFrame"):
        return kind
    axes = [(repr(axis), type(axis), data(axis.values)) for axis in value.axes]
    blocks = [(block.mgr_locs.as_array.tolist(), data(block.values)) for block in value._mgr.blocks]
    return kind, blocks, axes, repr((getattr(value, "name", None), value.attrs, value.flags))


def described(value):
    if isinstance(value, np.ndarray | np.generic):
        flags = (value.flags.owndata, value.flags.writeable)
        return type(value), value.dtype.char, value.shape, value.strides, flags, hash(bits(value))
    if type(value).__module__.startswith(("pandas", "xarray")):
        return described_with_labels(value)
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    if isinstance(value, dict):
        return [(repr(key), described(item)) for key, item in value.items()]
    is_plain = isinstance(value, int | float | complex | str | bytes | set | None)
    return repr(value) if is_plain else type(value).__name__


def observe(source, names, settings=None):
    names = {"np": np, "__name__": "__main__", **names}
    tree, error = ast.parse(source), None
    # Functions are rewritten from their source.
    linecache.cache["<source>"] = (len(source), None, source.splitlines(keepends=True), "<source>")
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(io.StringIO()) as printed:
        warnings.simplefilter("always")
        try:
            if settings is None:
                exec(compile(tree, "<source>", "exec"), names)
            else:
                with scopes.scoped(settings):
                    tree.body = rewrite_cell(tree.body)
                    try:
                        exec(compile(tree, "<source>", "exec"), names)
                    finally:
                        run_ends()
        except Exception as raised:
            frames = traceback.extract_tb(raised.__traceback__)[1:]
            error = (type(raised), str(raised), [(frame.filename, frame.lineno) for frame in frames])
    seen = {name: described(value) for name, value in names.items() if not name.startswith("__")}
    seen["the error"], seen["the output"] = error, printed.getvalue()
    seen["the warnings"] = [(w.category.__name__, str(w.message), w.filename, w.lineno) for w in caught]
    return seen


def assert_same(source, make_names=dict, **settings):
    """Afterwards the stats are those of the dispatched run."""
    plain = observe(source, make_names())
    nd.reset_stats()
    ours = observe(source, make_names(), {"policy": "fused", "min_size": 0, **settings})
    differing = {
        name: (plain.get(name), ours.get(name)) for name in plain | ours if plain.get(name) != ours.get(name)
    }
    assert not differing, f"{source}\n(plain, dispatched): {differing}"
    return plain
