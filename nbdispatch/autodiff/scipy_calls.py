"""What is called in place of SciPy's functions when an argument is traced.

SciPy converts its operands at once, so only followed code can reach these. Its ufuncs are ops, like NumPy's.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from nbdispatch.autodiff import scipy_linalg, scipy_stats
from nbdispatch.autodiff.rules import NoGradient, untraced
from nbdispatch.autodiff.sampled import trapezoids
from nbdispatch.autodiff.vjps import check_arguments
from nbdispatch.numpy._function import named
from nbdispatch.ops.tables import words

Run = Callable[..., Any]

_asarray = named("asarray")
_TRANSFORMS = [kind + suffix for kind in ("fft", "ifft", "rfft", "irfft") for suffix in ("", "2", "n")]
_METRICS = words("euclidean sqeuclidean cityblock chebyshev cosine")


def _shifted(a: Any, axis: Any, counts: Any = True) -> tuple[Any, Any]:
    """Less the largest element that counts, and that. No result depends on it, so it needs no gradient."""
    top = np.max(np.where(counts, untraced(a), -np.inf), axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    return a - top, top


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    a = np.atleast_1d(_asarray(a))
    if b is None:
        small, top = _shifted(a, axis)
        terms = np.exp(small)
    else:
        small, top = _shifted(a, axis, (b := _asarray(b)) != 0)
        terms = b * np.exp(np.where((b == 0) & (small > np.log(np.finfo(small.dtype).max)), 0, small))
    with np.errstate(divide="ignore"):
        result = np.log(np.sum(terms, axis=axis, keepdims=True)) + top
    return result if keepdims else np.squeeze(result, axis=axis)[()]


def _softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(_shifted(_asarray(x), axis)[0])
    return powers / np.sum(powers, axis=axis, keepdims=True)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    small = _shifted(_asarray(x), axis)[0]
    return small - np.log(np.sum(np.exp(small), axis=axis, keepdims=True))


def _distances(a: Any, b: Any, metric: Any) -> Any:
    """Between the vectors along the last axis."""
    if not isinstance(metric, str) or metric not in _METRICS:
        raise NoGradient("a distance", f"with the metric {metric!r}")
    if metric == "cosine":
        return 1 - np.sum(a * b, axis=-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))
    if metric == "sqeuclidean":
        return np.sum(np.square(a - b), axis=-1)
    return np.linalg.norm(a - b, {"euclidean": None, "cityblock": 1, "chebyshev": np.inf}[metric], axis=-1)


def _points(x: Any) -> Any:
    if (x := _asarray(x, float)).ndim != 2:
        raise ValueError("the points must be a 2-dimensional array")
    return x


def _cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return _distances(a[:, None], b, metric)


def _pdist(X: Any, metric: Any = "euclidean") -> Any:
    points = _points(X)
    first, second = np.triu_indices(len(points), 1)
    return _distances(points[first], points[second], metric)


def _squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    X, convert = _asarray(X), sys.modules["scipy.spatial.distance"].squareform
    if X.ndim != 1:
        convert(np.array(untraced(X)), force, checks)  # for its errors
        return X[np.triu_indices(len(X), 1)]
    return np.pad(X, (1, 0))[convert(np.arange(1, len(X) + 1), force)]


def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    if initial not in (None, 0):
        raise ValueError("`initial` must be `None` or `0`.")
    totals = np.cumsum(trapezoids(y, x, dx, axis), -1)
    if initial is not None:
        totals = np.pad(totals, [(0, 0)] * (totals.ndim - 1) + [(1, 0)])
    return np.moveaxis(totals, -1, axis)


def _convolve(in1: Any, in2: Any, mode: Any = "full", method: str = "auto") -> Any:
    a, b = _asarray(in1), _asarray(in2)
    if (a.ndim, b.ndim) != (1, 1):
        raise NoGradient("scipy.signal.convolve", "for more than one dimension")
    if mode != "same":
        return np.convolve(a, b, mode)
    return np.convolve(a, b)[(len(b) - 1) // 2 :][: len(a)]


def _transform(name: str) -> Run:
    def along_one(x: Any, n: Any = None, axis: int = -1, norm: Any = None, *, workers: Any = None) -> Any:
        return named(f"fft.{name}")(x, n, axis, norm)

    def along_several(
        x: Any, s: Any = None, axes: Any = None, norm: Any = None, *, workers: Any = None
    ) -> Any:
        return named(f"fft.{name}")(x, s, (-2, -1) if axes is None and name[-1] == "2" else axes, norm)

    return along_one if name.endswith("fft") else along_several


FUNCTIONS: dict[str, dict[str, Run]] = {
    "scipy.linalg": scipy_linalg.STAND_INS,
    "scipy.special": {"logsumexp": _logsumexp, "softmax": _softmax, "log_softmax": _log_softmax},
    "scipy.spatial.distance": {"cdist": _cdist, "pdist": _pdist, "squareform": _squareform},
    "scipy.integrate": {
        "trapezoid": lambda y, x=None, dx=1.0, axis=-1: trapezoids(y, x, dx, axis).sum(-1),
        "cumulative_trapezoid": _cumulative_trapezoid,
    },
    "scipy.signal": {
        "convolve": _convolve,
        "fftconvolve": lambda in1, in2, mode="full": _convolve(in1, in2, mode),
    },
    "scipy.fft": {
        **{name: _transform(name) for name in _TRANSFORMS},
        "fftshift": lambda x, axes=None: named("fft.fftshift")(x, axes),
        "ifftshift": lambda x, axes=None: named("fft.ifftshift")(x, axes),
    },
}


def _checked(name: str, stand_in: Run, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    check_arguments(name, stand_in, len(args), tuple(kwargs))
    return stand_in(*args, **kwargs)


def _is_scipys(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("scipy.")


def for_function(function: Any) -> Run | None:
    if not _is_scipys(function):
        return None
    name = getattr(function, "__name__", "")
    for module, stand_ins in FUNCTIONS.items():
        if name in stand_ins and getattr(sys.modules.get(module), name, None) is function:
            return partial(_checked, f"{module}.{name}", stand_ins[name])
    kind = type(function).__name__
    return partial(scipy_stats.Frozen, kind) if any(kind == own for own, _ in scipy_stats.STAND_INS) else None


def for_method(method: MethodType) -> Run | None:
    """Of a distribution, or of a sparse matrix."""
    owner: Any = method.__self__
    name = getattr(method.__func__, "__name__", "")
    if not _is_scipys(type(owner)):
        return None
    if scipy_linalg.is_sparse(owner):
        return partial(scipy_linalg.product, owner) if name == "dot" else None
    if stand_in := scipy_stats.STAND_INS.get(((kind := type(owner).__name__), name)):
        return partial(_checked, f"{kind.removesuffix('_gen')}.{name}", stand_in)
    if kind == "multivariate_normal_frozen" and name in ("pdf", "logpdf"):
        return getattr(scipy_stats.Frozen("multivariate_normal_gen", owner.mean, owner.cov), name)  # type: ignore[no-any-return]
    if (kind := type(getattr(owner, "dist", None)).__name__, name) in scipy_stats.STAND_INS:
        return getattr(scipy_stats.Frozen(kind, *owner.args, **owner.kwds), name)  # type: ignore[no-any-return]
    return None
