"""What the cells and the panels know of each other."""

import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from nbdispatch.api.programs import Program
    from nbdispatch.backends.dask.events import Progress

MOST_PROGRAMS = 20


class Change(NamedTuple):
    description: str
    apply: Callable[[], object]


class Activity:
    def __init__(self) -> None:
        self.running: list[str] = []
        """The policy of each dispatched cell that is running."""
        self.waiting: dict[str, Change] = {}
        """The latest change to each control, made while a cell runs."""
        self.listeners: list[Callable[[], None]] = []
        """Called when a dispatched cell has ended, or a control has changed."""
        self.records = False
        """Whether every dispatched cell's program is kept."""
        self.programs: dict[str, Program] = {}
        """By their titles, the latest last."""
        self.progress: Progress | None = None
        self._lock = threading.RLock()  # a click may come on another thread

    def tell(self) -> None:
        for listener in list(self.listeners):
            listener()

    def cell_starts(self, policy: str) -> None:
        with self._lock:
            self.running.append(policy)

    def cell_ends(self, policy: str) -> None:
        with self._lock:
            self.running.remove(policy)
            self._settle()
        self.tell()

    def change(self, control: str, change: Change) -> None:
        """A cell keeps the settings that it started with."""
        with self._lock:
            self.waiting[control] = change
            self._settle()
        self.tell()

    def _settle(self) -> None:
        for control, change in [] if self.running else list(self.waiting.items()):
            try:
                change.apply()
            finally:
                self.waiting.pop(control, None)

    def keep(self, title: str, program: "Program") -> None:
        """A title that is taken gets the number after the highest that it has had."""
        taken = [re.fullmatch(rf"{re.escape(title)}(?: \((\d+)\))?", other) for other in self.programs]
        if numbers := [int(match[1] or 1) for match in taken if match]:
            title = f"{title} ({max(numbers) + 1})"
        self.programs = dict([*self.programs.items(), (title, program)][-MOST_PROGRAMS:])


activity = Activity()
