"""The Programs tab's row for saving a program and loading one."""

import os
from collections.abc import Callable
from html import escape
from typing import Any

import ipywidgets

from nbdispatch.api.programs import Program
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.panel.parts import IMPORT, button, code, row, show, text_box
from nbdispatch.report.style import hint, tip
from nbdispatch.report.units import shortened
from nbdispatch.runtime import scopes


def _stamp(path: str) -> tuple[str, int, int]:
    facts = os.lstat(path)
    return path, facts.st_mtime_ns, facts.st_size


class ProgramFiles:
    def __init__(self) -> None:
        self._program: Program | None = None
        self._saved: object = None
        """The stamp of the file that has this program."""
        self._name, self._outcome = text_box("File name", "12em", "program.json"), ipywidgets.HTML()
        self._save_button = button("Save", lambda: self._attempt(self._save, "Not saved"), "To a new file")
        load = button("Load", lambda: self._attempt(self._load, "Not loaded"), "Show a saved program")
        self.widget: Any = ipywidgets.VBox([row(self._name, self._save_button, load), self._outcome])
        show(self._save_button, False)

    def offer(self, program: Program | None) -> None:
        if program is not self._program:
            self._program, self._saved, self._outcome.value = program, None, ""
            show(self._save_button, program is not None)

    def _attempt(self, action: Callable[[str], str], failure: str) -> None:
        try:
            if not (name := self._name.value.strip()):
                raise ValueError("type a file name first")
            self._outcome.value = action(os.path.abspath(os.path.expanduser(name)))
        except (OSError, ValueError) as error:
            why = escape(shortened(str(error), 400).rstrip("."))
            self._outcome.value = f'<div class="tip" role="alert">{failure}: {why}.</div>'

    def _save(self, path: str) -> str:
        if self._program is None:
            raise ValueError("there is no program")
        if not os.path.lexists(path):
            self._program.save(path)
            self._saved = _stamp(path)
        elif self._saved != _stamp(path):  # or else it is the second half of a double click
            raise ValueError(f"{path} exists; choose another name")
        why = self._program._listing.refusal
        warning = tip(f"It can be read, but not run again. {shortened(why, 400)}") if why else ""
        return hint("Saved. To use it in code:") + _how_to_load(path) + warning

    def _load(self, path: str) -> str:
        activity.keep(shortened(os.path.basename(path), 32), Program.load(path))
        scopes.notify()
        return hint("Loaded. To use it in code:") + _how_to_load(path)


def _how_to_load(path: str) -> str:
    return code(f"{IMPORT}\nprogram = nd.Program.load({path!r})")
