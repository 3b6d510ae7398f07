"""The settings as the panel's controls show and change them, with the options of `%dispatch on` on top."""

from dataclasses import replace
from typing import Any

from IPython import get_ipython

from nbdispatch.notebook import options
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.cells import cells_of
from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy.settings import Settings


def every_cell() -> str | None:
    """The options of `%dispatch on`, while that holds."""
    cells = cells_of(get_ipython())
    return cells.every_cell if cells else None


def set_every_cell(is_on: bool) -> None:
    shell = get_ipython()
    if shell and is_on:
        shell.extension_manager.load_extension("nbdispatch")
    if cells := cells_of(shell):
        cells.every_cell = "" if is_on else None


def for_next_cell() -> Settings:
    line = every_cell()
    return replace(scopes.current(), **options.parse(line).overrides) if line else scopes.current()


def choose_setting(name: str, value: Any, description: str = "") -> None:
    """The value becomes the current one, and `%dispatch on` loses the options that would overrule it."""

    def apply() -> None:
        scopes.change_current({name: value})
        if (cells := cells_of(get_ipython())) and cells.every_cell:
            cells.every_cell = options.giving_way(cells.every_cell, name, scopes.current().policy)

    with activity.lock:
        waits = bool(activity.running) and not scopes.cell_can_follow({name: value})
        activity.change(name, description or f"{name}: {value}", apply, waits)
