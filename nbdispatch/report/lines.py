"""The user's source, with time, backend and reason beside each line."""

from html import escape
from itertools import groupby
from operator import attrgetter

from nbdispatch import reasons
from nbdispatch.program.ir import Place
from nbdispatch.report.bars import bar_of
from nbdispatch.report.colours import chip
from nbdispatch.report.rows import grouped, ops_of, total
from nbdispatch.report.sources import Sources
from nbdispatch.report.style import LONGEST_TEXT, label
from nbdispatch.report.tables import framed, timed
from nbdispatch.report.units import counted, shortened
from nbdispatch.runtime.stats.ledgers import Row, lane_of

_WHOLE_CELL = 30
"""A cell of up to this many lines is shown whole."""
_MOST_REASONS = 3
_HEADS = ("line", "source", "time", "backend", "ops and reason")


def costliest(sources: Sources) -> list[Place]:
    costs = {place: (total(rows, "seconds"), total(rows, "bytes")) for place, rows in sources.work.items()}
    return sorted(costs, key=costs.__getitem__, reverse=True)


def _code(text: str) -> str:
    """A long line wraps under its own indent."""
    text = text.expandtabs(4)
    hang = min(len(text) - len(text.lstrip()), 24) + 2
    markup = escape(shortened(text, LONGEST_TEXT), quote=False)
    return f'<div style="padding-left:{hang}ch;text-indent:-{hang}ch">{markup}</div>'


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
            cells.append(
                f'<td class="w">{chip(lane)}</td>'
                f'<td class="why">{label(ops)}: <span class="dim">{label(reason)}</span></td>'
            )
    return cells


def _line(sources: Sources, place: Place, seconds: float) -> str:
    rows = sources.work.get(place)
    first, *others = _explanations(rows) if rows else ['<td colspan="3"></td>']
    span = f' rowspan="{len(others) + 1}"' if others else ""
    source = _code(sources.text(place)) if place.line else '<i class="dim">on no one line</i>'
    start = f'<td class="n dim"{span}>{place.line or ""}</td><td class="code"{span}>{source}</td>'
    if not rows:
        return f"<tr>{start}{first}</tr>"
    time = f'<td class="n"{span}>{timed(bar_of(rows), seconds).html}</td>'
    return "".join(map('<tr class="work">{}</tr>'.format, (start + time + first, *others)))


def _remark(text: str, time: str = "") -> str:
    return f'<tr><td></td><td>{text}</td><td class="n">{time}</td><td colspan="2"></td></tr>'


def lines_table(sources: Sources, seconds: float, rest: tuple[str, float] | None, most: int) -> str:
    """The `most` costliest lines in their context. `rest` names the time that no line has."""
    ranked = costliest(sources)
    working = set(ranked[:most])
    shown = working.union(*[sources.headers(place)[-3:] for place in working])
    if (length := len(sources.lines[""])) <= min(most, _WHOLE_CELL):
        shown |= {Place("", line + 1) for line in range(length)}
    shown |= {Place(file, line + 1) for file, line in shown if line and (file, line + 2) in shown}
    shown = {place for place in shown if place in sources.work or place.file not in sources.private}
    body = []
    for file, places in groupby(
        sorted(shown, key=lambda p: (p.file, not p.line, p.line)), attrgetter("file")
    ):
        if file:
            body.append(f'<tr><th></th><th colspan="4">{label(sources.title(file))}</th></tr>')
        previous = None
        for place in places:
            if previous and place.line > previous + 1:
                body.append(_remark('<span class="dim">⋮</span>'))
            body.append(_line(sources, place, seconds))
            previous = place.line
    if hidden := [place for place in ranked if place not in shown]:
        bar = bar_of(row for place in hidden for row in sources.work[place])
        body.append(_remark(f"<i>{counted(len(hidden), 'more line')}</i>", timed(bar, seconds).html))
    if rest:
        body.append(_remark(f"<i>{rest[0]}</i>", timed({"": rest[1]}, seconds).html))
    return framed(_HEADS, "".join(body))
