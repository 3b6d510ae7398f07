"""Which loop NumPy runs for an elementwise op or a reduction, given the types of its operands."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.op import Kind, Op, Pairs
from nbdispatch.ops.registry import of_ufunc
from nbdispatch.reasons import Refusal

DType = np.dtype[Any]


class _UfuncFinder(np.ndarray):
    def __array_ufunc__(self, ufunc: np.ufunc, *args: Any, **kwargs: Any) -> np.ufunc:
        return ufunc


CLIP: np.ufunc = np.clip(_UfuncFinder(1), 0.0, 1.0)  # type: ignore[assignment]
"""It has no public name."""
BUFFER_SIZE = 8192
"""NumPy's default, in elements. It sets the order of some sums."""

_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)


class Operand(NamedTuple):
    type: DType | type
    """A dtype, or the class of a Python scalar, which adapts to the other operands."""
    is_scalar: bool


class Loop(NamedTuple):
    ufunc: np.ufunc | None
    dtypes: tuple[DType, ...]
    """For the operands that the loop reads: `x ** 2` reads one."""
    result: DType


def depends_on_strides(ufunc: np.ufunc, dtype: DType) -> bool:
    """Whether a reversed or overlapping operand can make NumPy pick a loop with other last bits."""
    return dtype.kind in "fc" and dtype.kind not in of_ufunc(ufunc).exact


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "biufc" and dtype.char not in "gG" and dtype.isnative


def scalar_limits(dtype: DType, source: DType | type) -> tuple[float, float] | None:
    """The values of a scalar that become `dtype` with no error, no warning and one rounding."""
    if not isinstance(source, type):
        return None
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    largest = math.inf if dtype.kind == "b" else float(np.finfo(dtype).max)
    if source is int:
        largest = min(largest, 2.0**53)
    return (-largest, largest) if largest < 1e308 else None


class _Spy(np.ndarray[Any, Any]):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return ufunc, inputs[0].dtype


def _power_shortcut(base: DType, exponent: object) -> np.ufunc:
    """The ufunc behind `array ** exponent`, which differs between NumPy's versions."""
    if isinstance(exponent, np.bool):  # at which older NumPy warns
        raise Refusal(reasons.BOOL_EXPONENT)
    seen: Any = operator.pow(np.ones(2, base).view(_Spy), exponent)
    if not isinstance(seen, tuple) or seen[1] != base or seen[0].__name__.startswith("_"):
        raise Refusal(reasons.POWER_SHORTCUT)
    ufunc: np.ufunc = seen[0]
    return ufunc


def _ufunc_loop(ufunc: np.ufunc, operands: tuple[Operand, ...], target: DType | None) -> Loop:
    *dtypes, result = ufunc.resolve_dtypes((*(operand.type for operand in operands[: ufunc.nin]), target))
    if ufunc is np.power and result.kind == "i" and not operands[1].is_scalar:
        exponent = operands[1].type
        if isinstance(exponent, np.dtype) and exponent.kind == "i":
            raise Refusal(reasons.INTEGER_EXPONENTS)
    if ufunc in _ORDERINGS and dtypes[0].kind == "c" and operands[0].is_scalar:
        raise Refusal(reasons.COMPLEX_COMPARISON)
    return Loop(ufunc, tuple(dtypes), result)


def _cast_loop(source: DType | type, dtype: DType) -> Loop:
    if np.dtype(source).kind == "c" and dtype.kind not in "cb":
        raise Refusal(reasons.CAST_WARNS)
    return Loop(None, (dtype,), dtype)


def _resolve(
    op: Op, attrs: Pairs, operands: tuple[Operand, ...], target: DType | None, exponent: object
) -> Loop:
    first = operands[0].type
    if op.kind is Kind.REDUCTION:
        dtype = op.function(np.ones(1, first)).dtype
        return Loop(op.reduces_with, (dtype,), dtype)
    if op.name in ("astype", "setitem"):
        return _cast_loop(first, dict(attrs)["dtype"] if target is None else target)
    if op.name in ("where", "clip") and operands[0].is_scalar:
        raise Refusal(reasons.SCALAR_FIRST)
    if op.name == "where":
        common = np.result_type(*(o.type(0) if isinstance(o.type, type) else o.type for o in operands[1:]))
        return Loop(None, (np.dtype(bool), common, common), common)
    if op.name == "clip":
        return _ufunc_loop(dict(attrs).get("ufunc", CLIP), operands, target)
    assert isinstance(op.function, np.ufunc)
    if op.name.startswith("special.") and not op.fusable:
        raise Refusal(reasons.SPECIAL_WARNS)
    ufunc = op.function if exponent is None else _power_shortcut(np.dtype(first), exponent)
    return _ufunc_loop(ufunc, operands, target)


def resolve(
    op: Op, attrs: Pairs, operands: tuple[Operand, ...], target: DType | None, exponent: object
) -> Loop:
    """`target` is the dtype of the array stored into. `exponent` is the scalar of a `**`, or None."""
    try:
        loop = _resolve(op, attrs, operands, target, exponent)
    except (TypeError, ValueError):
        raise Refusal(reasons.BAD_DTYPES) from None
    if not all(map(is_supported, (*loop.dtypes, loop.result))):
        raise Refusal(reasons.UNUSUAL_DTYPE)
    return loop
