"""NumPy's signatures, so that arguments are known by name however they were passed."""

import functools
import inspect
from collections.abc import Callable

import numpy as np

from nbdispatch.ops.op import Op

# For what is written in C, which has no signature in some of the NumPy versions that are supported.
WRITTEN_OUT: dict[str, Callable[..., None]] = {
    "array": lambda object, dtype=None, *, copy=True, order="K", subok=False, ndmin=0, like=None: None,
    "ascontiguousarray": lambda a, dtype=None, *, like=None: None,
    "asfortranarray": lambda a, dtype=None, *, like=None: None,
    "bincount": lambda x, /, weights=None, minlength=0: None,
    "concatenate": lambda arrays, /, axis=0, out=None, *, dtype=None, casting="same_kind": None,
    "copyto": lambda dst, src, casting="same_kind", where=True: None,
    "dot": lambda a, b, out=None: None,
    "empty": lambda shape, dtype=None, order="C", *, device=None, like=None: None,
    "empty_like": lambda prototype, /, dtype=None, order="K", subok=True, shape=None, *, device=None: None,
    "fill": lambda self, /, value: None,
    "flatten": lambda self, /, order="C": None,
    "inner": lambda a, b, /: None,
    "lexsort": lambda keys, axis=-1: None,
    "putmask": lambda a, /, mask, values: None,
    "vdot": lambda a, b, /: None,
    "where": lambda condition, x=None, y=None, /: None,
    "zeros": lambda shape, dtype=None, order="C", *, device=None, like=None: None,
    "getitem": lambda array, index, /: None,
    "setitem": lambda array, index, value, /: None,
}

_UFUNCS: dict[int, Callable[..., None]] = {
    1: lambda x, /, out=None, **rest: None,
    2: lambda x1, x2, /, out=None, **rest: None,
    3: lambda x1, x2, x3, /, out=None, **rest: None,
}

_METHODS: dict[str, Callable[..., None]] = {
    "reduce": lambda array, /, axis=0, dtype=None, out=None, keepdims=False, **rest: None,
    "accumulate": lambda array, /, axis=0, dtype=None, out=None: None,
    "outer": lambda A, B, /, **rest: None,
    "at": lambda array, index, value, /: None,
}


@functools.cache
def gpu_signature(op: Op) -> inspect.Signature:
    function = op.function
    if isinstance(function, np.ufunc):
        return inspect.signature(_UFUNCS[function.nin])
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return inspect.signature(_METHODS[function.__name__])
    return inspect.signature(WRITTEN_OUT.get(op.name, function))
