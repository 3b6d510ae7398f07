from collections import Counter

import numpy as np

import nbdispatch as nd
from nbdispatch.runtime import scopes


def on_device():
    return scopes.scoped({"policy": "gpu", "simulate": True, "min_size": 0})


def calls():
    """By (op, backend), since the last look."""
    counts = Counter()
    for row in nd.stats().to_records():
        counts[row["op"], row["backend"]] += row["calls"]
    nd.reset_stats()
    return counts


def backends_of(op):
    return {backend for name, backend in calls() if name == op}


def assert_same(got, wanted, rtol=0):
    """`got` has an nd.Array for each of NumPy's arrays."""
    if isinstance(wanted, tuple | list):
        assert type(got) is type(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, rtol)
    else:
        assert type(got) is (nd.Array if type(wanted) is np.ndarray else type(wanted))
        if rtol and np.asarray(wanted).dtype.kind in "fc":
            np.testing.assert_allclose(np.asarray(got), wanted, rtol=rtol, atol=rtol, strict=True)
        else:
            np.testing.assert_array_equal(np.asarray(got), wanted, strict=True)
