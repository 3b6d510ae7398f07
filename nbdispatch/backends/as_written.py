"""A call as the user spelled it, which can be run again on other arrays."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

_NUMBERS = frozenset({bool, int, float, complex})
_DEEPEST = 64
"""Sequences nested more deeply than an array can be are NumPy's to reject."""


def _may_hold_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple | deque) and not _NUMBERS.issuperset(map(type, value))


def _items(values: Iterable[Any], depth: int = 0) -> Iterator[Any]:
    for value in values:
        if depth < _DEEPEST and _may_hold_arrays(value):
            yield from _items(value, depth + 1)
        else:
            yield value


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], written: Any) -> Any:
    return function(*args, **kwargs)


@dataclass(frozen=True)
class AsWritten:
    """Serves as a `Call`'s `as_written`."""

    perform: Callable[[tuple[Any, ...], dict[str, Any], Any], Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    written: Any
    is_method: bool = False

    @classmethod
    def of(cls, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "AsWritten":
        return cls(partial(_call, function), args, kwargs, None)

    def __call__(self) -> Any:
        return self.perform(self.args, self.kwargs, self.written)

    @cached_property
    def operands(self) -> list[Any]:
        """The arguments, with the arrays of a sequence in its place, and the array that is written to."""
        is_given = self.written is None or any(self.written is arg for arg in self.args)
        return [*_items((*self.args, *self.kwargs.values())), *[self.written] * (not is_given)]

    def converted(self, convert: Callable[[Any], Any]) -> "AsWritten":
        """The same call with each operand converted."""
        done: dict[int, Any] = {}

        def once(value: Any) -> Any:  # an augmented assignment is told by its target being its first operand
            if _may_hold_arrays(value):
                return (tuple if isinstance(value, tuple) else list)(map(once, value))
            if id(value) not in done:
                done[id(value)] = convert(value)
            return done[id(value)]

        kwargs = {name: once(value) for name, value in self.kwargs.items()}
        return replace(self, args=tuple(map(once, self.args)), kwargs=kwargs, written=once(self.written))
