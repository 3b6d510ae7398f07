"""The distributions of `scipy.stats` on traced values."""

import math
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.autodiff.scipy_linalg import substituted
from nbdispatch.numpy._function import named

_asarray = named("asarray")
_LOG_ROOT_TAU = math.log(math.tau) / 2
Formula = Callable[..., Any]


def _special(name: str, *args: Any) -> Any:
    return getattr(sys.modules["scipy.special"], name)(*args)


def _log_gamma(x: Any) -> Any:
    return _special("gammaln", x)


class _Family(NamedTuple):
    """In its standard form. A formula takes the point and then the shape parameters, all positive."""

    log_density: Formula
    shapes: tuple[str, ...] = ()
    support: tuple[float, float] = -np.inf, np.inf
    others: dict[str, Formula] | None = None


_CONTINUOUS = {
    "norm": _Family(
        lambda z: -(z**2) / 2 - _LOG_ROOT_TAU,
        others={
            "cdf": lambda z: _special("ndtr", z),
            "sf": lambda z: _special("ndtr", -z),
            "logcdf": lambda z: _special("log_ndtr", z),
            "logsf": lambda z: _special("log_ndtr", -z),
        },
    ),
    "t": _Family(
        lambda z, df: (
            _log_gamma((df + 1) / 2)
            - _log_gamma(df / 2)
            - np.log(df * np.pi) / 2
            - (df + 1) / 2 * np.log1p(z * z / df)
        ),
        ("df",),
    ),
    "laplace": _Family(lambda z: -abs(z) - math.log(2)),
    "cauchy": _Family(lambda z: -np.log1p(z * z) - math.log(math.pi)),
    "expon": _Family(lambda z: -z, support=(0, np.inf)),
    "gamma": _Family(lambda z, a: _special("xlogy", a - 1, z) - z - _log_gamma(a), ("a",), (0, np.inf)),
    "lognorm": _Family(
        lambda z, s: -(np.log(z) ** 2) / (2 * s * s) - np.log(s * z) - _LOG_ROOT_TAU,
        ("s",),
        (np.finfo(float).smallest_subnormal, np.inf),
    ),
    "beta": _Family(
        lambda z, a, b: (
            _special("xlogy", a - 1, z) + _special("xlogy", b - 1, 1 - z) - _special("betaln", a, b)
        ),
        ("a", "b"),
        (0, 1),
    ),
}


def _only_where(is_valid: Any, values: Any, otherwise: float) -> Any:
    return values if np.all(is_valid) else np.where(is_valid, values, otherwise)[()]


def _continuous(family: _Family, method: str) -> Formula:
    def at(x: Any, *args: Any, **kwargs: Any) -> Any:
        names = (*family.shapes, "loc", "scale")
        given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, args, strict=False)) | kwargs
        if len(args) > len(names) or set(given) != set(names) or kwargs.keys() & names[: len(args)]:
            raise TypeError(f"the parameters of this distribution are {', '.join(names)}")
        *shapes, loc, scale = (_asarray(given[name], float) for name in names)
        z, is_valid = (_asarray(x, float) - loc) / scale, scale > 0
        for shape in shapes:
            is_valid = is_valid & (shape > 0)
        if method in ("pdf", "logpdf"):
            is_inside = ~((z < family.support[0]) | (z > family.support[1]))
            result = family.log_density(_only_where(is_inside, z, 0.5), *shapes) - np.log(abs(scale))
            result = _only_where(is_inside, result, -np.inf)
            result = np.exp(result) if method == "pdf" else result
        else:
            result = (family.others or {})[method](z)
        return _only_where(is_valid, result, np.nan)

    return at


def _poisson(k: Any, mu: Any, loc: Any = 0) -> Any:
    k, mu = np.asarray(k) - loc, _asarray(mu, float)
    is_count = ~(k < 0) & ~(k > np.floor(k))
    k = np.where(is_count, k, 0)
    result = _only_where(is_count, _special("xlogy", k, mu) - _log_gamma(k + 1) - mu, -np.inf)
    return _only_where(mu >= 0, result, np.nan)


def _multivariate_normal(x: Any, mean: Any = None, cov: Any = 1) -> Any:
    cov = _asarray(cov, float)
    mean = np.zeros(len(cov) if cov.ndim else 1) if mean is None else np.ravel(_asarray(mean, float))
    size, x = len(mean), _asarray(x, float)
    x = x[..., None] if not x.ndim or (x.ndim == 1 and size == 1) else x
    factor = np.linalg.cholesky(cov if cov.ndim == 2 else cov * np.eye(size))
    centred = x - mean
    whitened = substituted(factor, centred.reshape(-1, size).T, True)
    squares = np.sum(whitened * whitened, axis=0).reshape(centred.shape[:-1])
    return np.squeeze(-squares / 2 - np.sum(np.log(np.diagonal(factor))) - size * _LOG_ROOT_TAU)[()]


def _exp_of(formula: Formula) -> Formula:
    return wraps(formula)(lambda *args, **kwargs: np.exp(formula(*args, **kwargs)))


STAND_INS: dict[tuple[str, str], Formula] = {
    **{
        (f"{name}_gen", method): _continuous(family, method)
        for name, family in _CONTINUOUS.items()
        for method in ("pdf", "logpdf", *(family.others or ()))
    },
    ("poisson_gen", "logpmf"): _poisson,
    ("poisson_gen", "pmf"): _exp_of(_poisson),
    ("multivariate_normal_gen", "logpdf"): _multivariate_normal,
    ("multivariate_normal_gen", "pdf"): _exp_of(_multivariate_normal),
}
"""By the name of the distribution's class, and the method's."""


class Frozen:
    """In place of `norm(loc, scale)` with traced parameters."""

    def __init__(self, kind: str, /, *args: Any, **kwargs: Any) -> None:
        self._kind, self.args, self.kwds = kind, args, kwargs

    def __getattr__(self, name: str) -> Formula:
        if name.startswith("_") or (self._kind, name) not in STAND_INS:
            raise AttributeError(f"a distribution with traced parameters has no gradient for {name!r}")
        return lambda x: STAND_INS[self._kind, name](x, *self.args, **self.kwds)
