"""The panel's charts: bars per op, and a timeline.

Matplotlib draws the marks, which stretch to any width. The labels are HTML, so they keep their size in a
narrow sidebar, follow the theme, and cost a running cell almost nothing to redraw.
"""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from nbdispatch.backends import catalogue
from nbdispatch.report.bars import Bar, amount, bars_by_op
from nbdispatch.report.colours import chip, in_order, look_of, symbol
from nbdispatch.report.figures import SAMPLED, is_sampled, totals
from nbdispatch.report.style import hint
from nbdispatch.report.units import duration
from nbdispatch.runtime.stats.ledgers import Row, Span

_Mark = tuple[str, float, float, float, float]
"""A lane, then left and right from 0 to 1, and top and bottom in rows."""
_THINNEST = 0.004


def _svg(marks: Iterable[_Mark], rows: int) -> str:
    figure = Figure(figsize=(6, 6), frameon=False)
    figure.set_layout_engine("none")
    outlines: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for lane, left, right, top, bottom in marks:
        high, low = 1 - top / rows, 1 - bottom / rows
        outlines[lane] += [(left, low), (right, low), (right, high), (left, high), (left, low)]
    for lane, corners in outlines.items():
        codes = [Path.MOVETO, *[Path.LINETO] * 3, Path.CLOSEPOLY] * (len(corners) // 5)
        figure.add_artist(PathPatch(Path(corners, codes), facecolor=look_of(lane).colour, linewidth=0))
    text = io.StringIO()
    FigureCanvasSVG(figure).print_svg(text, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    # Matplotlib's style rule and ids would apply to the whole page.
    svg = re.sub(r'^.*?(?=<svg)|<style.*?</style>| id="[^"]*"', "", text.getvalue(), flags=re.DOTALL)
    return svg.replace("<svg ", '<svg aria-hidden="true" preserveAspectRatio="none" ', 1)


def _chart(names: list[str], marks: Iterable[_Mark], values: Iterable[str], axis: str = "") -> str:
    def column(cells: Iterable[str]) -> str:
        return "".join(f"<div>{cell}</div>" for cell in cells)

    return (
        f'<div class="chart"><div class="names">{column(names)}</div>'
        f'<div class="marks">{_svg(marks, len(names))}</div><div>{column(values)}</div>{axis}</div>'
    )


def _stacks(bars: Sequence[Bar]) -> Iterator[_Mark]:
    longest = max(sum(bar.values()) for bar in bars) or 1
    for row, bar in enumerate(bars):
        left = 0.0
        for lane, part in bar.items():
            yield lane, left, (left := left + part / longest), row + 0.17, row + 0.83


def bar_chart(rows: Sequence[Row], measure: str) -> str:
    """After each bar come its total and the symbols of its backends."""
    bars = bars_by_op(rows, measure)
    lanes = in_order({lane for bar in bars.values() for lane in bar})
    legend = "".join(f"<span>{chip(lane)}</span>" for lane in lanes)
    names = [f'<span title="{escape(op)}">{escape(op)}</span>' for op in bars]
    texts = totals(rows, bars, measure)
    values = (f"{text} {''.join(map(symbol, bar))}" for text, bar in zip(texts, bars.values(), strict=True))
    heading = f'<div class="heading"><b>{measure.capitalize()} per op</b>{legend}</div>'
    return heading + _chart(names, _stacks(list(bars.values())), values) + hint(SAMPLED) * is_sampled(texts)


def _strips(spans: Sequence[Span], lanes: list[str], whole: float) -> Iterator[_Mark]:
    left = 0.0
    for span in spans:
        width = span.seconds / whole
        for lane, seconds in span.busy.items():
            floor = lanes.index(lane) + 0.95
            if lane == "copies":
                tick = min(left + width / 2, 1 - 2 * _THINNEST)
                yield lane, tick, tick + 2 * _THINNEST, floor - 0.8, floor
            else:
                share = 0.5 if catalogue.info(lane).simulates else min(1, seconds / (span.seconds or 1))
                start = min(left, 1 - _THINNEST)
                yield lane, start, start + max(width, _THINNEST), floor - max(0.08, 0.8 * share), floor
        left += width


def timeline(spans: Sequence[Span]) -> str:
    """A strip for each backend, as high as its share of the time, and a tick wherever data was copied."""
    lanes = in_order({lane for span in spans for lane in span.busy})
    whole = sum(span.seconds for span in spans)
    values = (amount({lane: sum(span.busy.get(lane, 0) for span in spans)}) for lane in lanes)
    axis = f'<div class="axis dim"><span>0</span><span>{duration(whole)}</span></div>'
    heading = '<div class="heading"><b>Timeline</b><span class="dim">share of the time</span></div>'
    return heading + _chart(list(map(chip, lanes)), _strips(spans, lanes, whole or 1), values, axis)
