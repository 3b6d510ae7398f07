"""Tables in text and HTML, and the stats as one."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from operator import call
from typing import Any, NamedTuple

from nbdispatch.report.bars import Bar, amount, meter
from nbdispatch.report.colours import chip
from nbdispatch.report.style import hint, label, styled
from nbdispatch.report.units import counted, volume
from nbdispatch.runtime.stats.ledgers import RECORD_KEYS, Row, lane_of

EMPTY = "No array work yet. Put %%dispatch at the top of a cell that uses NumPy, and run it."

# A column's head says how it looks.
_NUMERIC = ("calls", "time", "bytes", "speed-up", "kernel", "line")
_CLASSES = dict.fromkeys(_NUMERIC, ' class="n"') | {"backend": ' class="w"', "reason": ' class="why"'}
_MARKUP: dict[str, Callable[[str], str]] = dict(op=label, backend=chip, calls=str, bytes=str, reason=label)


class Cell(NamedTuple):
    """One that has more to show in HTML than its text."""

    text: str
    html: str


def timed(bar: Bar, whole: float, is_wide: bool = False) -> Cell:
    time = amount(bar)
    return Cell(time, f"{time} {meter(bar, whole, is_wide)}")


def framed(heads: Sequence[str], body: str) -> str:
    head = "".join([f"<th{_CLASSES.get(head, '')}>{head}</th>" for head in heads])
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


@dataclass
class Table:
    heads: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    if_empty: str = ""

    def __repr__(self) -> str:
        lines: list[Any] = [self.heads, *([getattr(cell, "text", cell) for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = [str.rjust if head in _NUMERIC else str.ljust for head in self.heads]
        text = "\n".join("  ".join(map(call, pads, line, widths)).rstrip() for line in lines)
        return text if self.rows else self.if_empty

    def html(self) -> str:
        """It belongs inside `styled`."""
        if not self.rows:
            return escape(self.if_empty)
        template = "".join([f"<td{_CLASSES.get(head, '')}>{{}}</td>" for head in self.heads])
        markups = [_MARKUP.get(head, escape) for head in self.heads]
        body = ""
        for row in self.rows:
            pairs = zip(markups, row, strict=True)
            cells = [markup(cell) if isinstance(cell, str) else cell.html for markup, cell in pairs]
            body += f"<tr>{template.format(*cells)}</tr>"
        return framed(self.heads, body)

    def _repr_html_(self) -> str:
        return styled(self.html())


def stats_table(rows: Sequence[Row]) -> Table:
    longest = max([row.seconds for row in rows], default=0)
    cells = []
    for row in rows:
        time = timed({lane_of(row): row.seconds}, longest)
        cells.append((row.op, row.backend, f"{row.calls:,}", time, volume(row.bytes), row.why))
    return Table(("op", "backend", "calls", "time", "bytes", "reason"), cells, EMPTY)


def stats_html(rows: Sequence[Row], most: int) -> str:
    rest = hint(f"and {counted(len(rows) - most, 'more row')}") if len(rows) > most else ""
    return stats_table(rows[:most]).html() + rest


def _inert(value: object) -> object:
    """A spreadsheet would run such a text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def stats_csv(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(RECORD_KEYS)
    writer.writerows(map(_inert, row.record().values()) for row in rows)
    return text.getvalue()
