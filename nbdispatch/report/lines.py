"""The user's source, with the time, memory, backend and reason of each line."""

from collections.abc import Mapping
from html import escape
from itertools import groupby
from operator import attrgetter

from nbdispatch import reasons
from nbdispatch.program.ir import Place
from nbdispatch.report.colours import chip
from nbdispatch.report.rows import grouped, ops_of, total
from nbdispatch.report.runs import Run
from nbdispatch.report.style import LONGEST_TEXT, label
from nbdispatch.report.tables import framed, timed
from nbdispatch.report.timings import LineTime
from nbdispatch.report.units import counted, duration, shortened, volume
from nbdispatch.runtime.stats.ledgers import Row, lane_of
from nbdispatch.runtime.stats.profile import OURS, PYTHON

_WHOLE_CELL = 30
"""A cell of up to this many lines is shown whole."""
_MOST_REASONS = 3
_WORTH_A_REMARK = 0.1
"""Of a line's time."""
_HEADS = ("line", "source, backend and reason", "time")
_MEANINGS = {
    PYTHON: "plain Python",
    OURS: "nbdispatch itself, planning or compiling",
    "": "too brief to sample",
}


def spent_in(name: str) -> str:
    return _MEANINGS.get(name, name)


def _code(text: str) -> str:
    """A long line wraps under its own indent."""
    text = text.expandtabs(4)
    hang = min(len(text) - len(text.lstrip()), 24) + 2
    markup = escape(shortened(text, LONGEST_TEXT), quote=False)
    return f'<pre class="source" style="padding-left:{hang}ch;text-indent:-{hang}ch">{markup}</pre>'


def _explanations(rows: list[Row]) -> list[str]:
    rows = sorted(rows, key=attrgetter("seconds", "bytes"), reverse=True)
    groups = grouped(rows, lambda row: (lane_of(row), row.reason.text))
    cells, lanes = [], set()
    for index, ((lane, reason), group) in enumerate(groups.items()):
        # Past the first few reasons, only a further backend is worth a row.
        if index < _MOST_REASONS or lane not in lanes:
            lanes.add(lane)
            ops = ops_of(group, 5)
            if lane == "copies":
                ops += f" × {total(group, 'calls'):,}"  # noqa: RUF001
            elif group[0].reason.row is reasons.HOT_LOOP:
                ops = counted(total(group, "calls"), "turn")
            reason += " (sampled)" * any(map(attrgetter("sampled"), group))
            cells.append(f'{chip(lane)} {label(ops)}: <span class="dim">{label(reason)}</span>')
    return cells


def _samples(line: LineTime) -> list[str]:
    return [
        f'{label(spent_in(name))}: <span class="dim">{duration(seconds)}{" (sampled)" * bool(name)}</span>'
        for name, seconds in sorted(line.sampled.items(), key=lambda item: -item[1])
        if seconds >= _WORTH_A_REMARK * line.seconds
    ]


def _line(run: Run, place: Place, was: float | None) -> str:
    line = run.lines.get(place)
    source = _code(run.sources.text(place)) if place.line else '<i class="dim">on no one line</i>'
    remarks = _explanations(run.sources.work.get(place, [])) + _samples(line) if line else []
    why = "".join(f'<div class="why">{remark}</div> ' for remark in remarks)
    time = ""
    if line:
        share = f"{min(1, line.seconds / run.seconds):.0%} " * (line.seconds >= run.seconds / 100)
        time = timed(line.bar, run.seconds).html if line.seconds or line.ops else ""
        time += f'<div class="dim"> {share}{f"peak {volume(line.peak)}" * bool(line.peak)}</div>'
    if was is not None:
        time += f"<div><i> {f'was {duration(was)}' if was else 'new'}</i></div>"
    start = '<tr class="work">' if line else "<tr>"
    number = f'<td class="n dim">{place.line or ""}</td>'
    return f'{start}{number}<td>{source}{why}</td><td class="n">{time}</td></tr>'


def _remark(text: str, time: str = "") -> str:
    return f'<tr><td></td><td>{text}</td><td class="n">{time}</td></tr>'


def lines_table(run: Run, were: Mapping[Place, float], most: int) -> str:
    """The `most` costliest lines in their context. `were` has earlier times."""
    sources, ranked = run.sources, list(run.lines)
    working = {*ranked[:most], *were}
    shown = working.union(*[sources.headers(place)[-3:] for place in working])
    if (length := len(sources.lines[""])) <= min(most, _WHOLE_CELL):
        shown |= {Place("", line + 1) for line in range(length)}
    shown |= {Place(file, line + 1) for file, line in shown if line and (file, line + 2) in shown}
    shown = {place for place in shown if place in run.lines or place.file not in sources.private}
    body = []
    for file, places in groupby(
        sorted(shown, key=lambda p: (not p.line, p.file, p.line)), attrgetter("file")
    ):
        if file:
            body.append(_remark(f"<b>From {label(sources.title(file))}</b>"))
        previous = None
        for place in places:
            if previous and place.line > previous + 1:
                body.append(_remark('<span class="dim">⋮</span>'))
            body.append(_line(run, place, were.get(place)))
            previous = place.line
    if hidden := [run.lines[place] for place in ranked if place not in shown]:
        bar = {"": sum(line.seconds for line in hidden)}
        body.append(_remark(f"<i>{counted(len(hidden), 'more line')}</i>", timed(bar, run.seconds).html))
    return framed(_HEADS, "".join(body))
