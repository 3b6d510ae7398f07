"""The source of the functions that a CuPy export may need. One comes before any that calls it."""

import re

_SOURCE = '''
def _moved(value, kind, move):
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_moved(item, kind, move) for item in value)
    return move(value) if isinstance(value, kind) else value


def _on_host(function, /, *args, **kwargs):
    """For what CuPy lacks, or does otherwise than NumPy."""
    args, values = _moved((args, list(kwargs.values())), cp.ndarray, lambda array: array.get(order="A"))
    return _moved(function(*args, **dict(zip(kwargs, values))), np.ndarray, cp.asarray)


def _update_on_host(function, /, *args, **kwargs):
    """For a write that CuPy lacks, or does otherwise than NumPy."""
    copies = []

    def fetched(array):
        host = array.get(order="A")
        copies.append((array, host, host.tobytes()))
        return host

    args, values = _moved((args, list(kwargs.values())), cp.ndarray, fetched)
    result = function(*args, **dict(zip(kwargs, values)))
    for array, host, before in copies:
        if host.tobytes() != before:
            array[...] = cp.asarray(host)
    return _moved(result, np.ndarray, cp.asarray)


def _within(array, index):
    """CuPy wraps an index that is out of range."""
    items = list(index) if isinstance(index, tuple) else [index]
    axis = 0
    for number, item in enumerate(items):
        if item is Ellipsis:
            axis = array.ndim - sum(later is not None for later in items[number + 1 :])
        elif item is not None:
            if not isinstance(item, slice):
                item, length = cp.asarray(item), array.shape[axis]
                if item.size and not -length <= int(item.min()) <= int(item.max()) < length:
                    raise IndexError(f"an index is out of bounds for axis {axis} with size {length}")
            axis += 1
    return index


def _take(array, index):
    return array[_within(array, index)]


def _store(array, index, value):
    """Where an index repeats, NumPy keeps the last value and CuPy any."""
    index, value = _within(array, index), cp.array(value)
    if value.ndim:
        places = cp.arange(array.size).reshape(array.shape)[index]
        if cp.unique(places).size < places.size:
            return _update_on_host(np.ndarray.__setitem__, array, index, value)
    array[_moved(index, cp.ndarray, cp.copy)] = value


def _store_where(array, mask, value):
    """CuPy does not count the values."""
    array[mask.copy()] = cp.broadcast_to(value, (int(mask.sum()), *array.shape[mask.ndim :])).copy()


def _remainder(a, b):
    """CuPy's own loses digits where the quotient is large or nearly whole."""
    rest = cp.fmod(a, b)
    b = cp.asarray(b, rest.dtype)
    return cp.where(rest == 0, cp.copysign(rest, b), cp.where((rest < 0) != (b < 0), rest + b, rest))


def _as_integers(array, dtype):
    """CuPy casts a float that is out of range to another integer than NumPy does."""
    array, limits = cp.asarray(array), np.iinfo(dtype)
    if array.size and not limits.min <= float(array.min()) <= float(array.max()) < limits.max:
        return _on_host(np.ndarray.astype, array, dtype)
    return array.astype(dtype)


def _if_finite(on_device, on_host, *args, **kwargs):
    """CuPy treats NaN otherwise than NumPy here, and by default ignores a solver's failure."""
    if not all(cp.isfinite(arg).all() for arg in args if isinstance(arg, cp.ndarray)):
        return _on_host(on_host, *args, **kwargs)
    with cupyx.errstate(linalg="raise"):
        return on_device(*args, **kwargs)


def _irfft(a, n=None, axis=-1):
    """NumPy ignores the imaginary parts at frequency zero and at Nyquist, and cuFFT needs zeros there."""
    a = a.copy()
    parts = cp.moveaxis(a.imag, axis, 0)
    length = 2 * (len(parts) - 1) if n is None else n
    parts[0] = 0
    if length % 2 == 0 and length // 2 < len(parts):
        parts[length // 2] = 0
    return cp.fft.irfft(a, n, axis)


def _irfft2(a, s=(None, None)):
    return _irfft(cp.fft.ifft(a, s[0], -2), s[1])
'''
HELPERS = {text[4:].partition("(")[0]: text for text in _SOURCE.strip().split("\n\n\n")}


def needed_by(name: str) -> set[str]:
    """It, and the helpers that it calls."""
    called = set(re.findall(r"\b_\w+", HELPERS[name])).intersection(HELPERS) - {name}
    return {name}.union(*map(needed_by, called))
