"""Whether a backend's result is NumPy's: bit for bit, or to rounding."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nbdispatch.ops.tables import facts_of

_MARGIN = 4
"""Times how far a trial moved an element."""


def may_pick_either_zero(ops: Iterable[str]) -> bool:
    return any(facts_of(op.partition(".")[0]).either_zero for op in ops)


def _leaves(result: Any) -> list[Any]:
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result, key=str)]
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in _leaves(item)]
    return [np.asarray(result)]


def _unequal(ours: Any, numpys: Any, signs_count: bool) -> Any:
    """A NaN's sign and payload vary in NumPy itself."""
    if numpys.dtype.kind == "c":
        return _unequal(ours.real, numpys.real, signs_count) | _unequal(ours.imag, numpys.imag, signs_count)
    same = ours == numpys
    if signs_count and numpys.dtype.kind == "f":
        same &= np.signbit(ours) == np.signbit(numpys)
    return np.asarray(~(same | ((ours != ours) & (numpys != numpys))))


def _excess(ours: Any, numpys: Any) -> Any:
    """The error beyond half of each element's digits, and beyond what a GPU flushes to zero."""
    limits = np.finfo(numpys.dtype)
    return abs(ours - numpys) - (limits.eps**0.5 * abs(numpys) + limits.tiny)


@np.errstate(all="ignore")
def difference(
    ours: Any, numpys: Any, exact: bool, trials: Iterable[Any] = (), either_zero: bool = False
) -> str | None:
    """The first, in words. `trials` are from `rounding`, and are taken only as needed."""
    ours, numpys = _leaves(ours), _leaves(numpys)
    if len(ours) != len(numpys):
        return f"{len(ours)} results where NumPy gives {len(numpys)}"
    wrong, excess = [], {}
    for number, (one, other) in enumerate(zip(ours, numpys, strict=True)):
        if (one.dtype, one.shape) != (other.dtype, other.shape):
            return f"{one.dtype}{list(one.shape)} where NumPy gives {other.dtype}{list(other.shape)}"
        wrong.append(_unequal(one, other, exact and not either_zero))
        if not exact and other.dtype.kind in "fc" and wrong[-1].any():
            excess[number] = _excess(one, other)
            wrong[-1] &= ~((excess[number] <= 0) | (np.isnan(one) & np.isnan(other)))
    trials, start = iter(trials), None
    while any(wrong[number].any() for number in excess) and (trial := next(trials, None)) is not None:
        start = start or _leaves(trial)
        for number, (moved, still) in enumerate(zip(_leaves(trial), start, strict=False)):
            if number in excess and moved.shape == still.shape == numpys[number].shape:
                distance = _MARGIN * abs(np.subtract(moved, still, dtype=np.result_type(still, float)))
                wrong[number] &= ~((excess[number] <= distance) & np.isfinite(distance))
    for one, other, mask in zip(ours, numpys, wrong, strict=True):
        if mask.any():
            first = tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))
            extent = f"{mask.sum():,} of {mask.size:,} differ"
            return f"{one[first]} at index {list(first)} where NumPy gives {other[first]} ({extent})"
    return None
