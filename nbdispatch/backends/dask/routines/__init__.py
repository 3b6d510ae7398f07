"""The reviewed list: the ops that run on a large result in chunks, by NumPy's names for them.

A routine has the parameters that we have checked, and raises `Refusal` for any other form, having written
nothing. A method has its function's routine, unless there is one under `ndarray.NAME`.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.dask import creation, events, large, tables
from nbdispatch.backends.dask.rehearsals import is_array, require
from nbdispatch.backends.dask.routines import (
    counts,
    elementwise,
    indexing,
    joins,
    lanes,
    products,
    quantiles,
    reductions,
    stores,
    views,
)
from nbdispatch.ops.tables import words
from nbdispatch.reasons import Refusal

Routine = Callable[..., Any]

_ALWAYS_IN_C_ORDER = words("compress outer repeat take tensordot")
_IN_NO_KNOWN_ORDER = words("""
    argwhere delete einsum median nanmedian nanpercentile nanquantile percentile quantile take_along_axis
""")
_ADDS = words("add.accumulate add.reduce cumsum diff mean nancumsum nanmean nansum ptp sum trace")
_MULTIPLIES = words("""
    average corrcoef cov cumprod dot einsum gradient inner linalg.norm matmul nancumprod nanprod nanstd nanvar
    outer prod std tensordot var vdot
""")
_signature = cache(inspect.signature)


def call(routine: Routine, /, *args: Any, **kwargs: Any) -> Any:
    try:
        _signature(routine).bind(*args, **kwargs)
    except TypeError:
        raise Refusal(reasons.FORM_NOT_TAKEN("Dask")) from None
    return routine(*args, **kwargs)


def _honour_errstate(name: str, result: Any) -> None:
    """Chunks are combined with floating-point errors ignored, so only the result can tell of them."""
    errors = elementwise.errors_that_raise()
    multiplies = name in _MULTIPLIES or name.startswith("fft.") or ("." in name and name not in _ADDS)
    if errors and (multiplies or name in _ADDS) and getattr(result, "dtype", np.dtype(int)).kind in "fc":
        with np.errstate(all="ignore"):
            if ("under" in errors and multiplies) or not large.computed(np.isfinite(result).all()):
                raise Refusal(reasons.ERRSTATE)


def _new_array(name: str, routine: Routine, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """For a routine whose results share no memory with its operands, however it makes them."""
    is_ordered = all(map(large.in_c_order, AsWritten.of(routine, *args, **kwargs).operands))
    in_c_order = name in _ALWAYS_IN_C_ORDER or (is_ordered and name not in _IN_NO_KNOWN_ORDER)

    def finished(result: Any) -> Any:
        _honour_errstate(name, result)
        return large.copied(result, in_c_order) if large.is_large(result) else result

    with events.ignoring_float_errors():
        made = call(routine, *args, **kwargs)
    result = tuple(map(finished, made)) if isinstance(made, tuple) else finished(made)
    if out is None:
        return result
    (out,) = out if isinstance(out, tuple) else (out,)
    require(is_array(out) and (out.shape, out.dtype) == (np.shape(result), getattr(result, "dtype", None)))
    require(large.is_large(out) or (out.flags.writeable and name != "dot"))
    if out.ndim:
        indexing.assign(out, result)
    else:
        out[...] = large.computed(result)
    return out


def _copy(default: str, a: Any, order: str | None = None, subok: bool = False) -> Any:
    return large.copied(a, (order or default) == "C" or ((order or default) == "K" and large.in_c_order(a)))


def _like(function: Routine, *args: Any, **kwargs: Any) -> Any:
    formula, in_c_order = creation.filled(function, *args, **kwargs)
    return large.of_formula(formula, in_c_order) if formula.shape and formula.value.size else require(False)


def _diag(v: Any, k: int = 0) -> Any:
    require(v.ndim == 2)
    return np.diagonal(v, k)


def _item(a: Any, *index: Any) -> Any:
    require(len(index) == a.ndim and all(isinstance(i, int | np.integer) for i in index))
    return large.computed(a[index]).item()


_NEW = {
    **counts.ROUTINES,
    **indexing.ROUTINES,
    **joins.ROUTINES,
    **lanes.ROUTINES,
    **products.ROUTINES,
    **quantiles.ROUTINES,
    **reductions.ROUTINES,
}
_LISTED: dict[str, Routine] = {
    **{name: partial(_new_array, name, routine) for name, routine in _NEW.items()},
    **{name: partial(_like, getattr(np, name)) for name in tables.FILLS if name.endswith("_like")},
    **elementwise.ROUTINES,
    **stores.ROUTINES,
    **views.ROUTINES,
    "copy": partial(_copy, "K"),
    "ndarray.copy": partial(_copy, "C"),
    "diag": _diag,
    "ndarray.item": _item,
    "ndarray.compress": lambda a, condition, axis=None: np.compress(condition, a, axis),
    "getitem": indexing.getitem,
    "setitem": indexing.setitem,
}
NAMES = frozenset(_LISTED)


def named(name: str) -> Routine | None:
    return _LISTED.get(name) or _LISTED.get(name.removeprefix("ndarray."))


@cache
def of_ufunc(ufunc: np.ufunc, method: str) -> Routine | None:
    if ufunc.signature:
        return _LISTED["matmul"] if ufunc is np.matmul else None
    by_method: dict[str, Routine] = {"reduce": reductions.reduce, "accumulate": lanes.accumulate}
    if method in by_method:
        return partial(_new_array, f"{ufunc.__name__}.{method}", partial(by_method[method], ufunc))
    others: dict[str, Routine] = {
        "__call__": elementwise.ufunc,
        "outer": elementwise.outer,
        "at": indexing.at,
    }
    return partial(others[method], ufunc) if method in others else None


@cache
def of_operator(name: str, function: Routine, in_place: bool) -> Routine | None:
    if name == "matmul":
        return None if in_place else _LISTED[name]
    return partial(elementwise.operate, name, function, in_place)
