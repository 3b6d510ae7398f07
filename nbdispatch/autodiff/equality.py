"""Whether two arrays have the same bits. A product runs on every core, so the check of its operand must."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.ops.registry import registry
from nbdispatch.program.ir import Instruction, Kernel, Value
from nbdispatch.program.layout import ufunc_layout
from nbdispatch.program.views import as_bits
from nbdispatch.reasons import Refusal
from nbdispatch.runtime import scopes

_WORTH_THREADS = 2 << 20
"""In bytes."""
_MOST_AXES = 16


@lru_cache(maxsize=64)
def _all_equal(one: Value, other: Value, threads: int | None) -> Launch:
    boolean = np.dtype(bool)
    mask = ufunc_layout(boolean, one.shape, (one, other), uncast=True)
    everything = (("axis", tuple(range(len(one.shape)))), ("keepdims", False))
    instructions = (
        Instruction(registry["equal"], np.equal, (0, 1), (one.dtype, other.dtype), mask),
        Instruction(registry["all"], np.logical_and, (2,), (boolean,), Value(boolean), everything),
    )
    return FusedBackend(threads).prepare_kernel(Kernel((one, other), instructions))


def _suits_the_engine(array: Any) -> bool:
    is_large = type(array) is np.ndarray and array.nbytes >= _WORTH_THREADS
    return is_large and array.dtype.kind == "u" and array.flags.aligned and array.ndim <= _MOST_AXES


def same_bits(one: Any, other: Any) -> bool:
    """For two ndarrays, or two `nd.Array`s, of one shape and dtype."""
    pair = as_bits(one), as_bits(other)
    if all(map(_suits_the_engine, pair)):
        types = (Value(array.dtype, array.shape, array.strides) for array in pair)
        with suppress(Refusal):
            return bool(_all_equal(*types, scopes.in_force().threads)(*pair))
    return bool((pair[0] == pair[1]).all())
