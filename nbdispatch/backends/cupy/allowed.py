"""The allow-list for `call`: each op with the arguments it takes, its guards and how it runs.

A key may name several ops.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nbdispatch.backends.cupy import guards, lowerings, routines
from nbdispatch.backends.cupy.expressions import Store, reduced
from nbdispatch.backends.cupy.guards import Guard, Need, arrays, axes, one_of, scalars
from nbdispatch.ops import tables
from nbdispatch.ops.registry import registry
from nbdispatch.ops.signatures import ufunc_operands
from nbdispatch.program.ir import DType

INTEGER = "bBhHiIlLqQ"
FLOAT = "fd"
ORDERED = INTEGER + FLOAT
REAL = "?" + ORDERED
NUMBER = ORDERED + "FD"
NOT_HALF = "?" + NUMBER
ANY = NOT_HALF + "e"


@dataclass(frozen=True)
class Permit:
    """The terms on which the GPU takes an op. A parameter that is not listed must be left at its default."""

    operands: str
    """Those that may be arrays. By default CuPy gets them by position, or by name if they end in `=`."""
    options: str = ""
    dtypes: str = ANY
    """Which the operands may have, as NumPy's one-letter codes."""
    checks: tuple[Need | Guard, ...] = ()
    lower: lowerings.Lowering | None = None
    """Tried first. CuPy runs the op if there is none, or if it returns None."""
    routine: routines.Routine | None = None
    common: Callable[..., DType] | None = None
    """From the operands' dtypes, the one to which they are all cast for CuPy."""
    lengths: str = ""
    """The options that are lengths of axes, which shrink with the arrays in a rehearsal."""
    signature: Callable[..., None] | None = None
    """Has the op's parameters, where NumPy gives none before 2.4, or Python calls them a, b and c."""
    sorts: bool = False
    """Whether CuPy or a guard does."""

    @property
    def operand_names(self) -> list[str]:
        return self.operands.replace("=", "").split()


def _double(*dtypes: DType) -> DType:
    return np.result_type(np.float64, *dtypes)


def _inexact(*dtypes: DType) -> DType:
    return np.result_type(1.0, *dtypes)


def _first(*dtypes: DType) -> DType:
    return dtypes[0]


def _reductions(names: str, row: Permit) -> dict[str, Permit]:
    return {name: replace(row, lower=partial(lowerings.reduction, name)) for name in names.split()}


_OUTER_METHOD = Permit("A B", checks=(arrays("A B"),), signature=lambda A, B, /, **rest: None)
_REDUCE_METHOD = Permit(
    "array",
    "axis dtype keepdims",
    signature=lambda array, /, axis=0, dtype=None, out=None, keepdims=False, **rest: None,
)


def _ufunc_rows() -> Iterator[tuple[str, Permit]]:
    for name, facts in tables.UFUNCS.items():
        op = registry.get(name) if "." not in name else None  # SciPy may not have been imported
        operands = ufunc_operands((op or facts).arity)
        if facts.in_cupy:
            yield name, Permit(operands, dtypes=REAL, checks=(guards.FINITE,), common=_double)
        if facts.cuda:
            yield name, Permit(operands, "dtype" if op else "", lower=partial(lowerings.elementwise, name))
        if facts.cuda and op and op.arity == 2:
            yield f"{name}.outer", replace(_OUTER_METHOD, lower=partial(lowerings.outer, op.function))
        if facts.cuda_identity and op:
            yield f"{name}.reduce", replace(_REDUCE_METHOD, lower=partial(lowerings.reduce, op.function))


UFUNCS = {
    **dict(_ufunc_rows()),
    "divmod": Permit("x1 x2", lower=lowerings.divmod_),
    "modf": Permit("x", dtypes=FLOAT, lower=lowerings.modf),
    "frexp": Permit("x", dtypes="d", checks=(guards.FINITE,)),
}

