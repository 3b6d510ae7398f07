"""CuPy's answers where they are not NumPy's, computed on host arrays."""

import numpy as np

from tests.backends.doubles import machine


def flush(array):
    """CuPy's kernels read and write float32 subnormals as zero."""
    if getattr(array, "dtype", None) != np.float32:
        return array
    return np.where(abs(array) < np.finfo(np.float32).tiny, array * 0, array)


def astype(array, dtype):
    if array.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        array = np.clip(np.nan_to_num(array.astype(float)), limits.min, np.nextafter(limits.max + 1.0, 0))
    return flush(flush(array).astype(dtype)) if array.dtype != dtype else array


def wrapped(shape, index):
    """Index arrays wrap round, and a float is truncated."""
    items = index if isinstance(index, tuple) else (index,)
    items = [int(i) if isinstance(i, float) else np.array(i) if isinstance(i, list) else i for i in items]
    spans = [0 if i is None or i is ... else np.ndim(i) if np.asarray(i).dtype == bool else 1 for i in items]
    axis = 0
    for number, item in enumerate(items):
        if isinstance(item, np.ndarray) and item.dtype.kind in "iu":
            items[number] = item.astype(np.int64) % shape[axis]
        axis += len(shape) - sum(spans) if item is ... else spans[number]
    return tuple(items)


def store(array, index, value):
    """The first of repeated indices wins, and values that overlap the target are read too late."""
    index = wrapped(array.shape, index)
    positions = np.arange(array.size).reshape(array.shape)[index]
    values = np.broadcast_to(value, np.shape(positions))
    if np.may_share_memory(array, value):
        for position, place in zip(positions.flat, np.ndindex(positions.shape), strict=True):
            array.flat[position] = values[place]
    else:
        array.flat[np.ravel(positions)[::-1]] = astype(values.ravel()[::-1], array.dtype)


def _float_only(formula, otherwise):
    return lambda x, y: formula(x, y) if np.result_type(x, y).kind == "f" else otherwise(x, y)


def _power(x, y):
    if np.result_type(x, y).kind == "i":
        return np.where(np.less(y, 0), 0, np.power(x, np.abs(y)))
    return np.power(x, y)


def _last_nan(function):
    def find(a, axis=None, keepdims=False):
        nans = np.isnan(a)
        length = a.size if axis is None else a.shape[axis]
        last = length - 1 - np.flip(nans, axis).argmax(axis, keepdims=keepdims)
        return np.where(nans.any(axis, keepdims=keepdims), last, function(flush(a), axis, keepdims=keepdims))

    return find


def _no_error(function, filler):
    def find(a, axis=None, keepdims=False):
        found = function(np.where(np.isnan(a), filler, a), axis, keepdims=keepdims)
        return np.where(np.isnan(a).all(axis, keepdims=keepdims), -1, found)

    return find


def _nanmedian(a, **options):
    """NaN sorts as the largest finite number, and so ahead of infinity."""
    return np.nanmedian(np.minimum(a, np.finfo(a.dtype).max) if np.isnan(a).any() else a, **options)


def _quantile(a, q, **options):
    return np.quantile(np.where(np.isnan(a), np.finfo(a.dtype).max, a), q, **options)


def _cov(a, fweights=None, **options):
    if fweights is None:
        return np.cov(a, **options)
    centred = np.atleast_2d(a - a.mean(axis=-1, keepdims=True))
    return (centred * fweights @ centred.T / (fweights.sum() - 1)).squeeze()


def _convolve(a, v):
    length = len(a) + len(v) - 1
    return np.fft.irfft(np.fft.rfft(a, length) * np.fft.rfft(v, length), length)


def _real_inverse(function):
    """cuFFT's answer is undefined unless the first frequency is real."""

    def transform(a, n=None, axis=-1, norm=None):
        return function(a, n, axis, norm) + np.take(a, [0], axis).imag

    return transform


def _solver(function):
    """Works in the precision it is given, and is silent about failure unless `errstate` says otherwise."""

    def solve(*arrays):
        try:
            result = function(*arrays)
        except np.linalg.LinAlgError:
            if machine.current.linalg == "raise":
                raise
            return np.full(arrays[-1].shape, np.nan)
        if result.dtype.char in "fF":
            result = result * (1 + np.linalg.cond(arrays[0]).max() * np.finfo(np.float32).eps)
        return result

    return solve


def _eigh(a):
    values, vectors = np.linalg.eigh(a)
    return values, -vectors


def _pad(array, pad_width, mode="constant", **options):
    return np.pad(array, pad_width, mode, **{name: value + 0 for name, value in options.items()})


def _arange(start, stop=None, step=1, dtype=None):
    numbers = np.arange(start, stop, step, dtype)
    return (numbers[0] + np.arange(len(numbers)) * step).astype(numbers.dtype)


QUIRKS = {
    "floor_divide": _float_only(lambda x, y: np.floor(x / y), np.floor_divide),
    "remainder": _float_only(lambda x, y: x - np.floor(x / y) * y, np.remainder),
    "fmod": lambda x, y: np.fmod(x * 1.0, y).astype(np.result_type(x, y)),
    "power": _power,
    "logaddexp2": lambda x, y: np.maximum(x, y) + np.log2(1 + np.exp2(-abs(x - y))),
    "clip": lambda a, a_min, a_max: np.where(a < a_min, a_min, np.where(a > a_max, a_max, a)),
    "round": lambda a, decimals=0: np.round(a.astype(float), decimals).astype(a.dtype),
    "sum": lambda a, **options: np.sum(np.flip(a).copy(), **options) if not options else np.sum(a, **options),
    "argmin": _last_nan(np.argmin),
    "argmax": _last_nan(np.argmax),
    "nanargmin": _no_error(np.argmin, np.inf),
    "nanargmax": _no_error(np.argmax, -np.inf),
    "nanmedian": _nanmedian,
    "quantile": _quantile,
    "argsort": lambda a, axis=-1: np.argsort(a, axis, kind="stable"),
    "take": lambda a, indices, axis=None: np.take(a, indices, axis, mode="wrap"),
    "take_along_axis": lambda a, indices, axis: np.take_along_axis(
        a, indices % (a.size if axis is None else a.shape[axis]), axis
    ),
    "cov": _cov,
    "convolve": _convolve,
    "pad": _pad,
    "arange": _arange,
    "cumulative_sum": getattr(np, "cumulative_sum", None),
    "cumulative_prod": getattr(np, "cumulative_prod", None),
    "fft.irfft": _real_inverse(np.fft.irfft),
    "fft.hfft": _real_inverse(np.fft.hfft),
    "linalg.inv": _solver(np.linalg.inv),
    "linalg.solve": _solver(np.linalg.solve),
    "linalg.cholesky": _solver(np.linalg.cholesky),
    "linalg.eigh": _eigh,
}
