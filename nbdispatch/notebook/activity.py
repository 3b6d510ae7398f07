"""What the cells and the panels know of each other."""

import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from nbdispatch.runtime import scopes

if TYPE_CHECKING:
    from nbdispatch.api.programs import Program
    from nbdispatch.backends.dask.events import Progress

MOST_PROGRAMS = 20


class Activity:
    def __init__(self) -> None:
        self.running: list[str] = []
        """The policy of each dispatched cell that is running."""
        self.waiting: dict[str, tuple[str, Callable[[], object]]] = {}
        """The latest change to each control, made while a cell runs: its description, and what applies it."""
        self.records = False
        """Whether every dispatched cell's program is kept."""
        self.programs: dict[str, Program] = {}
        """By their titles, the latest last."""
        self.progress: Progress | None = None
        self._lock = threading.RLock()  # a click may come on another thread

    def cell_starts(self, policy: str) -> None:
        with self._lock:
            self.running.append(policy)

    def cell_ends(self, policy: str) -> None:
        with self._lock:
            self.running.remove(policy)
            self._settle()
        scopes.notify()

    def change(self, control: str, description: str, apply: Callable[[], object]) -> None:
        """A cell keeps the settings that it started with."""
        with self._lock:
            self.waiting[control] = description, apply
            self._settle()
        scopes.notify()

    def _settle(self) -> None:
        for control, (_, apply) in [] if self.running else list(self.waiting.items()):
            try:
                apply()
            finally:
                self.waiting.pop(control, None)

    def keep(self, title: str, program: "Program") -> None:
        """A title that is taken gets the number after the highest that it has had."""
        taken = [re.fullmatch(rf"{re.escape(title)}(?: \((\d+)\))?", other) for other in self.programs]
        if numbers := [int(match[1] or 1) for match in taken if match]:
            title = f"{title} ({max(numbers) + 1})"
        self.programs = dict([*self.programs.items(), (title, program)][-MOST_PROGRAMS:])


activity = Activity()
