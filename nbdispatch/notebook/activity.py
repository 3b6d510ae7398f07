"""What the cells and the panels know of each other."""

import os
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
        """The policy with which each running dispatched cell started."""
        self.waiting: dict[str, tuple[str, Callable[[], object]]] = {}
        """By control, the changes that wait for the cell's end: the description, and what applies it."""
        self.records = False
        """Whether every dispatched cell's program is kept."""
        self.programs: dict[str, Program] = {}
        """By their titles, the latest last."""
        self.progress: Progress | None = None
        self.renew_lock()

    def renew_lock(self) -> None:
        self.lock = threading.RLock()
        """Held for each click and each drawing, which come on several threads."""

    def cell_starts(self, policy: str) -> None:
        with self.lock:
            self.running.append(policy)

    def cell_ends(self, policy: str) -> None:
        with self.lock:
            self.running.remove(policy)
            while self.waiting and not self.running:
                self.waiting.pop(next(iter(self.waiting)))[1]()
        scopes.notify()

    def change(
        self, control: str, description: str, apply: Callable[[], object], waits: bool | None = None
    ) -> None:
        """`waits` is for the end of the running cell. By default a change does if that cell has a device."""
        with self.lock:
            self.waiting.pop(control, None)
            if self.running and (not scopes.cell_is_on_host() if waits is None else waits):
                self.waiting[control] = description, apply
            else:
                apply()
        scopes.notify()

    def keep(self, title: str, program: "Program") -> None:
        """A title that is taken gets the number after the highest that it has had."""
        taken = [re.fullmatch(rf"{re.escape(title)}(?: \((\d+)\))?", other) for other in self.programs]
        if numbers := [int(match[1] or 1) for match in taken if match]:
            title = f"{title} ({max(numbers) + 1})"
        self.programs = dict([*self.programs.items(), (title, program)][-MOST_PROGRAMS:])


activity = Activity()
if hasattr(os, "register_at_fork"):  # a panel's thread may hold the lock at the fork
    os.register_at_fork(after_in_child=activity.renew_lock)
