"""The ops, other than those of kernels, that go to Dask although no operand is a Dask array."""

from nbdispatch.ops.tables import FACTS, words

PRODUCTS = words("matmul dot outer")
FILLS = frozenset(name for name, facts in FACTS.items() if facts.fills)
CREATIONS = FILLS | words("arange linspace")

# Only for an operand over the largest result. Each gives what NumPy gives, and reads its operand once.
STATISTICS = words("argmax argmin count_nonzero nanmax nanmean nanmin nanstd nansum nanvar prod std var")
