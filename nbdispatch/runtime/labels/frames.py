"""Operators and ufuncs on Series and DataFrames whose labels match.

The labels follow a few rules. Whether pandas does with the data just what NumPy does is tried once for each
op and kind of operand, on small samples.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.origins import SILENT, Origin
from nbdispatch.ops.tables import words
from nbdispatch.reasons import Refusal
from nbdispatch.runtime import spellings
from nbdispatch.runtime.labels.base import (
    SCALARS,
    check_dtype,
    function_of,
    trial,
    warning_ufunc,
    with_origin,
)
from nbdispatch.runtime.native import hooks

LIBRARY = "pandas"
_OWN, _ALIGNS = reasons.LIBRARYS_OWN(LIBRARY), reasons.LIBRARY_ALIGNS(LIBRARY)
_PLAIN_NAMES = (str, int, type(None), np.int64, np.str_)
_LOGICAL = words("bitwise_and bitwise_or bitwise_xor")
_EXACT = words("add subtract multiply divide less less_equal equal not_equal greater greater_equal")
_NUMEXPR_SIZE = 1_000_000
"""Above this pandas gives an operator to numexpr, if that is installed."""


@dataclass(slots=True)
class FrameLabels:
    axes: list[Any]
    name: Any
    order: str
    """Of a frame's values in memory."""

    def wrap(self, values: Any) -> Any:
        pandas = sys.modules[LIBRARY]
        if len(self.axes) == 1:
            return pandas.Series(values, self.axes[0], name=self.name, copy=False)
        frame = pandas.DataFrame(values, *self.axes, copy=False)
        frame.index, frame.columns = self.axes
        return frame


class _Kind(NamedTuple):
    """Of an operand that has elements."""

    axes: int  # or 0 for an ndarray
    dtype: str
    order: str


class _Behaviour(NamedTuple):
    spelling: hooks.OpSpelling
    order: str
    shares_axes: list[bool]


def _order(values: Any) -> str:
    return "C" if values.ndim == 1 or values.flags.c_contiguous else "F" if values.flags.f_contiguous else ""


def _taken_apart(operand: Any) -> tuple[Any, FrameLabels | None]:
    kind, pandas = type(operand), sys.modules[LIBRARY]
    if kind in SCALARS:
        return operand, None
    if kind is hooks.Deferred and type(operand.labels) in (FrameLabels, type(None)):
        return operand, operand.labels
    if kind is np.ndarray:
        check_dtype(operand.dtype, LIBRARY)
        return operand, None
    if kind is not pandas.Series and (kind is not pandas.DataFrame or len(operand._mgr.blocks) != 1):
        raise Refusal(reasons.SEVERAL_BLOCKS if kind is pandas.DataFrame else _OWN)
    check_dtype(operand.dtype if kind is pandas.Series else operand._mgr.blocks[0].dtype, LIBRARY)
    values = operand.values
    is_usual = _order(values) and min(values.strides) > 0 and min(values.shape) > 1
    if not is_usual or operand.attrs or not operand.flags.allows_duplicate_labels:
        raise Refusal(_OWN)
    return values, FrameLabels(operand.axes, operand.name if values.ndim == 1 else None, _order(values))


def _are_alike(first: Any, second: Any) -> bool:
    facts = ((getattr(first, name, None), getattr(second, name, None)) for name in ("names", "dtype", "freq"))
    with suppress(TypeError):  # a name is pd.NA
        return first is second or (
            type(first) is type(second) and first.equals(second) and all(a == b for a, b in facts)
        )
    return False


def _sample(kind: Any, value: int) -> tuple[Any, Any]:
    """An operand, and its data."""
    if isinstance(kind, type):
        return kind(value), kind(value)
    pandas = sys.modules[LIBRARY]
    values = np.full((2, 3)[-max(1, kind.axes) :], value, kind.dtype, kind.order)
    axes = [pandas.Index(np.arange(length)) for length in values.shape]
    return FrameLabels(axes, None, "").wrap(values) if kind.axes else values, values


@cache
def _origin(axes: int, count: int) -> Origin:
    return Origin.of(lambda: warning_ufunc(count)(*[_sample(_Kind(axes, "d", "C"), 0)[0]] * count))


def _weakened(spelling: hooks.OpSpelling, operands: Sequence[Any]) -> Sequence[Any]:
    """In arithmetic, pandas takes a NumPy scalar for Python's."""
    operator = spelling.op.operator
    if spelling.operator < 0 or not operator or operator.is_comparison:
        return operands
    return [operand.item() if isinstance(operand, np.number) else operand for operand in operands]


