"""The tape: the ops that a function has applied to traced values, and the walk back along them."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdispatch.autodiff.indexing import AtIndex, Cleared, added, cleared
from nbdispatch.autodiff.masks import ELEMENTWISE, Masked, used_by, within
from nbdispatch.autodiff.objects import Remembered
from nbdispatch.autodiff.snapshots import Snapshots
from nbdispatch.numpy._calls import Args, Kwargs
from nbdispatch.numpy._function import named
from nbdispatch.ops.op import Vjp

_levels = itertools.count()
_WORTH_BROADCASTING = 4096
"""Fewer elements are quicker to fill in."""


TapeNode = tuple[tuple[int, ...], list[tuple[Vjp, int]], Any, Args, Kwargs, int | None]
"""A traced value: its shape, the vjp and the node of each traced operand, the op's result and arguments,
and which of several results it is. A named tuple would cost more than a small op does."""


def fit(gradient: Any, shape: tuple[int, ...]) -> Any:
    """Sum over the axes that an operand was broadcast along, and broadcast along those that were summed."""
    if isinstance(gradient, np.generic) and math.prod(shape) < _WORTH_BROADCASTING:
        return named("full")(shape, gradient)
    if gradient.ndim > len(shape):
        gradient = gradient.sum(axis=tuple(range(gradient.ndim - len(shape))))
    if (own := gradient.shape) == shape:
        return gradient
    if axes := tuple(n for n in range(-len(own), 0) if shape[n] == 1 != own[n]):
        gradient = gradient.sum(axis=axes, keepdims=True)
    return gradient if gradient.shape == shape else named("broadcast_to")(gradient, shape)


class Tape:
    def __init__(self, follow: Callable[[Any], Any]) -> None:
        self.follow = follow
        """Gives what to call in place of a user's function."""
        self.shadows: dict[int, Any] = {}
        """Those of `shadows.py` that end with this tape."""
        self.level = next(_levels)
        """A tape that starts later, for a gradient inside a gradient, sees an op first."""
        self.nodes: list[TapeNode] = []
        self.complex: set[int] = set()
        """The nodes whose values are."""
        self.is_open = True
        self.has_users_vjp = self.has_shadows = False
        self.snapshots = Snapshots()
        """Of the arguments that are not traced."""
        self.lent = Snapshots()
        """The copies of those that users' vjps get, and may write to."""
        self.objects: list[Remembered] = []

    def close(self) -> None:
        self.is_open = False
        self.snapshots = Snapshots()  # each copy now lives only as long as its nodes
        while self.objects:
            self.objects.pop().settle()

    def clear(self) -> None:
        self.objects.clear()
        self.close()
        self.nodes.clear()
        self.lent = Snapshots()

    def add(self, node: TapeNode) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _note_used(self, masks: dict[int, Any], node: int, share: Any) -> None:
        shape, parents = self.nodes[node][:2]
        if parents and parents[0][0] in ELEMENTWISE:
            used, earlier = used_by(share, shape), masks.pop(node, None)
            if used is not None:
                masks[node] = used if earlier is None else np.logical_or(earlier, used)

    def backward(self, seeds: dict[int, Any], inputs: int, again: bool = False) -> dict[int, Any]:
        """The gradients of the first `inputs` nodes, from those of later ones.

        Each other node is freed once it is passed, unless the tape is to be walked `again`.
        """
        __tracebackhide__ = True
        gradients, nodes, complex_nodes = dict(seeds), self.nodes, self.complex
        private: set[int] = set()  # the nodes whose gradient nobody else has, so that it may be written to
        masks: dict[int, Any] = {}  # for the result of an elementwise op of which only a part is used
        for number in range(len(nodes) - 1, inputs - 1, -1):
            _, parents, result, args, kwargs, part = nodes[number] if again else nodes.pop()
            g = gradients.pop(number, None)
            if g is None:
                continue
            if is_private := number in private:
                private.remove(number)
            if part is not None:
                g = tuple(g if n == part else None for n in range(len(result)))
            used = masks.pop(number, None) if masks else None
            for vjp, parent in reversed(parents):  # a store's array comes last, since that writes to `g`
                if used is None:
                    share = vjp(g, result, *args, **kwargs)
                else:
                    share = within(used, vjp, g, result, *args, **kwargs)
                if share is None:
                    continue
                shape, total = nodes[parent][0], gradients.get(parent)
                if parent in masks or (total is None and isinstance(share, tuple)):
                    self._note_used(masks, parent, share)
                if type(share) is Masked:
                    share = share.values
                elif type(share) is AtIndex:
                    gradients[parent] = added(total, share, shape, parent in private)
                    private.add(parent)
                    continue
                elif type(share) is Cleared:
                    share = cleared(g, share, is_private)
                    private.add(parent)
                if parent not in complex_nodes and share.dtype.kind == "c":
                    share = share.real
                if share.shape != shape:
                    share = fit(share, shape)
                gradients[parent] = share if total is None else total + share
        return gradients
