"""Stats drawn with matplotlib. Nothing here uses pyplot or sets `rcParams`."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from nbdispatch.report.bars import MEASURES, Bar, amount, bars_by_op
from nbdispatch.report.colours import in_order, look_of
from nbdispatch.report.units import shortened
from nbdispatch.runtime.stats.ledgers import Row

_AS_TEXT: dict[str, Any] = {"usetex": False, "parse_math": False}
SAMPLED = "≥ sampled: later calls ran as written, uncounted"


def totals(rows: Sequence[Row], bars: dict[str, Bar], measure: str) -> list[str]:
    """The text after each bar. The last bar has the ops that have none of their own."""
    sampled = {row.op if row.op in bars else next(reversed(bars)) for row in rows if row.sampled}
    return ["≥ " * (op in sampled and any(bar.values())) + amount(bar, measure) for op, bar in bars.items()]


def is_sampled(totals: list[str]) -> bool:
    return any(text.startswith("≥") for text in totals)


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        data = io.BytesIO()
        FigureCanvasAgg(self).print_png(data)
        return data.getvalue()


def plot(rows: Sequence[Row], measure: str, ax: Axes | None = None) -> Any:
    if measure not in MEASURES:
        raise ValueError(f"the measure must be one of {', '.join(MEASURES)}, not {measure!r}")
    bars = bars_by_op(rows, measure)
    if ax is None:
        ax = Picture(figsize=(7, 1.1 + 0.3 * len(bars)), dpi=96, layout="constrained").add_subplot()
    ends = [0.0] * len(bars)
    for lane in in_order({lane for bar in bars.values() for lane in bar}):
        widths, look = [bar.get(lane, 0.0) for bar in bars.values()], look_of(lane)
        style: dict[str, Any] = {"color": look.colour, "hatch": look.hatch, "edgecolor": "white"}
        ax.barh(range(len(bars)), widths, left=ends, label=lane, linewidth=0, **style)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    texts = totals(rows, bars, measure)
    for index, total in enumerate(texts):
        ax.text(ends[index], index, f" {total}", va="center", **_AS_TEXT)
    if is_sampled(texts):
        ax.set_title(SAMPLED, loc="right", fontsize="small", **_AS_TEXT)
    ax.set_yticks(range(len(bars)), [shortened(op, 30) for op in bars], **_AS_TEXT)
    ax.set(xticks=[], xlim=(0, 1.2 * max(ends, default=0) or 1), ylim=(max(len(bars), 1) - 0.4, -0.6))
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    ax.set_title(f"{measure.capitalize()} per op" if bars else "No array work yet", loc="left", **_AS_TEXT)
    if bars:
        legend = ax.legend(loc="upper left", bbox_to_anchor=(0, 0), ncols=6, frameon=False)
        for text in legend.get_texts():
            text.set(**_AS_TEXT)
    return ax.figure
