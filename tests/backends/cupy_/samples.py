"""Every elementwise op in every dtype, on the values at which implementations part ways."""

import functools
import itertools

import numpy as np
import scipy.special

from nbdispatch.backends.cupy import checks
from nbdispatch.ops.tables import FACTS
from nbdispatch.reasons import Refusal
from tests.backends.cupy_.support import Trace, traced

FORMULAS = [name for name, facts in FACTS.items() if facts.cuda]
DTYPES = [np.dtype(char) for char in "?bBhHiIlLefdFD"]
FLOATS = [
    0.0,
    -0.0,
    0.1,
    -0.3,
    0.5,
    0.6,
    1.0,
    -1.0,
    1.5,
    2.0,
    -2.0,
    2.5,
    3.0,
    4.0,
    -7.0,
    31.7,
    -70.0,
    1e4,
    1e18,
]


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 12, 18, limits.bits - 1, limits.bits, -1, -2, -7, 2**32 + 1, 2**53 + 1]
        values += [limits.min, limits.min + 1, limits.max - 1, limits.max]
        return np.array([value for value in values if limits.min <= value <= limits.max], dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 0.3, 1.0, -2.0, 3.0, np.inf, -np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    limits = np.finfo(dtype)
    with np.errstate(over="ignore"):
        return np.array([*FLOATS, np.inf, -np.inf, np.nan, limits.max, limits.tiny / 4], dtype)


def crossed(*dtypes):
    return [grid.flatten() for grid in np.meshgrid(*map(awkward, dtypes))]


def ufunc_named(name):
    if name.startswith("special."):
        return getattr(scipy.special, name.removeprefix("special."))
    return np._core.umath.clip if name == "clip" else getattr(np, name)


def _admissible(name, ufunc, inputs):
    """Leave out the elements for which the whole launch is refused."""
    keep = np.ones(len(inputs[0]), bool)
    if name == "power" and inputs[1].dtype.kind == "i":
        keep = inputs[1] >= 0
    if inputs[0].dtype.kind == "c" and name in ("sin", "cos", "sinh", "cosh", "power", "float_power"):
        with np.errstate(all="ignore"):
            keep = np.isfinite([*inputs, ufunc(*inputs)]).all(axis=0)
    return [array[keep] for array in inputs]


@functools.cache
def ufunc_traces(name):
    """One trace for each of the ufunc's loops that a GPU takes."""
    ufunc, traces = ufunc_named(name), []
    for loop in dict.fromkeys(
        types.partition("->")[0].replace("q", "l").replace("Q", "L") for types in ufunc.types
    ):
        if set(loop) <= {dtype.char for dtype in DTYPES}:
            trace = traced(ufunc, *_admissible(name, ufunc, crossed(*map(np.dtype, loop))))
            try:
                checks.check_kernel(trace.kernel())
            except Refusal:
                continue
            traces.append(trace)
    return traces


@functools.cache
def cast_traces():
    traces = []
    for source, to in itertools.product(DTYPES, DTYPES):
        values = awkward(source)
        if source.kind == "f" and to.kind in "iu":
            limits = np.iinfo(to)
            values = values[[limits.min - 1 < value < limits.max + 1 for value in values.tolist()]]
        if source.kind != "c" or to.kind in "bc":
            traces.append(Trace(values))
            traces[-1].astype(0, to)
    return traces


def all_traces():
    return [trace for name in FORMULAS for trace in ufunc_traces(name)] + cast_traces()
