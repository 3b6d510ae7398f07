"""`nd.stats` and `nd.reset_stats`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nbdispatch.report import runs
from nbdispatch.report.style import styled
from nbdispatch.report.tables import stats_html, stats_table
from nbdispatch.runtime.stats import ledgers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Stats:
    """A snapshot of the array work done so far, with a row for each op, backend and reason."""

    def __init__(self, rows: list[ledgers.Row], cells: Sequence[runs.Run] = ()) -> None:
        self._rows, self._runs = rows, cells

    def to_records(self, by: str = "op") -> list[dict[str, Any]]:
        """The rows, slowest first, as dicts of `op`, `backend`, `calls`, `seconds`, `bytes` and `reason`.

        With `by="line"`, the lines of the last 200 dispatched cells that have ended, as dicts of `cell`,
        `line`, `source`, `seconds`, `kind` and `peak_bytes`.
        """
        if by not in ("op", "line"):
            raise ValueError(f'by is "op" or "line", not {by!r}')
        return runs.line_records(self._runs) if by == "line" else [row.record() for row in self._rows]

    def plot(self, measure: str = "time", ax: "Axes | None" = None) -> "Figure":
        """Bars of "time", "calls" or "bytes" per op, stacked by backend, on `ax` or in a new figure."""
        from nbdispatch.report.figures import plot

        figure: Figure = plot(self._rows, measure, ax)
        return figure

    def __repr__(self) -> str:
        return repr(stats_table(self._rows))

    def _repr_html_(self) -> str:
        return styled(stats_html(self._rows, most=100))


def stats() -> Stats:
    """The array work done since the last reset: calls, time and bytes by op, backend and reason."""
    return Stats(ledgers.total_rows(), list(runs.kept))


def reset_stats() -> None:
    """Forget the array work done so far."""
    ledgers.reset()
    runs.kept.clear()
