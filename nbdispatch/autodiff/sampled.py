"""Gradient rules for ops on the samples of a function: slopes, integrals, interpolation and convolution."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbdispatch.autodiff.rules import Decompositions, GradientRules, NoGradient, is_traced, untraced
from nbdispatch.numpy._function import named
from nbdispatch.ops.derivatives import conjugated

_asarray = named("asarray")


def _slope(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis. Each slope is that of the parabola through three neighbouring points."""
    if f.shape[-1] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    if np.ndim(spacing) and np.shape(spacing) != f.shape[-1:]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    if np.ndim(spacing):
        spacing = _asarray(spacing)
        steps = np.diff(spacing if spacing.dtype.kind == "f" else spacing.astype(float))
    else:
        steps = np.broadcast_to(spacing, f.shape[-1] - 1)
    chords = np.diff(f) / steps
    bends = np.diff(chords) / (steps[:-1] + steps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    slopes = np.concatenate([first, chords[..., :-1] + bends * steps[:-1], last], -1)
    return slopes.astype(f.dtype, copy=False) if f.dtype.kind in "fc" else slopes


def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = _asarray(f)
    f = f if f.dtype.kind in "fc" else f.astype(float)
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = tuple(
        np.moveaxis(_slope(np.moveaxis(f, n, -1), spacing, edge_order), -1, n)
        for n, spacing in zip(axes, spacings, strict=True)
    )
    return slopes[0] if len(axes) == 1 else slopes


def trapezoids(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """The area between each two samples, along the last axis."""
    y = np.moveaxis(_asarray(y), axis, -1)
    if x is not None:
        x = _asarray(x)
        dx = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return dx * (y[..., 1:] + y[..., :-1]) / 2.0


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = _asarray(x, float), _asarray(xp, float), _asarray(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must have one dimension, and the same length, which is not 0")
    fp = fp.astype(np.result_type(fp.dtype, float), copy=False)
    after = np.searchsorted(xp, x, "right")
    low, high = np.maximum(after - 1, 0), np.minimum(after, len(xp) - 1)
    # Outside the samples both are the same one, so the line is flat.
    is_inside = low != high
    offset = np.where(is_inside | np.isnan(x), x, xp[low]) - xp[low]
    result = (fp[high] - fp[low]) / np.where(is_inside, xp[high] - xp[low], 1) * offset + fp[low]
    if left is not None:
        result = np.where(x < xp[0], left, result)
    if right is not None:
        result = np.where(x > xp[-1], right, result)
    return result if x.ndim else result[()]


def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: float = 2 * np.pi) -> Any:
    if is_traced(period):
        raise NoGradient("unwrap", "for its period")
    plain = np.array(untraced(p))
    return p + (np.unwrap(plain, discont, axis, period=period) - plain)


def _convolved(g: Any, own: Any, other: Any) -> Any:
    """Every mode gives the middle of the full convolution."""
    missing = own.size + other.size - 1 - g.size
    whole = np.pad(g, (missing // 2, missing - missing // 2)) if missing else g
    return np.convolve(whole, np.ravel(other)[::-1], "valid").reshape(own.shape)


def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _asarray(a), conjugated(_asarray(v))
    return np.convolve(a, v[::-1], mode) if len(a) >= len(v) else np.convolve(a[::-1], v, mode)[::-1]


RULES: GradientRules = {
    "convolve": (
        lambda g, y, a, v, mode="full": _convolved(g, a, v),
        lambda g, y, a, v, mode="full": _convolved(g, v, a),
    ),
}
DECOMPOSED: Decompositions = {
    "gradient": _gradient,
    "trapezoid trapz": lambda y, x=None, dx=1.0, axis=-1: trapezoids(y, x, dx, axis).sum(-1),
    "interp": _interp,
    "unwrap": _unwrap,
    "correlate": _correlate,
}
