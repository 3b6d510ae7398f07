"""NumPy's signatures, so that arguments are known by name however they were passed."""

import functools
import inspect
from collections.abc import Callable

import numpy as np

from nbdispatch.ops.op import Op
from nbdispatch.ops.signatures import signature_of

# Before NumPy 2.4 no signature can be found for the first, and Python names the others' parameters a, b, c.
WRITTEN_OUT: dict[str, Callable[..., None]] = {
    "concatenate": lambda arrays, /, axis=0, out=None, *, dtype=None, casting="same_kind": None,
    "getitem": lambda array, index, /: None,
    "setitem": lambda array, index, value, /: None,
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
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return inspect.signature(_METHODS[function.__name__])
    return signature_of(WRITTEN_OUT.get(op.name, function))
