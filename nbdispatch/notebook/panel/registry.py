"""The Registry tab: find an op, read about it, and pin it."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import ipywidgets

from nbdispatch.api.registry import OpInfo, registry
from nbdispatch.api.settings import pin
from nbdispatch.backends import catalogue
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.panel.parts import (
    Control,
    Page,
    code,
    dropdown,
    refill,
    row,
    show,
    text_box,
    with_tooltip,
)
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.report.colours import chip
from nbdispatch.report.style import hint
from nbdispatch.report.tables import Table
from nbdispatch.report.units import counted, shortened
from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy import pins
from nbdispatch.runtime.stats import ledgers

_UNPINNED = "no backend"


def _on(backend: str) -> set[str]:
    return {name for name, op in registry.items() if backend in op.backends}


_FILTERS: dict[str, Callable[[], set[str]]] = {
    "all ops": lambda: set(registry),
    "used so far": lambda: {row.op for row in ledgers.total_rows() if row.op in registry},
    **{f"on {backend}": partial(_on, backend) for backend in catalogue.ACCELERATORS},
    "with a gradient": lambda: {name for name, op in registry.items() if op.differentiable},
    "pinned": lambda: set(pins.by_name()),
}


def _summary(op: OpInfo) -> str:
    """The docstring's first paragraph that is no signature."""
    paragraphs = (" ".join(text.split()) for text in inspect.cleandoc(op.__doc__ or "").split("\n\n"))
    return shortened(next((text for text in paragraphs if text and not re.match(r"[\w.]+\(", text)), ""), 300)


def _attributes(op: OpInfo) -> str:
    if not op.attrs:
        return hint("It takes any attributes." if op.attrs is None else "It has no attributes.")
    rows = []
    for name, field in op.attrs.items():
        is_required = field.default is inspect.Parameter.empty
        rows.append((name, str(field.type), "required" if is_required else repr(field.default)))
    return Table(("attribute", "type", "default"), rows).html()


def _details(op: OpInfo) -> str:
    backends = [(name, op._phrase(name)) for name in op.backends]
    return (
        f"{code(f'{op.name}{op.signature}', 'signature')}<div>{escape(_summary(op))}</div>"
        f"{Table(('backend', 'parameters that it takes'), backends).html()}{_attributes(op)}"
        f"<div><b>Gradient:</b> {'yes, with nd.grad' if op.differentiable else 'none'}</div>"
    )


def _pin(name: str, backend: str) -> None:
    title, chosen = f"pin of {name}", None if backend == _UNPINNED else backend
    activity.change(title, f"{title}: {backend}", partial(pin, name, chosen))


def _pin_remark(op: OpInfo, backend: str | None) -> str:
    if backend is None:
        return ""
    if backend not in op.backends:
        return hint(f"{backend} does not take this op, so it falls back.")
    why = scopes.current().backend(backend).missing()
    return hint(f"{backend} is missing, so the op falls back: {why}") if why else ""


class RegistryPage(Page):
    title = "Registry"

    def __init__(self) -> None:
        self._search = text_box("Search ops", "14em")
        self._filter = dropdown("Show", options=list(_FILTERS))
        self._list = with_tooltip(ipywidgets.Select(rows=9, layout={"width": "auto"}), "Ops")
        self._count, self._details, self._remark = ipywidgets.HTML(), ipywidgets.HTML(), ipywidgets.HTML()
        self._pin_row = row()
        self._pin: Control | None = None
        self._listed: tuple[Any, ...] = (None,)
        columns = [
            ipywidgets.VBox([self._list, self._count]),
            ipywidgets.VBox([self._pin_row, self._remark, self._details]),
        ]
        self.widget = ipywidgets.VBox(
            [row(self._search, self._filter), ipywidgets.HBox(columns).add_class("columns")]
        )
        super().__init__(self._search, self._filter, self._list)

    def state(self) -> Any:
        search, kind = self._search.value.strip().lower()[:200], self._filter.value
        used = _FILTERS[kind]() if kind == "used so far" else None
        return search, kind, pins.by_name(), len(registry), used

    def draw(self, state: Any) -> None:
        search, kind, pinned, *_ = state
        if state != self._listed:
            self._fill(search, kind, pinned, keep=self._list.value if search == self._listed[0] else None)
            self._listed = state
        name = self._list.value
        self._details.value = _details(registry[name]) if name else ""
        self._remark.value = _pin_remark(registry[name], pinned.get(name)) if name else ""
        self._offer_pin(name)

    def _fill(self, search: str, kind: str, pinned: dict[str, str], keep: str | None) -> None:
        search = re.sub(r"^(np|numpy|xp)\.", "", search)
        names = [name for name in _FILTERS[kind]() if search in name.lower()]
        names.sort(key=lambda name: (name != search, not name.startswith(search), name.lower()))
        self._list.options = [(f"{name} (pinned)" if name in pinned else name, name) for name in names]
        self._list.value = keep if keep in names else next(iter(names), None)
        guess = did_you_mean(search, registry) if search and kind == "all ops" else "."
        pinned_ops = "".join(f"<div>{escape(op)} is pinned to {chip(to)}</div>" for op, to in pinned.items())
        self._count.value = hint(counted(len(names), "op") if names else f"No op matches{guess}") + pinned_ops

    def _offer_pin(self, name: str | None) -> None:
        title = f"pin of {name}"
        if self._pin and self._pin.name == title:
            self._pin.refresh()
        elif name:
            widget = dropdown("Pin to", options=[_UNPINNED, *catalogue.names()])
            self._pin = Control(
                title, widget, lambda: pins.by_name().get(name, _UNPINNED), partial(_pin, name)
            )
            refill(self._pin_row, [widget])
        show(self._pin_row, name)
