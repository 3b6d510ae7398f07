"""Rough costs of array work on one core, for deciding what is worth handing over."""

from functools import lru_cache

import numpy as np

from nbdispatch.ops.op import Op
from nbdispatch.ops.tables import STRIDE_BLIND, STRIDE_BLIND_COMPLEX
from nbdispatch.program.ir import DType, Instruction

_SECONDS_PER_BYTE = 0.03e-9
_SLOWER_THAN_ADDING = {
    "where": 3,
    "take": 4,
    "divide": 3,
    "sqrt": 5,
    "reciprocal": 3,
    "floor_divide": 20,
    "remainder": 20,
    "fmod": 20,
}
_TRANSCENDENTAL = 16


@lru_cache(maxsize=1024)
def _seconds(name: str, has_ufunc: bool, dtypes: tuple[DType, ...]) -> float:
    simple = not has_ufunc or name in STRIDE_BLIND or name.startswith(("bitwise", "invert", "clip"))
    factor = _SLOWER_THAN_ADDING.get(name, 1 if simple else _TRANSCENDENTAL)
    if dtypes[0].kind == "c" and name not in STRIDE_BLIND_COMPLEX:
        factor = max(factor, 2) * (3 if name in ("absolute", "divide") else 1)
    return factor * _SECONDS_PER_BYTE * max(4 * (factor > 1), *(dtype.itemsize for dtype in dtypes))


def loop_seconds(op: Op, ufunc: np.ufunc | None, dtypes: tuple[DType, ...]) -> float:
    """For one element."""
    return _seconds(ufunc.__name__ if ufunc else op.name, ufunc is not None, dtypes)


def element_seconds(instruction: Instruction) -> float:
    return loop_seconds(instruction.op, instruction.ufunc, instruction.dtypes)


# The fused engine. Its C reads those that `backends/fused/costs.h` names, once, when it is imported.

BLOCK_BYTES = 8192
"""Of each buffer, so that the few in use at a time share the first-level cache."""
LONG_ROW = 256
"""Shorter rows of a view are gathered into whole blocks; longer ones are read in place."""
GAP_SECONDS_PER_BYTE = 0.04e-9
"""Of the memory between an array's elements, up to a cache line for each."""
SMALLEST_WITHOUT_GIL = 2048
"""With fewer elements a kernel ends before another thread could use the GIL."""
SECONDS_PER_THREAD = 15e-6
"""The least work that pays for handing it to another thread."""
SPIN_SECONDS = 200e-6
"""Waking a sleeper costs about as much as a small kernel, so threads spin this long first."""
SECONDS_BETWEEN_CPU_COUNTS = 1.0
"""Of work that threads could share. The first count imports joblib, which takes up to a tenth of that."""
TASKS_PER_THREAD, LONGEST_TASK = 4, 65536
"""Several short tasks let a thread that is early take over from one that is late."""
GATHER_TASK = 512
"""How many integers, or words of 64 bits of a mask, a thread indexes with at a time."""
NARROWEST_BAND, NARROWEST_LIGHT_BAND, HEAVY_SECONDS = 64, 512, 1.5e-9
"""Narrow bands of columns are reduced at half the speed of whole rows, which only heavy elements repay."""
TIMES_LARGER_TO_COPY = 8
"""An operand that overlaps the target is copied if the target is this many times larger."""
TIMES_REACH, SHORTEST_STAGED_TASK = 12, 8192
"""A task whose results wait to be stored is this many times its reach, and this long at least."""
SMALLEST_KEPT, MOST_ZEROED = 128 << 10, 32 << 20
"""The bytes from which a dead array's memory is worth keeping, and up to which it is worth zeroing."""
LOOKUP_SECONDS = {1: 0.7e-9, 2: 2e-9}
"""Per element, by the size of the index. A larger table misses the first-level cache."""
ELEMENTS_PER_ENTRY = 32
"""The fewest that pay for computing a lookup table."""
THREADED_COMPARISON_BYTES = 2 << 20
"""From this size, the engine tells sooner than NumPy whether two arrays have the same bits."""

# Kernels on a GPU

GPU_BLOCK, GPU_MOST_BLOCKS = 256, 2**14
"""Threads in a block, and blocks in an elementwise launch."""
GPU_ENOUGH_THREADS = 2**18
"""About as many as the largest GPUs keep in flight."""
GPU_TERMS_PER_THREAD, GPU_MOST_SPLITS = 8, 1024
"""With fewer terms for each thread, or more blocks for each result, a reduction mostly joins totals."""
