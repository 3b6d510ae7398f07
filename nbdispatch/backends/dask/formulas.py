"""Elementwise work that has not run yet. A large result carries its formula, and later sites fuse with it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.dask import maps
from nbdispatch.backends.dask.chunks import Term
from nbdispatch.program.ir import DType, Shape, Value

MOST_TERMS = 48
MOST_LEAVES = 48
KERNEL_LAYER = "nbdispatch-kernel"

_ORIGIN = "_nbdispatch_origin"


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


class Origin(NamedTuple):
    name: str
    """Of the Dask array when it was made. Dask renames an array that is stored into."""
    formula: Formula | None
    depth: int


def mark(array: Any, formula: Formula | None, depth: int) -> None:
    vars(array)[_ORIGIN] = Origin(array.name, formula, depth)


def origin_of(operand: Any) -> Origin | None:
    """None for all but the Dask arrays that we made."""
    return vars(operand).get(_ORIGIN) if is_lazy(operand) else None


def _depth(array: Any) -> int:
    """Dask derives some arrays from ours unseen, as for `.T`. Our kernels in their graphs stand in then."""
    origin = origin_of(array)
    return origin.depth if origin else sum(name.startswith(KERNEL_LAYER) for name in array.dask.layers)


def depth_of(operands: Iterable[Any]) -> int:
    return max(map(_depth, filter(is_lazy, operands)), default=0)


def is_lazy(operand: object) -> bool:
    return isinstance(operand, da.Array)


def is_dense(array: Any) -> bool:
    """Not so a Dask array of masked, sparse or device chunks."""
    return not is_lazy(array) or type(array._meta) in (np.ndarray, np.memmap)


def formula_of(array: Any) -> Formula:
    origin = origin_of(array)
    if origin and origin.formula and origin.name == array.name:
        return origin.formula
    return _as_leaf(array)


def _as_leaf(array: Any) -> Formula:
    leaf = array.copy() if is_lazy(array) else compact(array)  # Dask arrays can be changed in place
    return Formula(tuple(array.shape), array.dtype, (leaf,), depth=depth_of([array]))


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """A view without the repeats of broadcasting."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _key(leaf: Any) -> object:
    if is_lazy(leaf):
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
    """The terms over the operands, with the operands' own formulas in their place while those are short."""
    size = Value(np.dtype(bool), shape).size
    plain = [_as_leaf(x) if x.ndim else Formula((), x.dtype, (x,)) for x in operands]
    inlined = [
        formula_of(operand) if is_lazy(operand) and operand.size == size else leaf
        for operand, leaf in zip(operands, plain, strict=True)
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
    """The formula of a slice, which is the same terms on slices of the leaves. `shape` is the slice's."""
    if any(is_lazy(leaf) and leaf.shape != formula.shape for leaf in formula.leaves):
        return None

    def of_leaf(leaf: Any) -> Any:
        if is_lazy(leaf):
            return view(leaf)
        return compact(view(np.broadcast_to(leaf, formula.shape, subok=True))) if leaf.ndim else leaf

    return formula._replace(shape=shape, leaves=tuple(map(of_leaf, formula.leaves)))


def is_writable_by_user(leaf: Any) -> bool:
    """An input in memory, whose later changes a lazy result must not see."""
    return isinstance(leaf, np.ndarray) and type(leaf) is not Snapshot and maps.map_of(leaf) is None


def frozen(formula: Formula) -> Formula:
    leaves = (np.array(leaf).view(Snapshot) if is_writable_by_user(leaf) else leaf for leaf in formula.leaves)
    return formula._replace(leaves=tuple(leaves))
