"""Gradient rules for Fourier transforms. One over several axes is a transform over each in turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbdispatch.autodiff.indexing import scattered
from nbdispatch.autodiff.reductions import along
from nbdispatch.autodiff.rules import Decompositions, GradientRules
from nbdispatch.numpy._function import named

_INVERSE_NORM: dict[Any, Any] = {
    None: "forward",
    "backward": "forward",
    "ortho": "ortho",
    "forward": "backward",
}


def _resized(g: Any, a: Any, axis: int) -> Any:
    """Undo the padding or cutting that `n` asked for."""
    axis %= a.ndim
    if g.shape[axis] >= a.shape[axis]:
        return g[along(axis, slice(a.shape[axis]))]
    return scattered(g, along(axis, slice(g.shape[axis])), a.shape)


def _complex(name: str) -> Callable[..., Any]:
    """The matrix of the transform is its own transpose."""
    return lambda g, y, a, n=None, axis=-1, norm=None: _resized(named(name)(g, None, axis, norm), a, axis)


def _rfft(g: Any, y: Any, a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    return _resized(np.fft.fft(g, a.shape[axis] if n is None else n, axis, norm).real, a, axis)


def _irfft(g: Any, y: Any, a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """Each frequency but the first, and the last of an even length, also stands for its mirror image."""
    length = g.shape[axis]
    counts = np.ones(length // 2 + 1, g.dtype)
    counts[1 : (length + 1) // 2] = 2
    spectrum = np.conjugate(np.fft.rfft(g, None, axis, _INVERSE_NORM[norm]))
    return _resized(spectrum * counts.reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim)), a, axis)


def _in_turn(last: str, others: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    """`last` is the transform along the last of the axes."""
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    lengths = [None] * len(axes) if s is None else s
    if len(lengths) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    steps = [(others, a.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, axes, strict=True)]
    steps[-1:] = [(last, n, axis) for _, n, axis in steps[-1:]]
    for name, n, axis in steps if last == "fft.irfft" else reversed(steps):
        a = named(name)(a, n, axis, norm)
    return a


def _in_a_plane(last: str, others: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _in_turn(last, others, a, s, axes, norm)


RULES: GradientRules = {
    "fft.fft": _complex("fft.fft"),
    "fft.ifft": _complex("fft.ifft"),
    "fft.rfft": _rfft,
    "fft.irfft": _irfft,
}
DECOMPOSED: Decompositions = {
    f"fft.{last}{suffix}": partial(function, f"fft.{last}", f"fft.{last.replace('r', '')}")
    for last in ("fft", "ifft", "rfft", "irfft")
    for suffix, function in (("n", _in_turn), ("2", _in_a_plane))
}
