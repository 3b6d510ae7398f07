"""Ops that count or find values."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nbdispatch.backends.dask import graphs, large, memory, results
from nbdispatch.backends.dask.rehearsals import in_miniature, is_array, require
from nbdispatch.backends.dask.routines import elementwise
from nbdispatch.backends.dask.routines.reductions import positions


def _added(*parts: Any) -> Any:
    return reduce(operator.add, parts)


def summary(summarise: Callable[..., Any], *arrays: Any, combine: Callable[..., Any] = _added) -> Any:
    """`summarise` takes a chunk of each array, which all have one shape."""
    require(all(is_array(array) and array.shape == arrays[0].shape for array in arrays))
    grid = next(filter(large.is_large, arrays)).chunks
    return results.in_memory(
        graphs.summary(summarise, combine, [large.cut(array, grid) for array in arrays])
    )[0]


def _ends(a: Any) -> Any:
    """The least and the greatest element."""
    return summary(_ends_of, a, combine=_ends_of)


def _ends_of(*blocks: Any) -> Any:
    return np.array([np.min([block.min() for block in blocks]), np.max([block.max() for block in blocks])])


def _histogram_of(bins: Any, ends: Any, block: Any, weights: Any = None) -> Any:
    return np.histogram(block, bins, ends, weights=weights)[0]


def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    require(large.is_large(a) and a.dtype.kind in "iuf" and not isinstance(bins, str))
    bins = large.computed(bins)
    model = _ends(a) if range is None and not np.ndim(bins) else np.zeros(1, a.dtype)
    edges = np.histogram_bin_edges(model, bins, range)
    ends = tuple(model) if range is None and not np.ndim(bins) else range
    counts = summary(partial(_histogram_of, bins, ends), a, *[weights] * (weights is not None))
    return (counts / np.diff(edges).astype(float) / counts.sum() if density else counts), edges


def _histogram2d_of(edges: Any, x: Any, y: Any, weights: Any = None) -> Any:
    return np.histogram2d(x, y, edges, weights=weights)[0]


def _histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    require(all(large.is_large(array) and array.ndim == 1 and array.dtype.kind in "iuf" for array in (x, y)))
    _, *edges = np.histogram2d(_ends(x), _ends(y), bins, range)
    return summary(partial(_histogram2d_of, edges), x, y, *[weights] * (weights is not None)), *edges


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    require(large.is_large(x))
    in_miniature(np.bincount, x, weights)
    length = len(np.bincount(_ends(x), minlength=minlength))
    return summary(partial(np.bincount, minlength=length), x, *[weights] * (weights is not None))


def _merged(most_bytes: int, *parts: Any) -> Any:
    values, counts = map(np.concatenate, zip(*parts, strict=True))
    if values.nbytes + counts.nbytes > most_bytes:
        raise MemoryError(
            "np.unique finds too many values to hold in memory. Round them, or use np.histogram"
        )
    distinct, inverse = np.unique(values, return_inverse=True)
    totals = np.zeros(len(distinct), np.intp)
    np.add.at(totals, inverse, counts)
    return distinct, totals


def _unique(ar: Any, *, return_counts: bool = False) -> Any:
    require(ar.dtype.kind != "c")
    found = summary(partial(np.unique, return_counts=True), ar, combine=partial(_merged, memory.room()))
    return found if return_counts else found[0]


def _flatnonzero(a: Any) -> Any:
    return positions(a)[a.astype(bool, copy=False)]


def _nonzero(a: Any) -> tuple[Any, ...]:
    flat, found = large.settled(_flatnonzero(a)), []
    for length in reversed(a.shape):
        flat, position = flat // length, flat % length
        found.append(position)
    return tuple(reversed(found))


def _where(condition: Any, *choices: Any) -> Any:
    require(len(choices) in (0, 2))
    return elementwise.where(condition, *choices) if choices else _nonzero(condition)


ROUTINES: dict[str, Callable[..., Any]] = {
    "histogram": _histogram,
    "histogram2d": _histogram2d,
    "bincount": _bincount,
    "unique": _unique,
    "flatnonzero": _flatnonzero,
    "nonzero": _nonzero,
    "argwhere": lambda a: np.stack(_nonzero(a)).T,
    "where": _where,
}