_CLOSE = Permit("a b", "rtol atol equal_nan", checks=(scalars("rtol atol"), guards.LAID_ALIKE))
_ROUNDABLE = Need(
    "the GPU does not round to this many places",
    lambda g: (-22 if g["a"].dtype.kind == "f" else 0) <= g.get("decimals", 0) <= 22,
)
ELEMENTWISE = {
    "where": Permit(
        "condition x y", lower=lowerings.choice, routine=lambda cupy, condition: cupy.nonzero(condition)
    ),
    "select": Permit(
        "condlist choicelist default",
        checks=(guards.sequence("condlist"), guards.sequence("choicelist")),
        lower=lowerings.select,
    ),
    "clip": Permit("a a_min a_max min max", checks=(arrays("a"),), lower=lowerings.clip),
    "round": Permit("a", "decimals", ORDERED + "e", (_ROUNDABLE,), lowerings.round_),
    "fix": Permit("x", lower=lambda x: np.trunc(x)),
    "isposinf": Permit("x", lower=lambda x: x == math.inf),
    "isneginf": Permit("x", lower=lambda x: x == -math.inf),
    "iscomplex": Permit("x", lower=lowerings.is_complex),
    "isreal": Permit("x", lower=lowerings.is_real),
    "angle": Permit("z", "deg", lower=lowerings.angle),
    "sinc": Permit("x", dtypes=ORDERED, lower=lowerings.sinc),
    "nan_to_num": Permit(
        "x", "nan posinf neginf", REAL + "e", (scalars("nan posinf neginf"),), lowerings.nan_to_num
    ),
    "isclose": replace(_CLOSE, lower=lowerings.isclose),
    "allclose": replace(_CLOSE, lower=lowerings.allclose),
    "array_equal": Permit("a1 a2", "equal_nan", ANY, (guards.same_shape("a1", "a2"),), lowerings.array_equal),
    "diff": Permit("a", "n axis", checks=(one_of("n", 1, 2, 3),), lower=lowerings.diff),
    "ediff1d": Permit("ary", checks=(axes("ary", 1),), lower=lambda ary: lowerings.diff(ary)),
    "gradient": Permit(
        "f",
        "varargs axis edge_order",
        NUMBER,
        (Need("the GPU takes only even spacing", lambda g: all(map(np.isscalar, g.get("varargs", ())))),),
        routine=routines.gradient,
    ),
}

_NEW = Permit("", "shape dtype order", lengths="shape", lower=lowerings.filled)
_LIKE = Permit("a", "dtype order", checks=(arrays("a"),), lower=lowerings.filled)
CREATION = {
    "zeros empty": _NEW,
    "ones": replace(_NEW, lower=partial(lowerings.filled, fill_value=1)),
    "full": replace(_NEW, operands="fill_value"),
    "zeros_like": _LIKE,
    "ones_like": replace(_LIKE, lower=partial(lowerings.filled, fill_value=1)),
    "full_like": replace(_LIKE, operands="a fill_value"),
    "empty_like": replace(_LIKE, operands="prototype", checks=(arrays("prototype"),)),
    "identity": Permit("", "n dtype", lengths="n"),
    "eye tri": Permit("", "N M k dtype", lengths="N M"),
    "meshgrid": Permit(
        "xi",
        "indexing sparse",
        checks=(Need("a coordinate is not a flat array", lambda g: all(np.ndim(x) == 1 for x in g["xi"])),),
        routine=lambda cupy, xi, **rest: cupy.meshgrid(*xi, **rest),
    ),
    "copy": Permit("a", "order", lower=lowerings.copy),
    "astype": Permit("x", "dtype copy", lower=lowerings.copy),
    "ascontiguousarray asfortranarray": Permit("a", "dtype", lower=lowerings.copy),
    "array": Permit(
        "object",
        "dtype order",
        checks=(guards.STACKABLE,),
        lower=lowerings.copy,
        routine=lambda cupy, object: cupy.stack(object),
    ),
}

