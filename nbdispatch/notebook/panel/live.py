"""The Live tab: work per op, and a timeline."""

from typing import Any

import ipywidgets

from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.panel.parts import Page, button, choice, download, row, show
from nbdispatch.report import chart, figures, tables
from nbdispatch.report.bars import MEASURES
from nbdispatch.report.style import hint
from nbdispatch.runtime.stats import ledgers

_SCOPES = (("this cell", True), ("all cells", False))
_NOTHING_IN_CELL = 'No dispatched cell has done array work yet. Choose "all cells" for the rest.'
_NOTHING_ENDED = "A cell is running. Each op appears here when it ends."


class LivePage(Page):
    title = "Live"

    def __init__(self) -> None:
        self._measure, self._scope = choice(list(MEASURES)), choice(_SCOPES, value=False)
        self._chart = ipywidgets.HTML().add_class("live-chart")
        self._link, self._age = ipywidgets.HTML(), ipywidgets.HTML()
        self._exported: list[ledgers.Row] | None = None
        self._actions = row(
            button("Reset", self._reset, "Forget the stats"),
            button("CSV", self._export_csv, "Export these stats as a table"),
            button("PNG", self._export_png, "Export the bars as a picture"),
            self._link,
            self._age,
        )
        self.widget = ipywidgets.VBox([row(self._measure, self._scope), self._chart, self._actions])
        super().__init__(self._measure, self._scope)

    def state(self) -> Any:
        return *ledgers.snapshot(latest_cell=self._scope.value), bool(activity.running)

    def draw(self, state: Any) -> None:
        rows, spans, is_running = state
        if rows:
            self._chart.value = chart.bar_chart(rows, self._measure.value) + chart.timeline(spans)
        elif is_running:
            self._chart.value = hint(_NOTHING_ENDED)
        else:
            self._chart.value = hint(_NOTHING_IN_CELL if ledgers.total_rows() else tables.EMPTY)
            self._link.value = ""
        # The link outlasts the next frame, or nobody could click it while a cell runs.
        self._age.value = hint("as it was when you asked") * bool(self._link.value and rows != self._exported)
        show(self._actions, rows)

    def _reset(self) -> None:
        ledgers.reset()
        self._link.value = ""
        self.refresh()

    def _offer(self, rows: list[ledgers.Row], name: str, data: bytes, kind: str) -> None:
        self._exported, self._link.value, self._age.value = rows, download(name, data, kind), ""

    def _export_csv(self) -> None:
        rows = self.state()[0]
        self._offer(rows, "nbdispatch-stats.csv", tables.stats_csv(rows).encode(), "text/csv")

    def _export_png(self) -> None:
        rows = self.state()[0]
        self._offer(
            rows, "nbdispatch-stats.png", figures.plot(rows, self._measure.value)._repr_png_(), "image/png"
        )
