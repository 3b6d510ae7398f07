"""What a backend is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from nbdispatch.program.ir import Kernel

Launch = Callable[..., Any]
"""Takes a kernel's inputs, then its target if it has one, and returns the result or the target."""


class Refusal(Exception):
    """A backend leaves this work to the next one, and has written nothing.

    The message is the reason that users see. It holds no values or shapes, so that stats stay bounded.
    """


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
