"""The user's source, with time, backend and reason beside each line."""

from html import escape
from itertools import groupby

from nbdispatch.program.ir import Place
from nbdispatch.report.bars import amount, bar_of, meter
from nbdispatch.report.colours import chip
from nbdispatch.report.fallbacks import ops_of, reason_of
from nbdispatch.report.sources import Sources
from nbdispatch.report.units import clipped, counted, shortened
from nbdispatch.runtime import reasons
from nbdispatch.runtime.stats import COPIES, Row, lane_of

_WHOLE_CELL = 30
"""A cell of up to this many lines is shown whole."""
_MOST_REASONS = 3
_LONGEST_TEXT = 200
_HEAD = (
    '<thead><tr><th class="n">line</th><th>source</th><th class="n">time</th>'
    "<th>backend</th><th>ops and reason</th></tr></thead>"
)


def costliest(sources: Sources) -> list[Place]:
    def cost(place: Place) -> tuple[float, int]:
        rows = sources.work[place]
        return sum(row.seconds for row in rows), sum(row.bytes for row in rows)

    return sorted(sources.work, key=cost, reverse=True)


def _text(text: str) -> str:
    return escape(shortened(text, _LONGEST_TEXT), quote=False)


def _code(text: str) -> str:
    """A long line wraps under its own indent."""
    text = text.expandtabs(4)
    hang = min(len(text) - len(text.lstrip()), 24) + 2
    return f'<div style="padding-left:{hang}ch;text-indent:-{hang}ch">{_text(text)}</div>'


def _explanations(rows: list[Row]) -> list[str]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in sorted(rows, key=lambda row: (-row.seconds, -row.bytes)):
        groups.setdefault((lane_of(row), reason_of(row)), []).append(row)
    # Past the first few reasons, only a further backend is worth a row.
    lanes = [lane for lane, _ in groups]
    cells = []
    for index, ((lane, reason), group) in enumerate(groups.items()):
        if index < _MOST_REASONS or lane not in lanes[:index]:
            ops = ", ".join(clipped(ops_of(group), 5))
            ops += f" × {sum(row.calls for row in group):,}" * (group[0].op in COPIES)  # noqa: RUF001
            reason += " (sampled)" * any(row.reason.endswith(reasons.SAMPLED) for row in group)
            cells.append(
                f'<td class="w">{chip(lane)}</td>'
                f'<td class="why">{_text(ops)}: <span class="dim">{_text(reason)}</span></td>'
            )
    return cells


def _line(sources: Sources, place: Place, rows: list[Row], seconds: float) -> str:
    first, *others = _explanations(rows) or ['<td colspan="3"></td>']
    span = f' rowspan="{len(others) + 1}"' * bool(others)
    source = _code(sources.text(place)) if place.line else '<i class="dim">on no one line</i>'
    start = f'<td class="n dim"{span}>{place.line or ""}</td><td class="code"{span}>{source}</td>'
    if not rows:
        return f"<tr>{start}{first}</tr>"
    bar = bar_of(rows)
    time = f'<td class="n"{span}>{amount(bar)} {meter(bar, seconds)}</td>'
    return "".join(f'<tr class="work">{cells}</tr>' for cells in (start + time + first, *others))


def _remark(text: str, time: str = "") -> str:
    return f'<tr><td></td><td>{text}</td><td class="n">{time}</td><td colspan="2"></td></tr>'


def listing(sources: Sources, seconds: float, rest: tuple[str, float] | None, most: int) -> str:
    """The `most` costliest lines in their context. `rest` names the time that no line has."""
    ranked = costliest(sources)
    working = set(ranked[:most])
    shown = working.union(*(sources.headers(place)[-3:] for place in working))
    if sources.length("") <= min(most, _WHOLE_CELL):
        shown |= {Place("", line + 1) for line in range(sources.length(""))}
    shown |= {Place(file, line + 1) for file, line in shown if line and Place(file, line + 2) in shown}
    body = []
    for file, places in groupby(sorted(shown, key=lambda p: (p.file, not p.line, p.line)), lambda p: p.file):
        if file:
            body.append(f'<tr><th></th><th colspan="4">{_text(sources.title(file))}</th></tr>')
        previous = None
        for place in places:
            if previous and place.line > previous + 1:
                body.append(_remark('<span class="dim">⋮</span>'))
            body.append(_line(sources, place, sources.work.get(place, []), seconds))
            previous = place.line
    if hidden := [place for place in ranked if place not in shown]:
        bar = bar_of(row for place in hidden for row in sources.work[place])
        body.append(
            _remark(f"<i>{counted(len(hidden), 'more line')}</i>", f"{amount(bar)} {meter(bar, seconds)}")
        )
    if rest:
        body.append(_remark(f"<i>{rest[0]}</i>", f"{amount({'': rest[1]})} {meter({'': rest[1]}, seconds)}"))
    return f'<div class="scroll"><table>{_HEAD}<tbody>{"".join(body)}</tbody></table></div>'
