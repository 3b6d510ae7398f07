"""Matrix products, and the other sums of products."""

import math
import string
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from nbdispatch.backends.dask import formulas, graphs, grids, large, results, schedulers
from nbdispatch.backends.dask.chunks import Reduction
from nbdispatch.backends.dask.rehearsals import fail, in_miniature, is_array, require
from nbdispatch.program.ir import DType, Shape, Value


def result_of(left: Any, right: Any) -> Value | None:
    """Of `matmul`. None if the shapes do not agree."""
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-min(2, right.ndim)]:
        return None
    try:
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        return None
    shape = (*stack, *left.shape[-2:-1], *(right.shape[-1:] if right.ndim > 1 else ()))
    return Value(np.result_type(left.dtype, right.dtype), shape)


def _arrays(*operands: Any) -> list[Any]:
    arrays = [operand if is_array(operand) else np.asarray(operand) for operand in operands]
    require(all(array.size and array.dtype.kind in "biufc" for array in arrays))
    return arrays


def matmul(x1: Any, x2: Any, /) -> Any:
    left, right = _arrays(x1, x2)
    if (result := result_of(left, right)) is None:
        fail(np.matmul, left, right)
    rows: Shape = left.shape if left.ndim > 1 else (1, *left.shape)
    columns: Shape = right.shape if right.ndim > 1 else (*right.shape, 1)
    threads = schedulers.current().threads
    left_grid, right_grid = grids.product_grids(rows, columns, result.dtype.itemsize, threads)
    if math.prod(map(len, left_grid)) * len(right_grid[-1]) > grids.MOST_CHUNKS:
        raise grids.too_large(result.shape)
    is_computed_now = results.fits(result) and not any(map(large.is_large, (left, right)))
    factors = map(formulas.leaf if is_computed_now else large.formula_of, (left, right))
    cuts = left_grid[-left.ndim :], right_grid[: right.ndim]
    product = da.matmul(*map(results.on_grid, factors, cuts)).astype(result.dtype)
    return results.in_memory(product) if is_computed_now else large.of_dask(product, [left, right])


