"""What the backend tells the layers above it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from nbdispatch.backends import flags
from nbdispatch.program.ir import NOWHERE

QUIET_SECONDS = 1.0
SECONDS_BETWEEN_REPORTS = 0.5


class Progress(NamedTuple):
    """In tasks."""

    done: int
    total: int
    ended: bool


progress_observers: list[Callable[[Progress], None]] = []
"""Called on the computing thread: while a long computation runs, and once when it ends in any way."""


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """One of NumPy's warnings, at the line that called for the op."""
    flags.warning(message, category=category)(NOWHERE)


_callers_modes: ContextVar[Mapping[str, object]] = ContextVar("nbdispatch errstate")


@contextmanager
def ignoring_float_errors() -> Iterator[None]:
    token = _callers_modes.set(np.geterr())
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _callers_modes.reset(token)


def warn_of_float_error(kind: str, message: str) -> None:
    """Within `ignoring_float_errors`, of one that is certain, if the caller's errstate asks for that."""
    if _callers_modes.get()[kind] == "warn":
        warn(message)


class ProgressReporter:
    """Reports one computation's progress, once it has proved long."""

    def __init__(self) -> None:
        self.due = time.monotonic() + QUIET_SECONDS
        self.last: Progress | None = None

    def tick(self, measure: Callable[[], tuple[int, int]]) -> None:
        if progress_observers and time.monotonic() >= self.due:
            self._report(Progress(*measure(), ended=False))
            self.due = time.monotonic() + SECONDS_BETWEEN_REPORTS

    def _report(self, progress: Progress) -> None:
        self.last = progress
        for observer in list(progress_observers):
            observer(progress)

    def __enter__(self) -> "ProgressReporter":
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if self.last:
            self._report(Progress(self.last.done if error else self.last.total, self.last.total, ended=True))