_FIRST_AXIS = Permit("array", "axis", NUMBER, signature=lambda array, /, axis=0, dtype=None, out=None: None)
_SPREAD = Permit("a", "axis ddof keepdims", NUMBER, (one_of("ddof", 0, 1, 2),), common=_inexact)
_QUANTILE = Permit("a", "q axis", ORDERED, (guards.FINITE,), common=_inexact, sorts=True)
_SCAN = Permit("a", "axis", NOT_HALF)
_CUMULATIVE = Permit("x", "axis include_initial", NOT_HALF)
_ONLY_NUMBERS = (guards.ENOUGH_NUMBERS, guards.NO_INFINITY)
_OBSERVED = Need(
    "there is only one observation", lambda g: all(g[n].shape[0] > 1 for n in ("m", "x", "y") if n in g)
)
_COUNTED_BINS = Need("the bins are chosen by a rule", lambda g: not isinstance(g.get("bins"), str))
REDUCTIONS = {
    **_reductions("sum prod nansum nanprod mean", Permit("a", "axis dtype keepdims")),
    **_reductions("min max any all", Permit("a", "axis keepdims")),
    **_reductions("nanmin nanmax", Permit("a", "axis keepdims", REAL, (guards.ENOUGH_NUMBERS,))),
    "count_nonzero": Permit("a", "axis keepdims", lower=lowerings.count_nonzero),
    "trace": Permit("a", "offset dtype", checks=(axes("a", 2),), lower=lowerings.trace),
    "ptp": Permit("a", "axis keepdims", ORDERED),
    "var std": _SPREAD,
    "nanvar nanstd": replace(_SPREAD, dtypes=ORDERED, checks=(*_SPREAD.checks, *_ONLY_NUMBERS)),
    "nanmean": Permit("a", "axis keepdims", ORDERED, (guards.ENOUGH_NUMBERS,), common=_inexact),
    "argmin argmax": Permit("a", "axis keepdims", REAL, (guards.NO_NAN,)),
    "nanargmin nanargmax": Permit("a", "axis keepdims", ORDERED, _ONLY_NUMBERS),
    "median": Permit("a", "axis keepdims", ORDERED, (guards.NO_NAN,), common=_inexact, sorts=True),
    # NumPy has another method for long axes, which lays a result with several axes out differently.
    "nanmedian": Permit("a", "axis", ORDERED, (axes("a", 1, 2), *_ONLY_NUMBERS), common=_inexact, sorts=True),
    "quantile": replace(_QUANTILE, routine=partial(routines.quantile, whole=1)),
    "percentile": replace(_QUANTILE, routine=partial(routines.quantile, whole=100)),
    "average": Permit("a weights=", "axis keepdims", NOT_HALF, (scalars("axis"), guards.LAID_ALIKE)),
    "trapezoid": Permit("y x=", "dx axis", FLOAT + "FD", (scalars("dx"), guards.LAID_ALIKE)),
    "cov": Permit("m y=", "rowvar bias ddof", NOT_HALF, (_OBSERVED, guards.FULL_PRECISION)),
    "corrcoef": Permit("x y=", "rowvar", ORDERED, (_OBSERVED, guards.FINITE, guards.FULL_PRECISION)),
    "bincount": Permit("x weights=", "minlength", ORDERED, routine=routines.bincount),
    "histogram": Permit(
        "a", "bins range", ORDERED, (_COUNTED_BINS, guards.FINITE), routine=routines.histogram
    ),
    "cumsum cumprod": _SCAN,
    "nancumsum nancumprod": replace(_SCAN, dtypes=ORDERED),
    "cumulative_sum": replace(_CUMULATIVE, routine=partial(routines.cumulative, "cumsum", 0)),
    "cumulative_prod": replace(_CUMULATIVE, routine=partial(routines.cumulative, "cumprod", 1)),
    "add.accumulate": replace(_FIRST_AXIS, routine=lambda cupy, array, axis=0: cupy.cumsum(array, axis)),
    "multiply.accumulate": replace(
        _FIRST_AXIS, routine=lambda cupy, array, axis=0: cupy.cumprod(array, axis)
    ),
}

_SEARCH = Permit("", dtypes=ORDERED, checks=(guards.EXACT_INTEGERS, guards.NO_NAN), common=np.result_type)
_UNIQUE = Permit("x", dtypes=ORDERED, checks=(guards.NO_NAN,), sorts=True)
SORTING = {
    "sort": Permit(
        "a", "axis kind stable", ORDERED, routine=lambda cupy, a, axis=-1, **_: cupy.sort(a, axis), sorts=True
    ),
    "argsort": Permit(
        "a",
        "axis kind stable",
        ORDERED,
        (guards.FREE_OF_TIES,),
        routine=lambda cupy, a, axis=-1, **_: cupy.argsort(a, axis),
        sorts=True,
    ),
    "lexsort": Permit(
        "keys",
        dtypes=ORDERED,
        checks=(guards.UNIFORM_KEYS,),
        routine=routines.lexsort,
        sorts=True,
    ),
    "searchsorted": replace(
        _SEARCH, operands="a v", options="side", checks=(*_SEARCH.checks, guards.ascending("a"))
    ),
    "digitize": replace(
        _SEARCH, operands="x bins", options="right", checks=(*_SEARCH.checks, guards.ascending("bins"))
    ),
    "interp": Permit(
        "x xp fp",
        "left right",
        ORDERED,
        (arrays("x"), guards.FINITE, guards.ascending("xp", strictly=True)),
        routine=routines.interp,
        common=_double,
    ),
    "isin": replace(_SEARCH, operands="element test_elements", options="invert", sorts=True),
    "intersect1d union1d setdiff1d setxor1d": replace(_SEARCH, operands="ar1 ar2", sorts=True),
    "unique": replace(_UNIQUE, operands="ar", options="return_index return_inverse return_counts"),
    "unique_counts": replace(_UNIQUE, routine=routines.unique(return_counts=True)),
    "unique_inverse": replace(_UNIQUE, routine=routines.unique(return_inverse=True)),
    "unique_all": replace(
        _UNIQUE, routine=routines.unique(return_index=True, return_inverse=True, return_counts=True)
    ),
    "nonzero flatnonzero argwhere": Permit("a"),
}

