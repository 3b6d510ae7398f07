"""A bar chart of time per op, stacked by backend. It uses neither pyplot nor `rcParams`."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence

from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from nbdispatch.report.colours import chip, colour_of
from nbdispatch.report.units import duration
from nbdispatch.runtime.stats import Row

_MOST_BARS = 12
_INK = "#010203"
"""Replaced by the page's text colour, so that the chart follows a dark theme."""


def _bars(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    by_op: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row in rows:
        by_op[row.op][row.backend] += row.seconds
    ops = sorted(by_op, key=lambda op: -sum(by_op[op].values()))
    for op in ops[_MOST_BARS - 1 :] if len(ops) > _MOST_BARS else ():
        for backend, seconds in by_op.pop(op).items():
            by_op["other"][backend] += seconds
    return {op: by_op[op] for op in (*ops, "other") if op in by_op}


def time_chart(rows: Sequence[Row]) -> str:
    """HTML: a legend and an inline SVG."""
    bars = _bars(rows)
    figure = Figure(figsize=(6, 0.26 * len(bars)), frameon=False)
    longest, height = max(sum(bar.values()) for bar in bars.values()) or 1, 1 / len(bars)
    style = {"color": _INK, "fontsize": 9, "va": "center", "usetex": False, "parse_math": False}
    for index, (op, bar) in enumerate(bars.items()):
        left, middle = 0.27, 1 - (index + 0.5) * height
        figure.text(left - 0.01, middle, op, style, ha="right")
        for backend, seconds in bar.items():
            width = 0.6 * seconds / longest
            corner = (left, middle - 0.35 * height)
            figure.add_artist(
                Rectangle(corner, width, 0.7 * height, facecolor=colour_of(backend), linewidth=0)
            )
            left += width
        figure.text(left + 0.01, middle, duration(sum(bar.values())), style)
    text = io.StringIO()
    FigureCanvasSVG(figure).print_svg(text, metadata={"Date": None})
    svg = re.sub(
        r"<style.*?</style>|<metadata>.*?</metadata>|^.*?(?=<svg)", "", text.getvalue(), flags=re.DOTALL
    )
    svg = svg.replace(_INK, "currentColor").replace(
        "<svg ", '<svg role="img" style="max-width:100%;height:auto" ', 1
    )
    legend = " &nbsp; ".join(map(chip, dict.fromkeys(row.backend for row in rows)))
    return f"<div>Time per op: &nbsp; {legend}</div>{svg}"
