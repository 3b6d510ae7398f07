"""The panel: policy buttons, and a chart of time per op that moves while a cell runs."""

import threading
from html import escape
from typing import Any

import ipywidgets
from IPython import get_ipython

from nbdispatch.notebook.extension import cells_of
from nbdispatch.report import tables
from nbdispatch.report.chart import time_chart
from nbdispatch.runtime import machine, scopes, stats
from nbdispatch.runtime.policies import NAMES

_SECONDS_BETWEEN_FRAMES = 0.5


class Panel(ipywidgets.VBox):  # type: ignore[misc]
    def __init__(self) -> None:
        self._buttons = ipywidgets.ToggleButtons(options=NAMES, style={"button_width": "6em"})
        self._notice, self._chart = ipywidgets.HTML(), ipywidgets.HTML()
        self._drawn: list[stats.Row] | None = None
        self._drawing, self._closed = threading.Lock(), threading.Event()
        super().__init__([self._buttons, self._notice, self._chart])
        self._show_policy()
        self._draw()
        self._buttons.observe(self._choose_policy, "value")
        scopes.observers.append(self._show_policy)
        cells = cells_of(get_ipython())
        self._listeners = cells.listeners if cells else []
        self._listeners.append(self._draw)
        threading.Thread(target=self._tick, name="nbdispatch panel", daemon=True).start()

    def _choose_policy(self, change: dict[str, Any]) -> None:
        if change["new"] != scopes.current().policy.partition(":")[0]:
            scopes.change_current({"policy": change["new"]})

    def _show_policy(self) -> None:
        self._buttons.value = scopes.current().policy.partition(":")[0]
        self._notice.value = escape(machine.shortfall(scopes.current()) or "")

    def _draw(self) -> None:
        with self._drawing:
            rows = stats.total_rows()
            if rows != self._drawn:
                self._drawn = rows
                self._chart.value = time_chart(rows) if rows else escape(tables.EMPTY)

    def _tick(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_FRAMES):
            self._draw()

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            scopes.observers.remove(self._show_policy)
            self._listeners.remove(self._draw)
        super().close()

    def __repr__(self) -> str:
        return f"policy: {scopes.current().policy}\n{tables.stats_text(stats.total_rows())}"


def panel() -> Panel:
    """A widget with buttons for the current policy, and a live chart of time per op and backend."""
    return Panel()