_JOIN = Permit("arrays", "axis", checks=(guards.sequence("arrays"),))
SHAPES = {
    "stack": _JOIN,
    "concatenate": replace(
        _JOIN, signature=lambda arrays, /, axis=0, out=None, *, dtype=None, casting="same_kind": None
    ),
    "vstack hstack dstack column_stack": Permit("tup", checks=(guards.sequence("tup"),)),
    "append": Permit("arr values", "axis"),
    "flatten": Permit("self", routine=lambda cupy, self: self.flatten()),
    "ravel": Permit("a", routine=lambda cupy, a: a.flatten()),
    "roll": Permit("a", "shift axis"),
    "tile": Permit("A", "reps"),
    "repeat": Permit("a", "repeats axis", checks=(scalars("repeats"),)),
    "pad": Permit(
        "array",
        "pad_width mode constant_values",
        checks=(one_of("mode", "constant", "edge", "reflect", "symmetric", "wrap"), guards.PLAIN_PADDING),
        routine=routines.pad,
    ),
    "tril triu": Permit("m", "k", checks=(axes("m", 2, 3, 4),)),
    "diag diagflat": Permit("v", "k"),
}

_SCATTER = (guards.MASK_ALONE, guards.DISTINCT_TARGET, guards.IN_RANGE, guards.APART)
INDEXING = {
    "getitem": Permit(
        "array index",
        checks=(guards.MASK_ALONE, guards.IN_RANGE),
        routine=lambda cupy, array, index: array[index],
        signature=lambda array, index, /: None,
    ),
    "take": Permit("a indices", "axis", checks=(guards.INTEGER_INDICES, guards.indices_within("a", None))),
    "take_along_axis": Permit(
        "arr indices",
        "axis",
        checks=(guards.INTEGER_INDICES, guards.indices_within("arr", -1)),
        routine=lambda cupy, arr, indices, axis=-1: cupy.take_along_axis(arr, indices, axis),
    ),
    "compress": Permit("condition a", "axis", checks=(axes("condition", 1), guards.FULL_CONDITION)),
    "extract": Permit("condition arr", checks=(guards.same_shape("condition", "arr"),)),
    "setitem": Permit(
        "array index value",
        checks=(*_SCATTER, guards.SAFE_STORE, guards.NEVER_REPEATS, guards.FILLS_MASK),
        lower=lowerings.setitem,
        routine=routines.setitem,
        sorts=True,
        common=_first,
        signature=lambda array, index, value, /: None,
    ),
    "add.at": Permit(
        "array index value",
        dtypes="iIlLfd",
        checks=(guards.PLAIN_SCATTER, *_SCATTER),
        routine=routines.add_at,
        common=_first,
        signature=lambda array, index, value, /: None,
    ),
    "fill": Permit("self value", checks=(scalars("value"),), lower=lambda self, value: Store(self, value)),
    "copyto": Permit("dst src where", "casting", lower=lowerings.copyto),
    "putmask": Permit(
        "a mask values", checks=(scalars("values"), guards.same_shape("a", "mask")), lower=lowerings.putmask
    ),
    "fill_diagonal": Permit("a val", checks=(axes("a", 2), scalars("val")), lower=lowerings.fill_diagonal),
}

