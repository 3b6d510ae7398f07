"""Functions that work along an axis, with their rows shared among threads. NumPy does each row."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.flags import warn_here
from nbdispatch.backends.fused.operands import REAL, Array, axis_of, is_dense, need
from nbdispatch.backends.fused.parts import Index, on_threads, split, thread_count
from nbdispatch.reasons import Refusal

_ELEMENTS_PER_BIN = 16
"""For each thread. With fewer, adding up the pieces' counts would be the work."""
_LONGEST_SIDE = 48
"""Of a stacked matrix. LAPACK may share a larger one among threads of its own."""


def by_rows(
    threads: int, a: Array, axis: int, result: Array, function: Callable[[Array, Array], Any]
) -> Array:
    """The function takes a part of `a`, and the same part of `result` to fill."""
    threads = thread_count(threads, a)
    on_threads(threads, lambda part: function(a[part], result[part]), split(threads, a, [axis]))
    return result


def _stored(threads: int, a: Array, axis: int, result: Array, function: Callable[[Array], Array]) -> Array:
    return by_rows(threads, a, axis, result, lambda part, out: np.copyto(out, function(part)))


def _by_pieces(threads: int, a: Array, function: Callable[[Array], Any]) -> tuple[list[Index], list[Any]]:
    """Of all its elements as one row. They are few, since a piece's result may be a table."""
    threads, row = thread_count(threads, a), a.ravel()
    parts = split(threads, row, most_each=2)
    return parts, on_threads(threads, lambda part: function(row[part]), parts)


def argsort(threads: int, a: Any, axis: Any = -1, kind: Any = None) -> Array:
    need(is_dense(a) and kind in (None, "stable"))
    axis = axis_of(a, axis)
    return _stored(threads, a, axis, np.empty(a.shape, np.intp), lambda part: part.argsort(axis, kind))


def argpartition(threads: int, a: Any, kth: Any, axis: Any = -1) -> Array:
    need(is_dense(a) and type(kth) is int)
    axis = axis_of(a, axis)
    return _stored(threads, a, axis, np.empty(a.shape, np.intp), lambda part: part.argpartition(kth, axis))


def accumulated(function: Callable[..., Array], threads: int, a: Any, axis: Any = None) -> Array:
    need(is_dense(a, "?" + REAL))
    axis = axis_of(a, 0 if axis is None and a.ndim == 1 else axis)
    result = np.empty(a.shape, function(a.flat[:1]).dtype)
    return by_rows(threads, a, axis, result, lambda part, out: function(part, axis, out=out))


def _reduced(
    threads: int, a: Array, axis: int, dtype: Any, function: Callable[..., Any], keepdims: Any
) -> Array:
    need(type(keepdims) is bool)
    kept = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    result = np.empty(kept if keepdims else kept[:axis] + kept[axis + 1 :], dtype)
    _stored(threads, a, axis, result.reshape(kept), lambda part: function(part, axis, keepdims=True))
    return result


def position(function: Callable[..., Any], threads: int, a: Any, axis: Any = None) -> Any:
    """The first of the pieces' own firsts is the first of all, also among NaNs."""
    need(is_dense(a, REAL))
    if axis is not None and a.ndim > 1:
        return _reduced(threads, a, axis_of(a, axis), np.intp, function, False)
    need(axis is None or axis_of(a, axis) == 0)
    places = np.array(
        [part.start + found for [part], found in zip(*_by_pieces(threads, a, function), strict=True)]
    )
    return places[function(a.ravel()[places])]


def extreme(ufunc: np.ufunc, threads: int, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    need(is_dense(a, "fd"))
    if axis is None and keepdims is False:
        result = ufunc.reduce(_by_pieces(threads, a, ufunc.reduce)[1])
    else:
        result = _reduced(threads, a, axis_of(a, axis), a.dtype, ufunc.reduce, keepdims)
    if np.isnan(result).any():
        warn_here("All-NaN slice encountered")
    return result


def histogram(threads: int, a: Any, bins: Any = 10, range: Any = None) -> tuple[Array, Array]:
    need(is_dense(a, REAL) and (type(bins) is int or is_dense(bins, REAL)))
    need(a.size > _ELEMENTS_PER_BIN * thread_count(threads, a) * (bins if type(bins) is int else bins.size))
    need(range is None or (type(range) in (tuple, list) and all(type(end) in (int, float) for end in range)))
    need(type(bins) is int or range is None)
    if type(bins) is int and range is None:
        range = a.min(), a.max()
    counts, edges = zip(*_by_pieces(threads, a, lambda part: np.histogram(part, bins, range))[1], strict=True)
    return np.sum(counts, axis=0), edges[0]


def bincount(threads: int, x: Any, /, *, minlength: Any = 0) -> Array:
    need(is_dense(x, "bBhHiIlq") and x.ndim == 1 and type(minlength) is int)
    most_bins = x.size // (_ELEMENTS_PER_BIN * thread_count(threads, x))

    def count(part: Array) -> Array:
        need(max(minlength, int(part.max())) < most_bins)
        return np.bincount(part, minlength=minlength)

    pieces = _by_pieces(threads, x, count)[1]
    *others, total = sorted(pieces, key=len)
    for counts in others:
        total[: len(counts)] += counts
    return np.asarray(total)


@cache
def _has_lapack() -> bool:
    """NumPy's stand-in for it keeps its state in globals."""
    return bool(np.show_config("dicts")["Build Dependencies"]["lapack"]["found"])


def stacked(function: Callable[..., Any], threads: int, a: Any, *others: Any, **options: Any) -> Any:
    """A function of `linalg`, on a stack of small matrices."""
    need(type(a) is np.ndarray)
    if a.ndim < 3 or max(a.shape[-2:]) > _LONGEST_SIDE or not _has_lapack():
        raise Refusal(reasons.NO_KERNEL)
    need(is_dense(a, "fdFD"))
    need(all(is_dense(b, "fdFD") and b.shape[:-1] == a.shape[:-1] for b in others))
    need(all(type(option) in (bool, str) for option in options.values()) and "hermitian" not in options)

    def on(part: Index) -> Any:
        return function(*[operand[part] for operand in (a, *others)], **options)

    def fill(part: Index) -> None:
        for result, own in zip(results, on(part) if is_tuple else [on(part)], strict=True):
            result[part] = own

    threads, first = thread_count(threads, a), on((slice(1),))
    is_tuple = isinstance(first, tuple)
    results = [np.empty((len(a), *each.shape[1:]), each.dtype) for each in (first if is_tuple else [first])]
    on_threads(threads, fill, split(threads, a, range(1, a.ndim)))
    return type(first)(*results) if is_tuple else results[0]
