"""An op that is no kernel, as the hooks offer it to the backends before they run it on NumPy."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nbdispatch.program.ir import Place
from nbdispatch.runtime.records import OpSpelling

if TYPE_CHECKING:
    from nbdispatch.runtime.dispatch import Dispatcher

Outcome = tuple[Any, str] | str
"""A result with the backend that made it, or the reason to run on NumPy."""


@dataclass
class Request:
    dispatcher: "Dispatcher"
    place: Place
    spelling: OpSpelling
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    written: Any
    """The array that an operator or an `out` is known to store into, or None."""

    def count(self, backend: str, reason: str, nbytes: int, started: float) -> None:
        seconds = time.perf_counter() - started
        self.dispatcher.backend_counter(self.place, self.spelling.op.name, backend, reason).count(
            nbytes, seconds
        )
