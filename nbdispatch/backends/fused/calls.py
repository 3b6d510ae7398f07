"""The engine's own versions of functions that are no kernel, each with the size from which it pays.

One takes the number of threads, and then the arguments of NumPy's function. It refuses whatever it was not
written for, and anything at which NumPy would raise, before it writes to an argument. NumPy then runs the op.
"""

import inspect
from collections.abc import Callable
from contextvars import copy_context
from functools import cache, partial
from typing import Any

import numpy as np

from nbdispatch import costs, reasons
from nbdispatch.backends.base import Names
from nbdispatch.backends.fused import decompositions, draws, fourier, indexing, joins, nans, rows, sorting
from nbdispatch.ops.op import Op
from nbdispatch.ops.registry import find
from nbdispatch.ops.tables import words
from nbdispatch.reasons import Refusal

Functions = dict[str, Callable[..., Any]]


def _of(module: Any, names: str) -> Functions:
    return {name: getattr(module, name) for name in words(names)}


def _with_numpys(function: Callable[..., Any], names: str) -> Functions:
    return {name: partial(function, getattr(np, name)) for name in words(names)}


_SLOW_DRAWS = words("exponential normal randn standard_exponential standard_normal")
_BY_SIZE: dict[int, dict[str, Any]] = {
    costs.SLOW_DRAW_SIZE: {f"random.{name}": draws.DRAWS[name] for name in _SLOW_DRAWS},
    costs.HEAVY_CALL_SIZE: {
        **{f"fft.{name}": function for name, function in fourier.TRANSFORMS.items() if name[0] != "r"},
        **_of(sorting, "median nanmedian"),
        **_with_numpys(sorting.quantile, "percentile quantile"),
        **_of(rows, "argpartition argsort"),
        **{
            f"linalg.{name}": partial(rows.stacked, getattr(np.linalg, name))
            for name in words("cholesky det eigh eigvalsh inv slogdet solve svd")
        },
    },
    costs.CALL_SIZE: {
        **{f"random.{name}": draws.DRAWS[name] for name in draws.DRAWS.keys() - _SLOW_DRAWS},
        **{f"fft.{name}": function for name, function in fourier.TRANSFORMS.items() if name[0] == "r"},
        **_of(indexing, "getitem setitem take"),
        **_of(nans, "nanmean nanstd nansum nanvar"),
        **_of(sorting, "partition sort"),
        "gradient": decompositions.gradient,
    },
    costs.LIGHT_CALL_SIZE: {
        **_of(decompositions, "copy diff outer roll std var"),
        **{f"{op}.outer": partial(decompositions.ufunc_outer, op) for op in ("add", "subtract", "multiply")},
        "linalg.norm": decompositions.norm,
        **_with_numpys(rows.accumulated, "cumprod cumsum"),
        "histogram": rows.histogram,
    },
    costs.SCAN_SIZE: {
        **_of(joins, "column_stack concatenate dstack hstack stack vstack"),
        **_with_numpys(rows.position, "argmax argmin"),
        "bincount": rows.bincount,
        "nanmax": partial(rows.extreme, np.fmax),
        "nanmin": partial(rows.extreme, np.fmin),
    },
}
_FUNCTIONS = {name: function for functions in _BY_SIZE.values() for name, function in functions.items()}


@cache
def sizes() -> dict[Op, int]:
    return {find(name): size for size, functions in _BY_SIZE.items() for name in functions}


def _raising(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """NumPy must do the work again if it is to warn."""
    reported: dict[str, Any] = {kind: "raise" for kind, mode in np.geterr().items() if mode != "ignore"}
    np.seterr(**reported)
    return function(*args, **kwargs)


def run(op: Op, threads: int, /, *args: Any, **kwargs: Any) -> Any:
    """In a context of its own, so that no interrupt can leave its `errstate` behind."""
    try:
        return copy_context().run(_raising, _FUNCTIONS[op.name], threads, *args, **kwargs)
    except FloatingPointError:
        raise Refusal(reasons.FLOAT_ERROR("op")) from None
    except TypeError:  # an argument that the function lacks
        raise Refusal(reasons.NOT_PLAINEST) from None
    except (ValueError, OverflowError, MemoryError):
        raise Refusal(reasons.BAD_VALUES) from None


def parameters(op: Op, names: Names) -> Names | None:
    """Those that the engine's function has, by position or by name."""
    if op.name not in _FUNCTIONS:
        return None
    own = [each for each in inspect.signature(_FUNCTIONS[op.name]).parameters.values()][1:]
    own = [each for each in own if each.name != "generator"]
    if any(each.kind is each.VAR_KEYWORD for each in own):
        return tuple(name for name in names if name != "hermitian")
    required = sum(parameter.default is parameter.empty for parameter in own)
    return (*names[:required], *(parameter.name for parameter in own[required:]))