def _labels(subscripts: str, arrays: Sequence[Any]) -> tuple[list[str], str]:
    """Of valid subscripts: a letter for each axis of each operand, and of the result."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spans = [
        array.ndim - len(term) + 3 if "..." in term else 0 for term, array in zip(terms, arrays, strict=True)
    ]
    dots = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(spans)]
    if not arrow:
        once = [label for label, count in Counter(inputs).items() if count == 1 and label.isalpha()]
        output = "..." + "".join(sorted(once))
    terms = [term.replace("...", dots[len(dots) - span :]) for term, span in zip(terms, spans, strict=True)]
    return terms, output.replace("...", dots)


def _chunk_lengths(terms: Sequence[str], lengths: dict[str, int], itemsize: int) -> dict[str, int]:
    """Halves the longest until a chunk of every term is small enough."""
    cuts = dict(lengths)
    largest = max(math.prod(lengths[label] for label in term) for term in terms)
    most = grids.chunk_elements(largest, itemsize, schedulers.current().threads)
    for term in terms:
        while math.prod(cuts[label] for label in term) > most:
            longest = max(term, key=cuts.__getitem__)
            cuts[longest] = -(-cuts[longest] // 2)
    return cuts


def _contract_chunk(subscripts: str, dtype: DType, summed: int, *blocks: Any) -> Any:
    blocks = tuple(np.asarray(block, dtype) for block in blocks)
    total = np.einsum(subscripts, *blocks, optimize=dtype.char in "fdFD")
    return np.reshape(total, (*np.shape(total), *[1] * summed))


def _contract(terms: list[str], output: str, arrays: list[Any], dtype: DType) -> Any:
    lengths: dict[str, int] = {}
    for term, array in zip(terms, arrays, strict=True):
        for label, length in zip(term, array.shape, strict=True):
            lengths[label] = max(length, lengths.get(label, 1))
    cuts = _chunk_lengths([*terms, output], lengths, dtype.itemsize)
    labels = output + "".join(label for label in lengths if label not in output)
    grid = grids.tiled(*(tuple(each[label] for label in labels) for each in (lengths, cuts)))
    axes = [[labels.index(label) for label in term] for term in terms]
    sources = [large.cut(x, tuple(grid[n] for n in own)) for x, own in zip(arrays, axes, strict=True)]
    work = graphs.task(_contract_chunk, f"{','.join(terms)}->{output}", dtype, len(labels) - len(output))
    name = graphs.new_name("nbdispatch-contract")

    def key(at: Shape, source: Any, own: list[int]) -> Any:
        return source.name, *(at[n] % count for n, count in zip(own, source.numblocks, strict=True))

    tasks = {(name, *at): (work, *map(partial(key, at), sources, axes)) for at, _ in grids.regions(grid)}
    parts_grid = (*grid[: len(output)], *((1,) * len(each) for each in grid[len(output) :]))
    total = graphs.new_array(name, tasks, parts_grid, dtype, sources)
    if summed := tuple(range(len(output), len(labels))):
        total = graphs.reduce(formulas.leaf(total), parts_grid, Reduction(None, np.add, summed, dtype), False)
    return large.of_dask(total, arrays)


def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    require(isinstance(subscripts, str))
    arrays = _arrays(*operands)
    require(all(array.ndim for array in arrays))
    dtype = in_miniature(np.einsum, subscripts, *arrays).dtype
    terms, output = _labels(subscripts, arrays)
    require(len(arrays) > 1 or set(terms[0]) != set(output))  # or NumPy gives a view
    pairs = [set(zip(term, array.shape, strict=True)) for term, array in zip(terms, arrays, strict=True)]
    for group in (*pairs, {pair for each in pairs for pair in each if pair[1] > 1}):
        if len(dict(group)) < len(group):
            fail(np.einsum, subscripts, *arrays)
    require(not optimize or all(array.dtype == dtype and dtype.kind in "fc" for array in arrays))
    return _contract(terms, output, arrays, dtype)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = arrays = _arrays(a, b)
    require(a.ndim and b.ndim)
    dtype = in_miniature(partial(np.tensordot, axes=axes), a, b).dtype
    pairs = (
        zip(range(-axes, 0), range(axes), strict=True)
        if isinstance(axes, int | np.integer)
        else zip(*map(np.atleast_1d, axes), strict=True)
    )
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for own, other in pairs:
        if a.shape[own] != b.shape[other]:
            fail(partial(np.tensordot, axes=axes), a, b)
        right[other] = left[own]
    output = "".join(label for label in (*left, *right) if not (label in left and label in right))
    result = _contract([left, "".join(right)], output, arrays, dtype)
    return result if output else np.array(large.computed(result))


def _over_axes(function: Callable[..., Any], axis: int, a: Any, b: Any) -> Any:
    """The sum is over the last axis of `a`, and this one of `b` unless that is a vector."""
    a, b = _arrays(a, b)
    if not a.ndim or not b.ndim:
        return np.multiply(a, b)
    axis = max(axis, -b.ndim)
    if a.shape[-1] != b.shape[axis]:
        fail(function, a, b)
    if max(a.ndim, b.ndim) <= 2:
        return matmul(a, b.T if axis == -1 else b)
    return _tensordot(a, b, (-1, axis))


def _vdot(a: Any, b: Any) -> Any:
    a, b = _arrays(a, b)
    require(a.size == b.size)
    return matmul(a.ravel().conj(), b.ravel())


def _outer(a: Any, b: Any) -> Any:
    a, b = _arrays(a, b)
    return np.multiply.outer(a.ravel(), b.ravel())


def _cov(m: Any, *, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    require(m.ndim == 2 and min(m.shape) > 1)
    rows = (m if rowvar else m.T).astype(np.result_type(m.dtype, float))
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    require(freedom > 0 and freedom == int(freedom))
    rows = rows - large.settled(rows.mean(axis=1, keepdims=True))
    return rows @ rows.T.conj() / float(freedom)


def _corrcoef(x: Any, *, rowvar: bool = True) -> Any:
    require(x.dtype.kind != "c")
    covariance = large.settled(_cov(x, rowvar=rowvar))
    spread = large.settled(np.sqrt(np.diagonal(covariance)))
    return np.clip(covariance / spread[:, None] / spread, -1, 1)


ROUTINES: dict[str, Callable[..., Any]] = {
    "matmul": matmul,
    "dot": partial(_over_axes, np.dot, -2),
    "inner": partial(_over_axes, np.inner, -1),
    "vdot": _vdot,
    "outer": _outer,
    "tensordot": _tensordot,
    "einsum": _einsum,
    "cov": _cov,
    "corrcoef": _corrcoef,
}
