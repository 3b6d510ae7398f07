"""Elements that a function computes and then drops, as in `np.where(x > 0, np.sqrt(x), 0)`.

Their gradient is 0, but 0 times an infinite slope is NaN. So a mask of the elements that are used goes back
with the gradient, for as long as the ops are elementwise.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbdispatch.autodiff.indexing import AtIndex, Cleared, is_basic
from nbdispatch.numpy._function import named
from nbdispatch.ops.op import Vjp
from nbdispatch.ops.tables import UFUNCS


class Masked(NamedTuple):
    """A gradient that is zero where `used` is false, whatever the function's inputs."""

    values: Any
    used: Any


def chosen(g: Any, y: Any, condition: Any, a: Any, b: Any) -> Masked:
    return Masked(np.where(condition, g, 0), condition)


def not_chosen(g: Any, y: Any, condition: Any, a: Any, b: Any) -> Masked:
    return Masked(np.where(condition, 0, g), np.logical_not(condition))


ELEMENTWISE: set[Vjp] = {chosen, not_chosen}
for _facts in UFUNCS.values():
    if _facts.gradient:
        ELEMENTWISE.update([_facts.gradient] if callable(_facts.gradient) else _facts.gradient)


def within(used: Any, vjp: Vjp, g: Any, /, *args: Any, **kwargs: Any) -> Masked | None:
    """An elementwise op's share, from the elements of its result that are used."""
    if vjp not in (chosen, not_chosen) and all(
        arg is None or (type(arg) in (int, float) and 0 < abs(arg) < math.inf) for arg in args
    ):
        share = vjp(g, *args, **kwargs)  # its slope is a finite number
        return None if share is None else Masked(share, used)
    with np.errstate(all="ignore"):
        share = vjp(g, *args, **kwargs)
    if type(share) is Masked:
        return Masked(share.values, np.logical_and(used, share.used))
    return None if share is None else Masked(named("where")(used, share, 0), used)


def used_by(share: Any, shape: tuple[int, ...]) -> Any:
    """The elements of an operand that its share is for. None stands for all."""
    if type(share) is Masked:
        return share.used if share.values.shape == shape else None
    if type(share) is Cleared or (type(share) is AtIndex and not is_basic(share.where)):
        used = named("full")(shape, type(share) is Cleared)
        used[share.where] = type(share) is AtIndex
        return used
    return None
