"""Calls that take more than CuPy's function of the same name. `cupy` is the module; the rest is NumPy's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

Routine = Callable[..., Any]
_MOST_CUB_BINS = 2**18


def of_real(name: str, cupy: Any, a: Any, **options: Any) -> Any:
    """cuFFT needs real data aligned as complex. CuPy sees to that only for views that it made itself."""
    return getattr(cupy.fft, name)(a.copy() if a.data.ptr % (2 * a.itemsize) else a, **options)


def real_inverse(name: str, cupy: Any, a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    """NumPy ignores the imaginary parts at frequency zero and at Nyquist. cuFFT requires zeros there."""
    a = a.astype(np.promote_types(a.dtype, np.complex64))
    parts = cupy.moveaxis(a.imag, axis, 0)
    length = 2 * (len(parts) - 1) if n is None else n
    parts[0] = 0
    if length % 2 == 0 and length // 2 < len(parts):
        parts[length // 2] = 0
    return getattr(cupy.fft, name)(a, n, axis, norm)


def irfftn(cupy: Any, a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    *leading, last = range(a.ndim) if axes is None else axes
    if leading:
        a = cupy.fft.ifftn(a, s and tuple(s[:-1]), tuple(leading), norm)
    return real_inverse("irfft", cupy, a, s and s[-1], last, norm)


def histogram(cupy: Any, a: Any, bins: Any = 10, range: Any = None) -> tuple[Any, Any]:
    """NumPy makes the edges, since one that is off by a bit moves a count."""
    ends = np.array([a.min().get(), a.max().get()])
    edges = np.histogram_bin_edges(ends, bins, range)
    dtype = np.result_type(a.dtype, edges.dtype, np.float32)
    limits = edges.astype(dtype)
    limits[-1] = np.nextafter(limits[-1], dtype.type(np.inf))
    positions = cupy.searchsorted(cupy.asarray(limits), a.astype(dtype, copy=False).ravel(), side="right")
    return bincount(cupy, positions, minlength=len(edges))[1 : len(edges)], cupy.asarray(edges)


def bincount(cupy: Any, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """Before CuPy 14.2, CUB's offsets overflow with millions of bins. Counts with weights do without CUB."""
    if weights is not None or max(minlength, int(x.max())) < _MOST_CUB_BINS:
        return cupy.bincount(x, weights, minlength)
    return cupy.bincount(x, cupy.ones(x.shape), minlength).astype(np.intp)


def cumulative(
    name: str, initial: int, cupy: Any, x: Any, axis: int | None = None, include_initial: bool = False
) -> Any:
    """CuPy has these from 14.2."""
    axis = (axis or 0) % x.ndim
    result = getattr(cupy, name)(x, axis)
    if not include_initial:
        return result
    first = cupy.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), initial, result.dtype)
    return cupy.concatenate([first, result], axis)


def quantile(cupy: Any, a: Any, q: Any, whole: int, axis: Any = None) -> Any:
    """Up to CuPy 14.2, several quantiles along an axis read past the data where that is a single row."""
    fractions = cupy.asarray(np.asarray(q, np.float64) / whole)
    reduced = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    kept = [length for number, length in enumerate(a.shape) if number not in reduced]
    if math.prod(kept) == 1:
        return cupy.quantile(a, fractions).reshape((*fractions.shape, *kept))
    return cupy.quantile(a, fractions, axis=axis)


def interp(cupy: Any, x: Any, xp: Any, fp: Any, **ends: Any) -> Any:
    return cupy.interp(x.flatten(), xp, fp, **ends).reshape(x.shape)


def lexsort(cupy: Any, keys: Any) -> Any:
    return cupy.lexsort(cupy.stack(keys) if isinstance(keys, list | tuple) else keys)


def unique(**wanted: bool) -> Routine:
    return lambda cupy, x: cupy.unique(x, **wanted)


def pad(cupy: Any, array: Any, pad_width: Any, mode: str = "constant", **rest: Any) -> Any:
    return cupy.pad(array, pad_width, mode, **{name: array.dtype.type(value) for name, value in rest.items()})


def gradient(cupy: Any, f: Any, varargs: tuple[float, ...] = (), **rest: Any) -> Any:
    return cupy.gradient(f, *varargs, **rest)


def setitem(cupy: Any, array: Any, index: Any, value: Any) -> None:
    array[index] = value


def add_at(cupy: Any, array: Any, index: Any, value: Any) -> None:
    """CuPy 14.0 has no atomic addition of int64, whose bits are those of uint64's."""
    if array.dtype == np.int64:
        array, value = array.view(np.uint64), value.view(np.uint64)
    cupy.add.at(array, index, value)
