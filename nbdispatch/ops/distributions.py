"""The C functions behind `numpy.random.Generator`."""

import ctypes
from functools import cache

import numpy as np


@cache
def address_of(name: str) -> int:
    """NumPy documents that this library exports its distributions."""
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(library[f"random_{name}"], ctypes.c_void_p).value or 0
