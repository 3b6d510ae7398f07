"""Sorting and order statistics on several threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.fused.decompositions import copy
from nbdispatch.backends.fused.operands import REAL, Array, along, axes_of, axis_of, is_dense, is_plain, need
from nbdispatch.backends.fused.parts import on_threads, split, thread_count
from nbdispatch.backends.fused.rows import by_rows
from nbdispatch.reasons import Refusal

_SORTED_SOONER = 128
"""A row up to this long is sorted in less time than it is partitioned twice."""


def _refuse_negative_zeros(a: Array) -> None:
    """They equal the other zeros, so their places depend on the algorithm."""
    if a.dtype.kind == "f" and a.view(f"i{a.itemsize}").min() == -(1 << 8 * a.itemsize - 1):
        raise Refusal(reasons.EITHER_ZERO)


def _in_copies(threads: int, a: Array, axis: int, arrange: Callable[[Array], None]) -> Array:
    def fill(part: Array, out: Array) -> None:
        out[...] = part
        arrange(out)

    return by_rows(threads, a, axis, np.empty_like(a), fill)


def _halves(row: Array) -> list[Array]:
    row.partition(middle := len(row) // 2)
    return [row[:middle], row[middle:]]


def sort(threads: int, a: Any, axis: Any = -1, kind: Any = None) -> Array:
    need(is_dense(a) and kind in (None, "stable"))
    axis, threads = axis_of(a, axis), thread_count(threads, a)
    if a.ndim > 1 or threads == 1:
        return _in_copies(threads, a, axis, lambda part: part.sort(axis, kind))
    need(a.dtype.char in REAL and a.itemsize >= 4 and kind is None and a.size >= 4 * threads)
    _refuse_negative_zeros(a)
    pieces = [result := copy(threads, a)]
    while len(pieces) < threads:
        pieces = [half for halves in on_threads(threads, _halves, pieces) for half in halves]
    on_threads(threads, np.ndarray.sort, pieces)
    return np.asarray(result)


def partition(threads: int, a: Any, kth: Any, axis: Any = -1) -> Array:
    need(is_dense(a) and type(kth) is int)
    axis = axis_of(a, axis)
    return _in_copies(threads, a, axis, lambda part: part.partition(kth, axis))


def _select(a: Array, places: list[int], axis: int) -> None:
    """One place at a time, for which NumPy has vector code."""
    if len(places) > 1 and a.shape[axis] <= _SORTED_SOONER:
        a.sort(axis)
    elif places:
        place = min(places, key=lambda place: abs(2 * place - a.shape[axis]))
        a.partition(place, axis)
        _select(a[along(axis, slice(place))], [each for each in places if each < place], axis)
        later = [each - place - 1 for each in places if each > place]
        _select(a[along(axis, slice(place + 1, None))], later, axis)


class _Selecting(np.ndarray[Any, Any]):
    """NumPy's median and quantiles partition their data, and look only at the places that they have named."""

    threads = 1

    def __array_finalize__(self, model: Any) -> None:
        self.threads = getattr(model, "threads", 1)

    def partition(self, kth: Any, axis: Any = -1, *_: Any) -> None:
        a, axis = np.asarray(self), axis % self.ndim
        places = sorted({int(place) % a.shape[axis] for place in kth})
        is_shared = self.threads > 1 and a.size > a.shape[axis]
        parts = split(self.threads, a, [axis]) if is_shared else [()]
        on_threads(self.threads, lambda part: _select(a[part], places, axis), parts)


def _statistic(function: Callable[..., Any], threads: int, a: Any, axis: Any, keepdims: Any, *q: Any) -> Any:
    need(is_dense(a, REAL) and a.itemsize >= 4 and type(keepdims) is bool)
    axes = axes_of(a, axis)
    data = copy(threads, a).view(_Selecting)
    data.threads = thread_count(threads, a)
    result = function(data, *q, axis=axis, overwrite_input=True)
    if isinstance(result, np.ndarray):
        result = np.array(result) if result.ndim else result[()]
    if not result.all():
        _refuse_negative_zeros(a)
    return result[..., *[None if n in axes else slice(None) for n in range(a.ndim)]] if keepdims else result


def median(threads: int, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _statistic(np.median, threads, a, axis, keepdims)


def quantile(
    function: Callable[..., Any], threads: int, a: Any, q: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    numbers = q if type(q) in (list, tuple) or (is_plain(q) and q.ndim == 1) else [q]
    need(0 < len(numbers) <= 16 and all(type(each) in (int, float, np.int64, np.float64) for each in numbers))
    return _statistic(function, threads, a, axis, keepdims, q)


def nanmedian(threads: int, a: Any) -> Any:
    need(is_dense(a, "fd"))
    return median(threads, a[~np.isnan(a)])
