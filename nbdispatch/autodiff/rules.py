"""What a gradient rule is.

A vjp is called as `vjp(g, y, *args, **kwargs)`, with the gradient of the result, the result and the op's own
arguments, and returns the gradient of one operand. The tape sums or broadcasts that to the operand's shape.
Its parameters are NumPy's, and so say which of them have a gradient. Rules are plain NumPy code that runs on
handles, so they are dispatched, and can be differentiated in turn.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nbdispatch.numpy._calls import Args, Invocation, Kwargs, Primitive
from nbdispatch.ops.op import Kind, Op, Vjp

OperandPath = tuple[int, ...]
"""An operand's position among the arguments, and then within lists."""


class Joint(NamedTuple):
    """One function for any operand, which takes the operand's path first."""

    vjp: Vjp
    positions: range | tuple[int, ...]


GradientRule = tuple[Vjp, ...] | Joint
"""A tuple has a vjp for each leading argument."""
GradientRules = dict[str, GradientRule | Vjp]
"""A key may name several ops. A vjp alone is for the first argument."""
Decompositions = dict[str, Callable[..., Any]]
"""Ops that are written with other ops. NotImplemented leaves a call to the op's rule."""


class NoGradient(NotImplementedError):
    def __init__(self, op: str, condition: str = "") -> None:
        super().__init__(f"{op} has no gradient{' ' * bool(condition)}{condition}")


class Atomic(Primitive):
    """A few ops that write to a new array, and that a tape takes as one. No user's op can have its name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(Op(f"<{function.__name__}>", function, Kind.OTHER), function)

    def _apply(self, args: Args, kwargs: Kwargs | None = None) -> Any:
        call = Invocation(self, args, {})
        return self._run(*args) if call.interceptor is None else call.result()

    def __call__(self, *args: Any) -> Any:
        return self._apply(args)
