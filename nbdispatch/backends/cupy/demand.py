"""What a call on the allow-list asks of a GPU, by the textbook counts for its kind of work."""

import math
from collections.abc import Sequence
from typing import Any

from nbdispatch import costs
from nbdispatch.backends.cupy import guards
from nbdispatch.backends.cupy.allowed import ROWS
from nbdispatch.backends.device import Demand
from nbdispatch.ops.op import Op

_ITERATIVE = ("svd", "eig", "pinv", "lstsq", "rank", "cond")


def is_product(name: str) -> bool:
    return guards.FULL_PRECISION in ROWS[name].checks


def _operations_and_passes(name: str, operands: Sequence[Any], made: int) -> tuple[float, float, float]:
    """Also the operations that a CPU does in a second."""
    first, row = operands[0], ROWS[name]
    size = math.prod(first.shape)
    if is_product(name):
        if name.endswith(("matmul", "dot", "inner")) and "tensor" not in name:
            return 2 * made * first.shape[-1], 1, costs.CPU_PRODUCT_RATE
        return 2 * math.sqrt(size * math.prod(operands[-1].shape) * made), 1, costs.CPU_PRODUCT_RATE
    if name.startswith("fft.") and "shift" not in name:
        axes = len(first.shape) if name.endswith("n") else 2 if name.endswith("2") else 1
        return 5 * size * math.log2(max(2, math.prod(first.shape[-axes:]))), axes, costs.CPU_FFT_RATE
    if name.startswith("linalg.") and guards.FINITE in row.checks:
        rounds = 20 if any(word in name for word in _ITERATIVE) else 2
        return rounds * size * min(first.shape[-2:]), rounds, costs.CPU_PRODUCT_RATE / 2
    if row.sorts and name != "setitem":  # by radix: a pass for each byte of a key
        return 0, 2 * first.dtype.itemsize, 1
    return 0, 1 + (row.lower is None), 1


def of_call(op: Op, operands: Sequence[Any], results: Sequence[Any]) -> Demand:
    """Operands and results have a `shape` and a `dtype`."""
    row, arrays = ROWS[op.name], [*operands, *results]
    nbytes = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    made = sum(math.prod(result.shape) for result in results)
    operations, passes, rate = _operations_and_passes(op.name, operands, made) if operands else (0, 1, 1)
    operations *= 4 if is_product(op.name) and any(array.dtype.kind == "c" for array in operands) else 1
    is_double = any(array.dtype.char in "dD" for array in arrays) or "linalg." in op.name
    checks = sum(
        isinstance(check, guards.Guard) and check is not guards.FULL_PRECISION for check in row.checks
    )
    return Demand(
        nbytes * (passes + checks),
        single=0 if is_double else operations,
        double=operations if is_double else 0,
        cpu_seconds=nbytes * passes * costs.CPU_SECONDS_PER_BYTE + operations / rate,
        launches=1 + 2 * checks,
        calls=1 + checks,
        waits=checks + sum(not result.shape for result in results),
    )
