"""The ops, other than those of kernels, that go to Dask although no operand is a Dask array."""

from nbdispatch.ops.op import Op
from nbdispatch.ops.tables import FACTS, words

PRODUCTS = words("matmul dot outer")
FILLS = frozenset(name for name, facts in FACTS.items() if facts.fills)
CREATIONS = FILLS | words("arange linspace")

# Only for an operand over the largest result. Each gives what NumPy gives, and reads its operand once.
STATISTICS = words("argmax argmin count_nonzero nanmax nanmean nanmin nanstd nansum nanvar prod std var")


def parameters(op: Op, names: tuple[str, ...]) -> tuple[str, ...] | None:
    """For the ops that it takes besides those of kernels."""
    if op.name in STATISTICS:
        return (names[0], "axis", "keepdims", "ddof")
    if op.name in CREATIONS:
        return tuple(name for name in names if name not in ("device", "like", "subok", "retstep", "axis"))
    return names[:2] if op.name in PRODUCTS else None
