"""A call of a user's op that has a vjp of its own.

The body and the vjp may write to what they get, and keep or reuse what they return, so copies go both ways.
"""

from typing import Any

import numpy as np

from nbdispatch.autodiff.objects import Remembered
from nbdispatch.autodiff.rules import NoGradient, OperandPath
from nbdispatch.autodiff.snapshots import Snapshots
from nbdispatch.autodiff.tape import Tape
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.numpy._calls import INERT, Args, Handle, Kwargs
from nbdispatch.numpy._composite import Composite
from nbdispatch.numpy._function import named


class UsersCall:
    def __init__(
        self, op: Composite, tape: Tape, traced: list[tuple[OperandPath, Any]], args: Args, kwargs: Kwargs
    ) -> None:
        """Runs the op. `traced` has the values among `args` whose gradients are wanted."""
        __tracebackhide__ = True
        assert op._vjp is not None
        self.name, self.function, self.lent = op._op.name, op._vjp, tape.lent
        self.copies = copies = {id(value): Snapshots().of(value) for _, value in traced}
        arguments: dict[Any, Any] = dict(enumerate(args)) | kwargs
        positions = {path[0] for path, _ in traced}
        # The vjp sees an array as it was passed, and any other object with what the body has left in it.
        self.arguments = {
            key: tape.snapshots.of(value, copies)
            for key, value in arguments.items()
            if key in positions or type(value) in INERT or isinstance(value, Handle | np.ndarray)
        }
        given = list(args)
        for position in positions:
            given[position] = replace_arrays(args[position], self.given_for, lambda x: id(x) in copies)
        self.made = op._apply(tuple(given), kwargs)
        self.result = Snapshots().of(self.made)
        for key in arguments.keys() - self.arguments.keys():
            self.arguments[key] = Remembered(arguments[key], tape.snapshots)
            tape.objects.append(self.arguments[key])
        self.count, self.keywords = len(args), list(kwargs)
        self.latest: tuple[Any, Any] = None, None
        """A gradient of the result, and what the user's function gave for it."""

    def given_for(self, value: Any) -> Any:
        """The body's copy of a traced value."""
        return self.copies[id(value)]

    def forget_originals(self) -> None:
        del self.copies, self.made

    def _argument(self, key: int | str) -> Any:
        argument = self.arguments[key]
        return argument.thing if type(argument) is Remembered else self.lent.of(argument)

    def vjp(self, path: OperandPath, g: Any, y: Any) -> Any:
        """The user's function gives all gradients, so it is called once for each `g`."""
        if self.latest[0] is not g:
            whole = g
            if isinstance(g, tuple):
                whole = tuple(np.zeros_like(r) if p is None else p for p, r in zip(g, y, strict=True))
            args = map(self._argument, range(self.count))
            kwargs = {name: self._argument(name) for name in self.keywords}
            found = self.function(Snapshots().of(whole), Snapshots().of(y), *args, **kwargs)
            self.latest = g, found if isinstance(found, tuple) else (found,)
        operand: Any = self.arguments
        share = self.latest[1]
        for position in path:
            share = share[position] if isinstance(share, list | tuple) and position < len(share) else None
            operand = operand[position]
        if share is None:
            raise NoGradient(self.name, f"for its argument {path[0]}: its vjp gave none")
        shapes = np.shape(share), np.shape(operand)
        if any(m != n != 1 != m for m, n in zip(*map(reversed, shapes), strict=False)):
            raise ValueError(
                f"the vjp of {self.name} gave the shape {shapes[0]} for an argument of shape {shapes[1]}"
            )
        return named("array")(share)
