"""The tape: the ops that a function has applied to traced values, and the walk back along them."""

import itertools
import math
from typing import Any

import numpy as np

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
    def __init__(self) -> None:
        self.level = next(_levels)
        """A tape that starts later, for a gradient inside a gradient, sees an op first."""
        self.nodes: list[TapeNode] = []
        self.is_open = True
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

    def backward(self, last: int, seed: Any, inputs: int) -> dict[int, Any]:
        """The gradients of the first `inputs` nodes. Each other node is freed once it is passed."""
        __tracebackhide__ = True
        gradients, nodes = {last: seed}, self.nodes
        while len(nodes) > inputs:
            _, parents, result, args, kwargs, part = nodes.pop()
            g = gradients.pop(len(nodes), None)
            if g is None:
                continue
            if part is not None:
                g = tuple(g if n == part else None for n in range(len(result)))
            for vjp, parent in parents:
                share = vjp(g, result, *args, **kwargs)
                if share is None:
                    continue
                if share.shape != nodes[parent][0]:
                    share = fit(share, nodes[parent][0])
                gradients[parent] = gradients[parent] + share if parent in gradients else share
        return gradients