_PRODUCT = Permit("a b", dtypes=NUMBER, checks=(guards.FULL_PRECISION,), common=np.result_type)
_MATMUL = replace(_PRODUCT, operands="x1 x2", routine=lambda cupy, x1, x2: cupy.matmul(x1, x2))
_OUTER = partial(lowerings.outer, np.multiply)
# NumPy solves in double precision whatever it is given.
_SOLVER = Permit("a", dtypes=NUMBER, checks=(guards.FINITE,), common=_double)
_RANKED = replace(_SOLVER, dtypes=INTEGER + "dD")
LINEAR_ALGEBRA = {
    "dot vdot inner": _PRODUCT,
    "matmul linalg.matmul": _MATMUL,
    "tensordot": replace(_PRODUCT, options="axes"),
    "linalg.tensordot": replace(
        _PRODUCT,
        operands="x1 x2",
        options="axes",
        routine=lambda cupy, x1, x2, axes=2: cupy.tensordot(x1, x2, axes),
    ),
    "matvec": Permit("x1 x2", dtypes=NUMBER, lower=lambda x1, x2: reduced(np.add, x1 * x2[..., None, :], -1)),
    "vecmat": Permit("x1 x2", dtypes=ORDERED, lower=lambda x1, x2: reduced(np.add, x1[..., None] * x2, -2)),
    "linalg.trace": Permit(
        "x", "offset", checks=(axes("x", 2),), lower=lambda x, offset=0: lowerings.trace(x, offset)
    ),
    "linalg.matrix_norm": Permit(
        "x", "keepdims", NUMBER, routine=lambda cupy, x, **rest: cupy.linalg.norm(x, axis=(-2, -1), **rest)
    ),
    "kron": replace(_PRODUCT, checks=(arrays("a b"),)),
    "cross": replace(_PRODUCT, checks=(guards.THREE_VECTORS,)),
    "einsum": replace(
        _PRODUCT,
        operands="operands",
        checks=(guards.SUBSCRIPTS_FIRST, guards.FULL_PRECISION),
        routine=lambda cupy, operands: cupy.einsum(*operands),
    ),
    "outer": Permit("a b", checks=(axes("a b", 1),), lower=_OUTER),
    "linalg.outer": Permit("x1 x2", checks=(axes("x1 x2", 1),), lower=_OUTER),
    "vecdot linalg.vecdot": Permit("x1 x2", dtypes=NUMBER, lower=lowerings.vecdot),
    "linalg.norm": Permit("x", "ord axis keepdims", NUMBER, (guards.PLAIN_NORM,)),
    "linalg.inv linalg.det linalg.slogdet linalg.cholesky": _SOLVER,
    "linalg.eigvalsh": replace(_SOLVER, options="UPLO"),
    "linalg.solve": replace(_SOLVER, operands="a b", checks=(guards.SOLVABLE, guards.FINITE)),
    "linalg.svd": replace(
        _SOLVER,
        options="full_matrices compute_uv",
        checks=(
            Need("singular vectors are not unique", lambda g: not g.get("compute_uv", True)),
            guards.FINITE,
        ),
    ),
    "linalg.svdvals": replace(
        _SOLVER, operands="x", routine=lambda cupy, x: cupy.linalg.svd(x, compute_uv=False)
    ),
    "linalg.pinv": replace(_RANKED, options="rcond", checks=(scalars("rcond"), guards.FINITE)),
    "linalg.lstsq": replace(_RANKED, operands="a b", options="rcond"),
    "linalg.matrix_rank": replace(
        _RANKED, operands="A", options="tol", checks=(scalars("tol"), guards.FINITE)
    ),
    "linalg.cond": replace(_RANKED, operands="x"),
    "linalg.matrix_power": Permit(
        "a",
        "n",
        NUMBER,
        (Need("the power is negative", lambda g: g["n"] >= 0), guards.FULL_PRECISION),
        routine=lambda cupy, a, n: cupy.linalg.matrix_power(a, int(n)),
    ),
}

_FFT = Permit("a", "n axis norm", NOT_HALF, common=_inexact)
_FFTN = replace(_FFT, options="s axes norm", checks=(guards.PLAIN_TRANSFORM,))
FOURIER = {
    "fft.fft fft.ifft": _FFT,
    "fft.fft2 fft.ifft2 fft.fftn fft.ifftn": _FFTN,
    **{f"fft.{name}": replace(_FFT, routine=partial(routines.of_real, name)) for name in ("rfft", "ihfft")},
    **{f"fft.{name}": replace(_FFTN, routine=partial(routines.of_real, name)) for name in ("rfft2", "rfftn")},
    "fft.irfft": replace(_FFT, routine=partial(routines.real_inverse, "irfft")),
    "fft.hfft": replace(_FFT, routine=partial(routines.real_inverse, "hfft")),
    "fft.irfft2": replace(_FFTN, routine=partial(routines.irfftn, axes=(-2, -1))),
    "fft.irfftn": replace(_FFTN, routine=routines.irfftn),
    "fft.fftshift fft.ifftshift": Permit("x", "axes"),
}

ROWS = tables.by_name(
    UFUNCS | ELEMENTWISE | CREATION | REDUCTIONS | SORTING | SHAPES | INDEXING | LINEAR_ALGEBRA | FOURIER
)
