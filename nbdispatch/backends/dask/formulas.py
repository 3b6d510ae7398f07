"""Elementwise work that has not run yet. A large result carries its formula, and later sites fuse with it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.dask import maps
from nbdispatch.backends.dask.chunks import Term
from nbdispatch.program.ir import DType, Shape, Value

MOST_TERMS = 48
MOST_LEAVES = 48


class Snapshot(np.ndarray[Any, Any]):
    """A private copy of an input, which nothing writes to."""


class Formula(NamedTuple):
    """The value of the last term, or of the only leaf. Leaves are scalars, or arrays that broadcast."""

    shape: Shape
    dtype: DType
    leaves: tuple[Any, ...]
    terms: tuple[Term, ...] = ()
    depth: int = 0
    """How many rounds of our tasks its leaves are waiting for."""

    @property
    def value(self) -> Value:
        return Value(self.dtype, self.shape)


class Chunked(NamedTuple):
    """A plain Dask array that nothing changes, with the formula that it computes."""

    array: Any
    formula: Formula
    depth: int


def is_chunked(operand: object) -> bool:
    return isinstance(operand, da.Array)


def leaf(array: Any, depth: int = 0) -> Formula:
    """Of a scalar, an ndarray or a plain Dask array."""
    kept = compact(array) if isinstance(array, np.ndarray) and array.ndim else array
    return Formula(tuple(array.shape), array.dtype, (kept,), depth=depth)


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """A view without the repeats of broadcasting."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _key(leaf: Any) -> object:
    if is_chunked(leaf):
        return leaf.name
    return maps.identity(leaf) if leaf.ndim else (leaf.dtype, leaf.tobytes())


def _renumbered(term: Term, number_of: Callable[[int], int]) -> Term:
    return term._replace(args=tuple(map(number_of, term.args)))


def _joined(shape: Shape, parts: Sequence[Formula], terms: Sequence[Term]) -> Formula:
    """What parts have in common is computed once."""
    leaves: dict[object, tuple[int, Any]] = {}
    merged: dict[Term, int] = {}

    def add_terms(new: Sequence[Term], operands: list[int]) -> int:
        numbers: list[int] = []
        for term in new:
            term = _renumbered(term, lambda arg: operands[arg] if arg >= 0 else numbers[~arg])
            numbers.append(merged.setdefault(term, ~len(merged)))
        return numbers[-1] if numbers else operands[0]

    results = [
        add_terms(part.terms, [leaves.setdefault(_key(leaf), (len(leaves), leaf))[0] for leaf in part.leaves])
        for part in parts
    ]
    add_terms(terms, results)
    dtype, depth = terms[-1].dtype if terms else parts[0].dtype, max(part.depth for part in parts)
    return Formula(shape, dtype, tuple(leaf for _, leaf in leaves.values()), tuple(merged), depth)


def compose(shape: Shape, operands: Sequence[Any], terms: Sequence[Term]) -> Formula:
    """The terms over the operands, with a `Chunked` operand's formula in its place while that is short."""
    size = Value(np.dtype(bool), shape).size
    plain = [leaf(x.array, x.depth) if isinstance(x, Chunked) else leaf(x) for x in operands]
    inlined = [
        operand.formula if isinstance(operand, Chunked) and operand.array.size == size else whole
        for operand, whole in zip(operands, plain, strict=True)
    ]
    formula = _joined(shape, inlined, terms)
    is_short = len(formula.terms) <= MOST_TERMS and len(formula.leaves) <= MOST_LEAVES
    return formula if is_short else _joined(shape, plain, terms)


def cast(formula: Formula, dtype: DType) -> Formula:
    if formula.dtype == dtype:
        return formula
    term = Term("astype", None, (-len(formula.terms),), (dtype,), dtype)
    return formula._replace(dtype=dtype, terms=(*formula.terms, term))


def viewed(formula: Formula, view: Callable[[Any], Any], shape: Shape) -> Formula | None:
    """The formula of a slice or a transpose: the same terms on views of the leaves. `shape` is the view's."""
    if any(is_chunked(leaf) and leaf.shape != formula.shape for leaf in formula.leaves):
        return None

    def of_leaf(leaf: Any) -> Any:
        if is_chunked(leaf):
            return view(leaf)
        return compact(view(np.broadcast_to(leaf, formula.shape, subok=True))) if leaf.ndim else leaf

    return formula._replace(shape=shape, leaves=tuple(map(of_leaf, formula.leaves)))


def is_writable_by_user(leaf: Any) -> bool:
    """An input in memory or in a file, whose later changes a large result must not see."""
    return isinstance(leaf, np.ndarray) and type(leaf) is not Snapshot
