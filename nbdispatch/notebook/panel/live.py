"""The Live tab: work per op, and a timeline."""

from typing import Any

import ipywidgets

from nbdispatch.notebook.panel.parts import Page, button, choice, download, row, show
from nbdispatch.report import chart, figures, tables
from nbdispatch.report.bars import MEASURES
from nbdispatch.report.style import hint
from nbdispatch.runtime.stats import ledgers

_SCOPES = (("this cell", True), ("all cells", False))
_NOTHING_IN_CELL = 'The last dispatched cell did no array work. Choose "all cells", or run another.'


class LivePage(Page):
    title = "Live"

    def __init__(self) -> None:
        self._measure, self._scope = choice(list(MEASURES)), choice(_SCOPES, value=False)
        self._chart = ipywidgets.HTML().add_class("live-chart")
        self._link = ipywidgets.HTML()
        self._actions = row(
            button("Reset", self._reset, "Forget the stats"),
            button("CSV", self._export_csv, "Export these stats as a table"),
            button("PNG", self._export_png, "Export the bars as a picture"),
            self._link,
        )
        self.widget = ipywidgets.VBox([row(self._measure, self._scope), self._chart, self._actions])
        super().__init__(self._measure, self._scope)

    def state(self) -> Any:
        return ledgers.snapshot(latest_cell=self._scope.value)

    def draw(self, state: Any) -> None:
        rows, spans = state
        if rows:
            self._chart.value = chart.bar_chart(rows, self._measure.value) + chart.timeline(spans)
        else:
            self._chart.value = hint(_NOTHING_IN_CELL if ledgers.total_rows() else tables.EMPTY)
        self._link.value = ""
        show(self._actions, rows)

    def _reset(self) -> None:
        ledgers.reset()
        self.refresh()

    def _export_csv(self) -> None:
        text = tables.stats_csv(self.state()[0])
        self._link.value = download("nbdispatch-stats.csv", text.encode(), "text/csv")

    def _export_png(self) -> None:
        picture = figures.plot(self.state()[0], self._measure.value)
        self._link.value = download("nbdispatch-stats.png", picture._repr_png_(), "image/png")
