"""The ops that go to Dask, other than those of kernels. Importing this does not import Dask."""

import numpy as np

from nbdispatch.ops import registry
from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.tables import FACTS, words

PRODUCTS = words("matmul dot")
FILLS = frozenset(name for name, facts in FACTS.items() if facts.fills)
CREATIONS = FILLS | words("arange linspace")

# Only for an operand over the largest result. Each gives what NumPy gives, and reads its operand once.
STATISTICS = words("argmax argmin count_nonzero nanmax nanmean nanmin nanstd nansum nanvar prod std var")
STATISTICS_OPTIONS = words("axis ddof keepdims")

OF_LARGE_RESULTS = words("""
    all allclose angle any append argmax argmin argsort argwhere array_equal array_split astype atleast_1d
    atleast_2d atleast_3d average bincount broadcast_to choose clip column_stack compress concatenate copy
    copyto corrcoef count_nonzero cov cumprod cumsum delete diag diagonal diff digitize dot dsplit dstack
    einsum empty_like expand_dims fft.fft fft.fft2 fft.fftn fft.fftshift fft.ifft fft.ifft2 fft.ifftn
    fft.ifftshift fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn fill_diagonal fix flatnonzero
    flip fliplr flipud full_like getitem gradient histogram histogram2d hsplit hstack i0 imag inner interp
    isclose iscomplex isin isneginf isposinf isreal lib.stride_tricks.sliding_window_view linalg.norm matmul
    matrix_transpose max mean median min moveaxis nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax
    nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar ndarray.astype
    ndarray.clip ndarray.compress ndarray.conjugate ndarray.copy ndarray.fill ndarray.flatten ndarray.item
    ndarray.reshape ndarray.sort ndarray.transpose nonzero ones_like outer pad percentile place polyval prod
    ptp put put_along_axis putmask quantile ravel real repeat reshape roll rollaxis rot90 round searchsorted
    select setitem sinc sort split squeeze stack std sum swapaxes take take_along_axis tensordot tile trace
    transpose tril triu unique var vdot vsplit vstack where zeros_like
""")
"""The names of `routines`, which imports Dask. Operators, ufuncs and their methods run in chunks too."""


def ufunc_of_outer(op: Op) -> Op | None:
    """For `np.outer` and a ufunc's `outer`: the elementwise op that they apply to each pair."""
    if op.name == "outer":
        return registry.find("multiply")
    ufunc = getattr(op.function, "__self__", None)
    inner = registry.op_of(ufunc) if isinstance(ufunc, np.ufunc) and op.name.endswith(".outer") else None
    return inner if inner and inner.kind is Kind.ELEMENTWISE else None


def parameters(op: Op, names: tuple[str, ...]) -> tuple[str, ...] | None:
    """Those of `names`, the op's own, that Dask takes with ndarrays. None if it does not take the op."""
    if op.name in STATISTICS:
        return names[0], *(name for name in names if name in STATISTICS_OPTIONS)
    if op.name in CREATIONS:
        refused = ("like",) if op.name in FILLS else ("axis", "device", "like", "retstep")
        return tuple(name for name in names if name not in refused)
    return names[:2] if op.name in PRODUCTS or ufunc_of_outer(op) else None
