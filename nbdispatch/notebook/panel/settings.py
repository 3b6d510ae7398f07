"""The top of the panel: the settings, the machine, and when a change takes effect."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import escape
from importlib.util import find_spec
from threading import current_thread, main_thread

import ipywidgets

from nbdispatch.backends import catalogue
from nbdispatch.backends.base import Backend
from nbdispatch.backends.device import Device, DeviceLost
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.choices import choose_setting, every_cell, for_next_cell, set_every_cell
from nbdispatch.notebook.delivery import delivery, is_executing
from nbdispatch.notebook.panel.parts import Control, choice, dropdown, row, switch, with_tooltip
from nbdispatch.notebook.progress import progress_html
from nbdispatch.report.colours import chip
from nbdispatch.report.style import dashboard_link, tip
from nbdispatch.report.units import volume
from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy.names import NAMES, policies
from nbdispatch.runtime.stats import ledgers

_SIZES = {0, 1_000, 10_000, 100_000, 1_000_000}
_OWN_SIZE = "default"
_ABOUT_SIZE = "Sites with fewer elements stay on NumPy"
_HELD = "This kernel takes clicks only when the running and queued cells have ended."


def _button(policy: str) -> str | None:
    name = policy.partition(":")[0]
    return name if name in policies() else None


def _sizes() -> tuple[str, ...]:
    return _OWN_SIZE, *(f"{size:,}" for size in sorted(_SIZES | {for_next_cell().min_size or 0}))


def _size() -> str:
    size = for_next_cell().min_size
    return _OWN_SIZE if size is None else f"{size:,}"


def _choose_size(text: str) -> None:
    size = None if text == _OWN_SIZE else int(text.replace(",", ""))
    choose_setting("min_size", size, f"minimum size: {text}")


def _setting_switch(name: str, label: str, tooltip: str) -> Control:
    return Control(
        name,
        switch(label, tooltip),
        lambda: getattr(for_next_cell(), name),
        lambda is_on: choose_setting(name, is_on, f"{label.lower()}: {'on' if is_on else 'off'}"),
    )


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


def _has_compiled() -> bool:
    return any(row.backend == ledgers.COMPILED for row in ledgers.snapshot(latest_cell=True)[0])


def _status() -> str:
    line, following = every_cell(), for_next_cell().policy
    if not activity.running:
        cells = "The next %%dispatch cell runs" if line is None else "Every cell runs"
        return f"{cells} under {following}." + f" Those with no header have {line}." * bool(line)
    sentences = [f"Running under {(policy := scopes.of_cell().policy)}."]
    if [policy] != activity.running[-1:] and _has_compiled():
        sentences += ["A loop that is compiled already stays so until it ends."]
    if activity.waiting:
        sentences += [f"When this cell ends: {'; '.join(text for text, _ in activity.waiting.values())}."]
    elif following != policy:
        sentences += [f"Cells that name no policy run under {following}."]
    return " ".join(sentences + [_HELD] * (not delivery.is_direct))


class SettingsBar:
    def __init__(self) -> None:
        self._policy = choice(tuple(policies()))
        size = with_tooltip(dropdown("Minimum size", options=_sizes()), _ABOUT_SIZE)
        self._size = Control("min_size", size, _size, _choose_size)
        self._machine, self._status = ipywidgets.HTML(), ipywidgets.HTML().add_class("status")
        self._is_machine_stale = True
        self._controls = [
            Control(
                "policy",
                self._policy,
                lambda: _button(for_next_cell().policy),
                partial(choose_setting, "policy"),
            ),
            Control(
                "every cell",
                switch("Every cell", "Dispatch cells that have no %%dispatch header too"),
                lambda: every_cell() is not None,
                lambda is_on: activity.change("every cell", "", partial(set_every_cell, is_on), waits=False),
            ),
            _setting_switch("fuse", "Fusion", "Run the ops of a site as one kernel"),
            _setting_switch("compile", "Compile loops", "Turn hot Python loops into machine code"),
        ]
        widgets = (control.widget for control in (*self._controls, self._size))
        self.widget = ipywidgets.VBox([row(*widgets), self._machine, self._status])

    def refresh(self) -> None:
        self._size.refresh(options=_sizes())
        self._controls[0].refresh(options=tuple(policies()))
        for control in self._controls:
            control.refresh()
        # A button lights up in the browser alone. The style sheet marks one that Python has not heard of.
        self._policy._dom_classes = "policies", f"heard-{self._policy.value}"
        self._is_machine_stale = True

    def _show_machine(self) -> None:
        """Not behind a running cell's back. It may be using the device, or be about to choose one."""
        if activity.running or (current_thread() is not main_thread() and is_executing()):
            return
        self._is_machine_stale = False
        missing = {name: why for name in NAMES if (why := _shortfall(name))}
        self._policy.tooltips = [missing.get(name, purpose) for name, purpose in policies().items()]
        self._policy.icons = ["ban" * (name in missing) for name in policies()]
        why = for_next_cell().shortfall()
        notice = tip(f"{why} Cells run on the CPU.") if why else ""
        self._machine.value = f'<div class="facts">{_machine()}</div>{notice}'

    def show_status(self) -> None:
        if self._is_machine_stale:
            self._show_machine()
        progress = activity.progress
        tasks = f"<div>{progress_html(progress)}</div>" if progress and not progress.ended else ""
        self._status.value = f'<div class="dim" role="status">{escape(_status())}</div>{tasks}'
