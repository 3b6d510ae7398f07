"""Exact medians and percentiles, in a few passes over the chunks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.dask import events, large
from nbdispatch.backends.dask.rehearsals import in_miniature, require
from nbdispatch.backends.dask.routines.counts import summary
from nbdispatch.backends.dask.routines.lanes import by_lanes
from nbdispatch.backends.dask.routines.reductions import axes_of

_MOST_BINS = 1 << 20
_MOST_BITS = 16


def _keys(block: Any) -> NDArray[np.uint64]:
    """Unsigned integers that are ordered as the values are. NaNs are left out."""
    kind, sign = block.dtype.kind, 1 << (8 * block.itemsize - 1)
    bits = (block[~np.isnan(block)] if kind == "f" else block.ravel()).view(f"u{block.itemsize}")
    keys = np.where(bits & sign, ~bits, bits | sign) if kind == "f" else bits ^ sign if kind == "i" else bits
    return np.asarray(keys, np.uint64)


def _values(keys: NDArray[np.uint64], dtype: np.dtype[Any]) -> NDArray[Any]:
    bits, sign = keys.astype(f"u{dtype.itemsize}"), 1 << (8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        return np.where(bits & sign, bits ^ sign, ~bits).view(dtype)
    return (bits ^ sign if dtype.kind == "i" else bits).view(dtype)


def _digit_counts(prefixes: NDArray[np.uint64], shift: int, width: int, block: Any) -> Any:
    """For each prefix, how many keys go on with each value of the `width` bits above the last `shift`."""
    heads = _keys(block) >> shift
    found = np.minimum(np.searchsorted(prefixes, heads >> width), len(prefixes) - 1)
    matches = prefixes[found] == heads >> width
    bins = (found[matches] << width) + (heads[matches] % (1 << width)).astype(np.intp)
    return np.bincount(bins, minlength=len(prefixes) << width).reshape(len(prefixes), -1)


def _ranked(a: Any, ranks: NDArray[np.intp]) -> NDArray[Any]:
    """The elements that a sort would put at these ranks. Each pass finds the next bits of each."""
    keys, left, shift = np.zeros(ranks.size, np.uint64), ranks.flatten(), 8 * a.itemsize
    while shift:
        prefixes, rows = np.unique(keys, return_inverse=True)
        width = max(1, min(shift, _MOST_BITS, (_MOST_BINS // len(prefixes)).bit_length() - 1))
        shift -= width
        totals = summary(partial(_digit_counts, prefixes, shift, width), a).cumsum(axis=1)
        for number, row in enumerate(rows):
            digit = int(np.searchsorted(totals[row], left[number], "right"))
            left[number] -= totals[row, digit - 1] if digit else 0
            keys[number] = int(keys[number]) << width | digit
    return _values(keys, a.dtype).reshape(ranks.shape)


def _of_whole(a: Any, fractions: NDArray[Any] | None, skips_nan: bool) -> Any:
    """With no fractions, the median. NumPy interpolates between the two neighbours."""
    count = int(large.computed((a == a).sum())) if a.dtype.kind == "f" else a.size
    if count < a.size and not (skips_nan and count):
        if skips_nan:
            events.warn("All-NaN slice encountered")
        return np.full(() if fractions is None else fractions.shape, np.nan)
    if fractions is None:
        return np.median(_ranked(a, np.arange((count - 1) // 2, count // 2 + 1)))
    places = (count - 1) * (fractions if fractions.dtype.kind == "f" else fractions.astype(np.intp)).ravel()
    below = np.minimum(np.floor(places).astype(np.intp), count - 1)
    pairs = _ranked(a, np.stack([below, np.minimum(below + 1, count - 1)], axis=1))
    return np.reshape(list(map(np.quantile, pairs, np.clip(places - below, 0, 1))), fractions.shape)


def _of_lanes(function: Callable[..., Any], block: Any) -> Any:
    return np.moveaxis(np.reshape(function(block, axis=-1), (-1, *block.shape[:-1])), 0, -1)


def _statistic(
    function: Callable[..., Any],
    fractions: Any,
    is_linear: bool,
    skips_nan: bool,
    a: Any,
    axis: Any,
    keepdims: bool,
) -> Any:
    """`function` is NumPy's, with all but the array and the axis given."""
    sample, axes = in_miniature(partial(function, axis=axis, keepdims=keepdims), a), axes_of(a, axis)
    others = [number for number in range(a.ndim) if number not in axes]
    shape = (
        *np.shape(fractions),
        *(1 if n in axes else a.shape[n] for n in range(a.ndim) if keepdims or n in others),
    )
    require(a.dtype.kind != "c" and sample.size and sample.ndim == len(shape))
    if not others and is_linear:
        return np.asarray(_of_whole(a, fractions, skips_nan), sample.dtype).reshape(shape)[()]
    lanes = a.transpose(*others, *axes).reshape(*(a.shape[number] for number in others), -1)
    found = by_lanes(
        partial(_of_lanes, function), lanes, len(others), math.prod(np.shape(fractions)), sample.dtype
    )
    return np.moveaxis(found, -1, 0).reshape(shape) if shape else found[0]


def _median(skips_nan: bool, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _statistic(np.nanmedian if skips_nan else np.median, None, True, skips_nan, a, axis, keepdims)


def _quantile(
    name: str, a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    q = large.computed(q)
    q = q if np.isscalar(q) else np.array(q)
    # Whole numbers stay whole, and so pick an element: interpolation would round a large integer.
    fractions = np.asarray(q) / 100 if name.endswith("percentile") else np.asarray(q)
    function = partial(getattr(np, name), q=q, method=method)
    return _statistic(function, fractions, method == "linear", name.startswith("nan"), a, axis, keepdims)


ROUTINES: dict[str, Callable[..., Any]] = {
    "median": partial(_median, False),
    "nanmedian": partial(_median, True),
    **{name: partial(_quantile, name) for name in ("percentile", "quantile", "nanpercentile", "nanquantile")},
}
