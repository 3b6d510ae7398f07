"""A call as the user spelled it, which can be run again on other arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class AsWritten:
    """Serves as a `Call`'s `as_written`."""

    perform: Callable[[tuple[Any, ...], dict[str, Any], Any], Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    written: Any
    is_method: bool

    def __call__(self) -> Any:
        return self.perform(self.args, self.kwargs, self.written)

    @property
    def operands(self) -> list[Any]:
        """The arguments, with the items of a list or a tuple in its place."""
        values = (*self.args, *self.kwargs.values())
        return [item for value in values for item in (value if type(value) in (list, tuple) else [value])]

    def on(self, convert: Callable[[Any], Any]) -> Any:
        """Runs with each operand converted."""
        done: dict[int, Any] = {}

        def once(item: Any) -> Any:  # an augmented assignment is told by its target being its first operand
            if id(item) not in done:
                done[id(item)] = convert(item)
            return done[id(item)]

        def converted(value: Any) -> Any:
            return type(value)(map(once, value)) if type(value) in (list, tuple) else once(value)

        kwargs = {name: converted(value) for name, value in self.kwargs.items()}
        return self.perform(tuple(map(converted, self.args)), kwargs, once(self.written))