@lru_cache(maxsize=1024)
def _behaviour(written: hooks.OpSpelling, kinds: tuple[Any, ...]) -> _Behaviour | None:
    """None where pandas does something of its own. It takes `np.add` for `+`, and so on."""
    spelling = spellings.operators.get(written.op.name, written)
    axes = max(getattr(kind, "axes", 0) for kind in kinds)
    try:
        with trial(LIBRARY):
            samples, data = zip(*[_sample(kind, 2) for kind in kinds], strict=True)
            theirs, ours = function_of(written)(*samples), function_of(spelling)(*_weakened(spelling, data))
            first = next(sample for sample in samples if type(sample) is type(theirs))
            origin = SILENT if spelling.operator >= 0 else _origin(axes, len(kinds))
    except Refusal:
        return None
    values = theirs.values
    if (values.dtype.char, values.strides, values.tobytes()) != (
        ours.dtype.char,
        ours.strides,
        ours.tobytes(),
    ):
        return None
    shares = [own is given for own, given in zip(theirs.axes, first.axes, strict=True)]
    return _Behaviour(with_origin(spelling, origin), _order(ours), shares)


def _uses_numexpr(size: int) -> bool:
    is_possible = size > _NUMEXPR_SIZE and "numexpr" in sys.modules
    return is_possible and bool(sys.modules[LIBRARY].get_option("compute.use_numexpr"))


def _is_numpys(spelling: hooks.OpSpelling, data: Sequence[Any], labels: list[FrameLabels], size: int) -> bool:
    """The exceptions that depend on values and sizes, which samples do not show."""
    op, types = spelling.op, {each.dtype.char for each in data if type(each) not in SCALARS}
    scalars = [
        each.item() if isinstance(each, np.generic) else each for each in data if type(each) in SCALARS
    ]
    if "F" in types or "D" in types:
        return False
    if op.operator and op.operator.is_comparison and not all(abs(each) < 1e38 for each in scalars):
        return False  # pandas answers for a NaN itself, and lets NumPy warn of a cast
    if op.name in _LOGICAL:
        return types == {"?"} and not scalars
    if op.name in ("floor_divide", "remainder"):  # pandas mends what a zero divisor gives
        return type(data[1]) in SCALARS and data[1] != 0
    if len(labels[0].axes) != len(labels[-1].axes) and op.name not in _EXACT:
        return False
    if op.operator and len(data) == 2 and _uses_numexpr(size):
        return op.name in _EXACT and types in ({"d"}, {"d", "l"}) and not sys.modules["numexpr"].use_vml
    return True


def _name(labels: list[FrameLabels]) -> Any:
    first, last = labels[0].name, labels[-1].name
    if len(labels) > 1 and not (type(first) in _PLAIN_NAMES and type(last) in _PLAIN_NAMES):
        raise Refusal(_OWN)
    return first if len(labels) == 1 or first == last else None


def bare(operand: Any) -> Any:
    """What NumPy sees of it."""
    return _taken_apart(operand)[0]


def size_of(operands: Sequence[Any]) -> int:
    pandas = sys.modules[LIBRARY]
    kinds = pandas.Series, pandas.DataFrame, hooks.Deferred
    return int(max([operand.size for operand in operands if type(operand) in kinds]))


def unwrap(spelling: hooks.OpSpelling, operands: Sequence[Any]) -> hooks.Unwrapped:
    data, found = zip(*map(_taken_apart, operands), strict=True)
    labels = [each for each in found if each]
    widest, values = max([pair for pair in zip(found, data, strict=True) if pair[0]], key=lambda p: p[1].ndim)
    for each, own in zip(found, data, strict=True):
        if each and not all(map(_are_alike, widest.axes[::-1], each.axes[::-1])):
            raise Refusal(_ALIGNS)
        if not each and type(own) not in SCALARS and (own.shape != values.shape or values.ndim > 1):
            raise Refusal(_OWN)
        if type(own) is np.ndarray and own.strides[0] <= 0:
            raise Refusal(_OWN)
    kinds: tuple[Any, ...] = tuple(
        type(own)
        if type(own) in SCALARS
        else _Kind(len(each.axes) if each else 0, own.dtype.char, each.order if each else "C")
        for each, own in zip(found, data, strict=True)
    )
    if not _is_numpys(spelling, data, labels, values.size) or not (behaviour := _behaviour(spelling, kinds)):
        raise Refusal(_OWN)
    axes = [
        axis if shares else axis.view()
        for axis, shares in zip(widest.axes, behaviour.shares_axes, strict=True)
    ]
    return hooks.Unwrapped(
        spelling=behaviour.spelling,
        operands=tuple(_weakened(behaviour.spelling, data)),
        labels=FrameLabels(axes, _name(labels) if len(axes) == 1 else None, behaviour.order),
    )
