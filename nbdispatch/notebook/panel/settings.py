"""The top of the panel: the settings, the machine, and when a change takes effect."""

from contextlib import suppress
from dataclasses import replace
from html import escape
from importlib.util import find_spec

import ipywidgets
from IPython import get_ipython

from nbdispatch.backends import catalogue
from nbdispatch.backends.base import Backend
from nbdispatch.backends.device import Device, DeviceLost
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.cells import cells_of
from nbdispatch.notebook.panel.parts import Control, choice, dropdown, row, switch, with_tooltip
from nbdispatch.notebook.progress import progress_html
from nbdispatch.report.colours import chip
from nbdispatch.report.style import dashboard_link, tip
from nbdispatch.report.units import volume
from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy.names import NAMES, PURPOSES

_SIZES = {0, 1_000, 10_000, 100_000, 1_000_000}
_OWN_SIZE = "default"
_ABOUT_SIZE = "Sites with fewer elements stay on NumPy"


def _policy() -> str:
    return scopes.current().policy


def _button() -> str | None:
    name = _policy().partition(":")[0]
    return name if name in NAMES else None


def _every_cell() -> bool:
    cells = cells_of(get_ipython())
    return bool(cells and cells.every_cell is not None)


def _set_every_cell(is_on: bool) -> None:
    if shell := get_ipython():
        shell.extension_manager.load_extension("nbdispatch")
        shell.run_line_magic("dispatch", "on" if is_on else "off")


def _sizes() -> tuple[str, ...]:
    return _OWN_SIZE, *(f"{size:,}" for size in sorted(_SIZES | {scopes.current().min_size or 0}))


def _size() -> str:
    size = scopes.current().min_size
    return _OWN_SIZE if size is None else f"{size:,}"


def _set_size(text: str) -> None:
    scopes.change_current({"min_size": None if text == _OWN_SIZE else int(text.replace(",", ""))})


def _shortfall(policy: str) -> str | None:
    settings = replace(scopes.current(), policy=policy)
    package = settings.backend(settings.chosen.backends[0]).slow_import
    return None if package and find_spec(package) else settings.shortfall()


def _fact(backend: Backend) -> str:
    if backend.slow_import:
        return dashboard_link(backend.dashboard())
    if not isinstance(backend, Device):
        return "missing" if backend.missing() else escape(backend.describe())
    if not backend.missing():
        with suppress(DeviceLost):
            free, total = backend.memory()
            return escape(f"{backend.describe()}; {volume(free)} of {volume(total)} free")
    return "no usable GPU"


def _machine() -> str:
    facts = {
        backend.name: _fact(backend) for backend in map(scopes.current().backend, catalogue.ACCELERATORS)
    }
    return "".join(f"<span>{chip(backend)}: {fact}</span>" for backend, fact in facts.items() if fact)


def _status() -> str:
    running, waiting = list(activity.running), list(activity.waiting.values())
    if running and waiting:
        return f"When this cell ends: {'; '.join(description for description, _ in waiting)}."
    if running:
        return f"Running under {running[0]}. Changes wait until the cell ends."
    return f"{'Every cell runs' if _every_cell() else 'The next %%dispatch cell runs'} under {_policy()}."


class SettingsBar:
    def __init__(self) -> None:
        self._policy = choice(NAMES).add_class("policies")
        size = with_tooltip(dropdown("Minimum size", options=_sizes()), _ABOUT_SIZE)
        self._size = Control("minimum size", size, _size, _set_size)
        self._machine, self._status = ipywidgets.HTML(), ipywidgets.HTML()
        self._controls = [
            Control("policy", self._policy, _button, lambda name: scopes.change_current({"policy": name})),
            Control(
                "every cell",
                switch("Every cell", "Dispatch cells that have no %%dispatch header too"),
                _every_cell,
                _set_every_cell,
            ),
            Control(
                "fusion",
                switch("Fusion", "Run the ops of a site as one kernel"),
                lambda: scopes.current().fuse,
                lambda is_on: scopes.change_current({"fuse": is_on}),
            ),
            Control(
                "compiling",
                switch("Compile loops", "Turn hot Python loops into machine code"),
                lambda: scopes.current().compile,
                lambda is_on: scopes.change_current({"compile": is_on}),
            ),
        ]
        widgets = (control.widget for control in (*self._controls, self._size))
        self.widget = ipywidgets.VBox([row(*widgets), self._machine, self._status])

    def refresh(self) -> None:
        self._size.refresh(options=_sizes())
        for control in self._controls:
            control.refresh()
        if not activity.running:  # the device is the cell's
            self._show_machine()

    def _show_machine(self) -> None:
        missing = {name: why for name in NAMES if (why := _shortfall(name))}
        self._policy.tooltips = [missing.get(name, PURPOSES[name]) for name in NAMES]
        self._policy.icons = ["ban" * (name in missing) for name in NAMES]
        why = scopes.current().shortfall()
        notice = tip(f"{why} Cells run on the CPU.") if why else ""
        self._machine.value = f'<div class="facts">{_machine()}</div>{notice}'

    def show_status(self) -> None:
        progress = activity.progress
        tasks = f"<div>{progress_html(progress)}</div>" if progress and not progress.ended else ""
        self._status.value = f'<div class="dim" role="status">{escape(_status())}</div>{tasks}'
