"""Composite ops that NumPy lacks. Each takes `backend=` and `fuse=`."""

import math
from typing import Any, NoReturn

import numpy as np

from nbdispatch.numpy._composite import Composite, op
from nbdispatch.ops.guesses import did_you_mean

__all__ = ["gelu", "layer_norm", "log_softmax", "logsumexp", "softmax"]

_Axis = int | tuple[int, ...] | None
_GELU_SCALE = math.sqrt(2 / math.pi)


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}{did_you_mean(name, __all__)}")


def _ext(function: Any) -> Composite:
    return op(function, name=f"ext.{function.__name__}")


@_ext
def softmax(x: Any, axis: _Axis = -1) -> Any:
    """`exp(x)` scaled to sum to 1 along `axis`, without overflow."""
    powers = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return powers / np.sum(powers, axis=axis, keepdims=True)


@_ext
def log_softmax(x: Any, axis: _Axis = -1) -> Any:
    """The logarithm of `softmax`, accurate where that is tiny."""
    top = np.max(x, axis=axis, keepdims=True)
    return x - top - np.log(np.sum(np.exp(x - top), axis=axis, keepdims=True))


@_ext
def logsumexp(x: Any, axis: _Axis = None, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))` along `axis`, without overflow."""
    top = np.max(x, axis=axis, keepdims=True)
    is_finite = np.isfinite(top)
    shift = np.where(is_finite, top, 0)
    total = np.sum(np.exp(x - shift), axis=axis, keepdims=True)
    result = np.where(is_finite, np.log(np.where(is_finite, total, 1)) + shift, top)
    return result if keepdims else np.squeeze(result, axis=axis)[()]


@_ext
def gelu(x: Any) -> Any:
    """The Gaussian error linear unit, in its approximation by `tanh`."""
    return np.multiply(0.5, x) * (1 + np.tanh(_GELU_SCALE * (x + 0.044715 * np.square(x) * x)))


@_ext
def layer_norm(x: Any, scale: Any = 1.0, shift: Any = 0.0, axis: _Axis = -1, eps: float = 1e-5) -> Any:
    """`x` with mean 0 and variance 1 along `axis`, times `scale`, plus `shift`."""
    mean = np.mean(x, axis=axis, keepdims=True)
    variance = np.mean(np.square(x - mean), axis=axis, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps) * scale + shift
