"""Operators, ufuncs and reductions on DataArrays whose labels match.

xarray itself works out a result's labels, from *shadows*: the operands with one more dimension, of length 0.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.origins import SILENT, Origin
from nbdispatch.ops.tables import words
from nbdispatch.reasons import Refusal
from nbdispatch.runtime.frames import filtered
from nbdispatch.runtime.labels.base import (
    SCALARS,
    check_dtype,
    function_of,
    trial,
    warning_ufunc,
    with_origin,
)
from nbdispatch.runtime.native import hooks

LIBRARY = "xarray"
REDUCTIONS = words("max mean min std sum var")
_OWN, _ALIGNS = reasons.LIBRARYS_OWN(LIBRARY), reasons.LIBRARY_ALIGNS(LIBRARY)
_EMPTY = "nbdispatch's empty dimension"


class ShadowLabels(NamedTuple):
    shadow: Any

    def wrap(self, values: Any) -> Any:
        return self.shadow.reduce(lambda data, axis: values, _EMPTY, keep_attrs=True)


def _labelled(operand: Any) -> Any:
    """The DataArray, or the shadow of one that is deferred. None for a plain operand."""
    kind = type(operand)
    if kind is hooks.Deferred and type(operand.labels) in (ShadowLabels, type(None)):
        return operand.labels and operand.labels.shadow
    if kind is sys.modules[LIBRARY].DataArray:
        return operand
    if kind is np.ndarray:
        check_dtype(operand.dtype, LIBRARY)
    elif kind not in SCALARS:
        raise Refusal(_OWN)
    return None


def _check(array: Any) -> None:
    check_dtype(array.dtype, LIBRARY)
    if array.chunks is not None:
        raise Refusal(_OWN)


def _sizes(arrays: Sequence[Any], least: int) -> dict[Any, int]:
    """Of the result, by dimension."""
    sizes: dict[Any, int] = {}
    pairs = [
        pair for array in arrays for pair in zip(array.dims, array.shape, strict=True) if pair[0] != _EMPTY
    ]
    if any(sizes.setdefault(name, length) != length for name, length in pairs):
        raise Refusal(_ALIGNS)
    if not sizes or prod(sizes.values()) < max(1, least):
        raise Refusal(reasons.SMALL)
    if len(arrays) > 1:
        first, second = (dict(array.xindexes) for array in arrays)
        with trial(LIBRARY):
            if not all(first[name].equals(second[name]) for name in first.keys() & second.keys()):
                raise Refusal(_ALIGNS)
    return sizes


def bare(operand: Any) -> Any:
    """What NumPy sees of it. Data that is still in a file is loaded, as it would be."""
    values = operand.data if _labelled(operand) is operand else operand
    if type(values) not in (np.ndarray, hooks.Deferred, *SCALARS):
        raise Refusal(_OWN)
    return values


def _arranged(values: Any, own: Sequence[Any], dims: list[Any]) -> Any:
    own = [name for name in own if name != _EMPTY]
    if own == dims[len(dims) - len(own) :]:
        return values
    if type(values) is hooks.Deferred:
        raise Refusal(_OWN)
    moved = values.transpose([own.index(name) for name in dims if name in own])
    return moved[tuple(slice(None) if name in own else None for name in dims)]


def _stand_in(operand: Any, array: Any) -> Any:
    if array is None:
        return operand if type(operand) in SCALARS else np.ones(1, operand.dtype)
    return array.expand_dims({_EMPTY: 0}) if array is operand else array


@cache
def _origin(count: int) -> Origin:
    return Origin.of(lambda: warning_ufunc(count)(*[sys.modules[LIBRARY].DataArray(np.zeros(1))] * count))


def unwrap(spelling: hooks.OpSpelling, operands: Sequence[Any], least: int) -> hooks.Unwrapped:
    arrays = list(map(_labelled, operands))
    labelled = [array for array in arrays if array is not None]
    if len(operands) > 2:
        raise Refusal(_OWN)
    sizes = _sizes(labelled, least)
    for array in labelled:
        _check(array)
    dims, shape = list(sizes), tuple(sizes.values())
    for operand, array in zip(operands, arrays, strict=True):
        if (
            array is None
            and type(operand) not in SCALARS
            and not (operand.ndim > 0 and shape[-operand.ndim :] == operand.shape)
        ):
            raise Refusal(_OWN)
        if array is not None and spelling.op.name == "power" and operand.ndim != len(dims):
            raise Refusal(_OWN)  # NumPy's loop depends on how an operand is broadcast
    with trial(LIBRARY):
        shadow = function_of(spelling)(*map(_stand_in, operands, arrays))
        # An operator of NumPy's reaches xarray as a ufunc.
        is_xarrays = spelling.operator >= 0 and (arrays[0] is not None or not hasattr(operands[0], "dtype"))
        origin = SILENT if is_xarrays else _origin(len(operands))
    if (shadow.dims, shadow.shape) != ((_EMPTY, *dims), (0, *shape)):
        raise Refusal(_OWN)
    data = [
        operand if array is None else _arranged(bare(operand), array.dims, dims)
        for operand, array in zip(operands, arrays, strict=True)
    ]
    return hooks.Unwrapped(
        spelling=with_origin(spelling, origin), operands=tuple(data), labels=ShadowLabels(shadow)
    )


@cache
def _is_installed(package: str) -> bool:
    return find_spec(package) is not None


def reduced(
    call: Callable[..., Any], name: str, owner: Any, least: int, dim: Any = None, **options: Any
) -> Any:
    """`owner.mean(dim)` and the like, which for floats are `np.nanmean`."""
    xarray = sys.modules[LIBRARY]
    is_grouped = type(owner) is not xarray.DataArray
    helpers = ("bottleneck", "numbagg", *["flox"] * is_grouped)
    array = owner._obj if is_grouped else owner
    if array.size < max(1, least):
        raise Refusal(reasons.SMALL)
    is_usual = options.keys() <= {"keep_attrs", "skipna", *["ddof"] * (name in ("std", "var"))}
    if (
        not is_usual
        or options.pop("skipna", None) not in (None, True)
        or any(_is_installed(helper) and xarray.get_options()[f"use_{helper}"] for helper in helpers)
        or array.dtype.char not in "fd"
    ):
        raise Refusal(_OWN)
    if (
        not array.variable._in_memory
        or not bare(array).flags.c_contiguous
        or np.geterr()["under"] != "ignore"
    ):
        raise Refusal(_OWN)

    def function(values: Any, axis: Any = None, **ddof: Any) -> Any:
        if axis == ():
            raise Refusal(_OWN)
        with filtered("ignore", None, "Mean of empty|All-NaN|Degrees of freedom"):
            result = call(getattr(np, f"nan{name}"), values, axis=axis, **ddof)
        if not np.isfinite(result).all():  # for which only a slice of NaNs needs no floating-point error
            if not np.array_equal(~np.isfinite(result), np.isnan(values).all(axis)):
                raise Refusal(_OWN)
            getattr(xarray.DataArray([np.nan]), name)()  # some versions warn of it
        return result

    with trial(LIBRARY):
        return owner.reduce(function, dim, **options)
