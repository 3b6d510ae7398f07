"""What a gradient rule is.

A vjp is called as `vjp(g, y, *args, **kwargs)`, with the gradient of the result, the result and the op's own
arguments, and returns the gradient of one operand. The tape sums or broadcasts that to the operand's shape.
Its parameters are NumPy's, and so say which of them have a gradient. Rules are plain NumPy code that runs on
handles, so they are dispatched, and can be differentiated in turn. The tape keeps only the arguments that a
rule names in its body, and passes None for the others.

The gradient `g` of a complex value `z` is such that the loss changes by `(g * dz).real`. So the rule of an
analytic function is the same as for real numbers, and a real operand takes the real part of its share.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nbdispatch.numpy._calls import INERT, Args, Handle, Invocation, Kwargs, Primitive, Stored
from nbdispatch.ops.op import Kind, Op, Vjp

OperandPath = tuple[int, ...]
"""An operand's position among the arguments, and then within lists."""


class Joint(NamedTuple):
    """One function for any operand, which takes the operand's path first."""

    vjp: Vjp
    positions: range | tuple[int, ...]


class AtOnce(NamedTuple):
    """For operands that share their work. The function gives another, from a path to that gradient."""

    vjp: Vjp
    positions: range | tuple[int, ...]


GradientRule = tuple[Vjp, ...] | Joint | AtOnce
"""A tuple has a vjp for each leading argument."""
GradientRules = dict[str, GradientRule | Vjp]
"""A key may name several ops. A vjp alone is for the first argument."""
Decompositions = dict[str, Callable[..., Any]]
"""Ops that are written with other ops. NotImplemented leaves a call to the op's rule."""


class NoGradient(NotImplementedError):
    def __init__(self, op: str, condition: str = "") -> None:
        super().__init__(f"{op} has no gradient{' ' * bool(condition)}{condition}")


def is_traced(thing: Any) -> bool:
    return isinstance(thing, Handle) and type(thing) is not Stored.kind


def untraced(thing: Any) -> Any:
    """The value, for a use that has no gradient."""
    while is_traced(thing):
        thing = thing._plain()
    return thing


class Atomic(Primitive):
    """A function that a tape takes as one op. No user's op can have its name."""

    def __init__(self, function: Callable[..., Any], name: str = "") -> None:
        super().__init__(Op(f"<{name or function.__name__}>", function, Kind.OTHER), function)

    def _apply(self, args: Args, kwargs: Kwargs | None = None) -> Any:
        __tracebackhide__ = True
        for arg in args:
            if type(arg) in INERT or type(arg) is Stored.kind:
                continue
            handle = arg if isinstance(arg, Handle) else Invocation(self, (arg,), {}).interceptor
            if handle is not None:
                return handle._intercept(self, args, {})
        return self._run(*args)

    def __call__(self, *args: Any) -> Any:
        return self._apply(args)
