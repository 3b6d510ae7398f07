"""What a backend is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel

Launch = Callable[..., Any]
"""Takes a kernel's inputs, then its target if it has one, and returns the result or the target."""


class Refusal(Exception):
    """A backend leaves this work to the next one, and has written nothing.

    The message is the reason that users see. It holds no values or shapes, so that stats stay bounded.
    """


class Call(NamedTuple):
    """One op that is no kernel."""

    op: Op
    arguments: tuple[tuple[Any, ...], dict[str, Any]] | None
    """For `op.function`. None where the user's spelling has no such equivalent."""
    written: Any
    """The array that an augmented assignment, a slice store or an `out` writes to, or None."""
    as_written: Callable[[], Any]
    """Runs the operator, method or function as the user spelled it, on the operands as they are."""
    min_size: int


class Backend(ABC):
    name: str

    @abstractmethod
    def missing(self) -> str | None:
        """Why the backend cannot be used on this machine and how to mend that, or None."""

    @abstractmethod
    def describe(self) -> str:
        """What the backend runs on here, in a few words."""

    @abstractmethod
    def prepare(self, kernel: Kernel) -> Launch:
        """Plan a kernel once, for many launches. Both this and the launch may raise Refusal."""

    chunked_types: tuple[type, ...] = ()
    """Classes of array besides ndarray that its kernels and calls take. They have `shape` and `dtype`."""

    def run(self, call: Call) -> Any:
        """An op that is no kernel, on host arrays. Devices have `call` for that."""
        raise Refusal(f"{self.name} does not take this op")


class Missing(Backend):
    """Stands for a backend that could not be loaded."""

    def __init__(self, name: str, why: str) -> None:
        self.name, self.why = name, why

    def missing(self) -> str:
        return self.why

    def describe(self) -> str:
        return self.why

    def prepare(self, kernel: Kernel) -> Launch:
        raise Refusal(f"{self.name} is missing")
