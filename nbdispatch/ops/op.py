"""An op: one thing that NumPy can do to arrays, under NumPy's name for it."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple

import numpy as np

Pairs = tuple[tuple[str, Any], ...]
"""An op's arguments that are not operands, as (name, value) pairs."""
Vjp = Callable[..., Any]
"""From the gradient `g` of a result, the result `y` and the op's arguments: the gradient of one operand."""
CudaByKind = dict[str, str]
"""CUDA source, by the dtype kinds of the first operand. `backends/cupy/formulas.py` fills in its fields."""


class Kind(Enum):
    ELEMENTWISE = "elementwise"  # can be any instruction of a kernel
    REDUCTION = "reduction"  # can be the last instruction of a kernel
    VIEW = "view"  # reads shapes and strides; some copy when no view exists
    CREATION = "creation"
    RANDOM = "random"
    COMPOSITE = "composite"  # made of other ops, by `@nd.op`
    OTHER = "other"


class Operator(NamedTuple):
    symbol: str
    node: type[ast.AST]
    function: Callable[..., Any]
    in_place: Callable[..., Any] | None = None
    """Its augmented assignment. Unary operators and comparisons have none."""

    @property
    def is_comparison(self) -> bool:
        return issubclass(self.node, ast.cmpop)

    @property
    def is_unary(self) -> bool:
        return not self.in_place and not self.is_comparison

    def applied(self, in_place: bool) -> Callable[..., Any]:
        return self.in_place if in_place and self.in_place else self.function

    def method(self, prefix: str = "") -> str:
        """The name of its special method: `__add__`, or with a prefix `__radd__` and `__iadd__`."""
        return f"__{prefix}{self.function.__name__.rstrip('_')}__"


@dataclass(frozen=True, eq=False, kw_only=True)
class Facts:
    """An op's row in `ufuncs.py` or `functions.py`. An op without a row has these defaults."""

    # How it is called
    operator: Operator | None = None
    arity: int = 1  # of a call with operands alone, or 0 if there is none; NumPy's ufuncs tell their own
    size_at: int = 0  # the place of a draw's `size`, after its generator; -1 if each argument is a length
    method: Literal["", "same", "similar", "in place"] = ""
    """How ndarray's method of this name compares. A similar one agrees only for the usual arguments."""

    # What it does
    writes_first: bool = False  # to its first argument
    reads_no_values: bool = False  # of its first argument, only the shape and dtype
    fills: bool = False  # makes an array with one value throughout, or none
    square: bool = False  # makes a matrix whose side is its first argument
    one_result_each: bool = False  # each operand has a result of its own, which may be a view of it
    exports: bool = False  # the data leaves the array
    recordable: bool = True  # not if it touches files, calls back or gives Python objects

    # How it rounds
    exact: str = ""  # the dtype kinds, "f" or "fc", whose bits are the same from every loop and stride
    either_zero: bool = False  # whether it gives 0.0 or -0.0 varies with the processor
    any_order: bool = False  # its `reduce` may combine terms in any order
    spreads_error: bool = False  # from a matrix's largest element to all the others

    # In a kernel
    fusable: bool = True  # False for a ufunc whose loop no kernel may run
    kernel_parameters: str = ""  # those that a kernel takes, if it can hold the op; a ufunc's are filled in
    reduces_with: np.ufunc | None = None
    cost: int = 0  # in additions; by default 1, or that of `exp` for a ufunc that is not exact
    complex_cost: int = 0  # by default `cost`, but at least 2 unless it is exact

    # On a GPU
    cuda: CudaByKind | None = None  # for one element: an expression, or a function of the prelude
    cuda_identity: CudaByKind | None = None  # what `reduce` starts from
    cuda_float16: bool = True  # False if its answers are steps of the type, which float32 cannot stand in for
    cuda_finite: bool = False  # its complex results are NumPy's only where they are finite
    in_cupy: bool = False  # CuPy's function of this name serves, for finite real operands

    # Its gradient
    gradient: Vjp | tuple[Vjp, ...] | None = None  # one for each leading operand
    stepwise: bool = False  # zero wherever it exists


@dataclass(frozen=True, eq=False)
class Op(Facts):
    name: str
    function: Callable[..., Any]
    kind: Kind

    def __repr__(self) -> str:
        return f"<op {self.name}>"
