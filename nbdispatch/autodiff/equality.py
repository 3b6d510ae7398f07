"""Whether two arrays have the same bits. A product runs on every core, so the check of its operand must."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.backends.fused import FusedBackend
from nbdispatch.costs import THREADED_COMPARISON_BYTES
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.registry import registry
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Value
from nbdispatch.program.views import as_bits
from nbdispatch.reasons import Refusal
from nbdispatch.runtime import scopes


@lru_cache(maxsize=64)
def _all_equal(one: Value, other: Value, threads: int | None) -> Launch:
    boolean, builder = np.dtype(bool), KernelBuilder((one, other))
    builder.apply(registry["equal"], Loop(np.equal, (one.dtype, other.dtype), boolean), (0, 1))
    builder.reduce(registry["all"], Loop(np.logical_and, (boolean,), boolean))
    return FusedBackend(threads).prepare_kernel(builder.finish())


def _suits_the_engine(array: Any) -> bool:
    is_large = type(array) is np.ndarray and array.nbytes >= THREADED_COMPARISON_BYTES
    return is_large and array.dtype.kind == "u" and array.flags.aligned


def same_bits(one: Any, other: Any) -> bool:
    """For two ndarrays, or two `nd.Array`s, of one shape and dtype."""
    pair = as_bits(one), as_bits(other)
    if all(map(_suits_the_engine, pair)):
        with suppress(Refusal):
            return bool(_all_equal(*map(Value.of, pair), scopes.in_force().threads)(*pair))
    return bool((pair[0] == pair[1]).all())
