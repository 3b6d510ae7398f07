"""Rows of stats as a table, in text, HTML and CSV."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from html import escape

from nbdispatch.report.bars import amount, bar_of, meter
from nbdispatch.report.colours import chip
from nbdispatch.report.style import LONGEST_TEXT, label, styled
from nbdispatch.report.units import counted, shortened, volume
from nbdispatch.runtime.stats.ledgers import RECORD_KEYS, Row, lane_of

EMPTY = "No array work yet. Put %%dispatch at the top of a cell that uses NumPy, and run it."

_HEADS = ("op", "backend", "calls", "time", "bytes", "reason")
_NUMERIC = (2, 3, 4)
_KINDS = {"backend": ' class="w"', "reason": ' class="why"'}


def text_table(heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> str:
    lines = [heads, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def padded(column: int, cell: str) -> str:
        return cell.rjust(widths[column]) if column in numeric else cell.ljust(widths[column])

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines)


class Html(str):
    """A cell that is markup already."""


def _markup_table(heads: Sequence[str], rows: Iterable[Iterable[str]], numeric: Collection[int]) -> str:
    kinds = [' class="n"' if column in numeric else _KINDS.get(head, "") for column, head in enumerate(heads)]
    head = "".join([f"<th{kind}>{label(text, True)}</th>" for kind, text in zip(kinds, heads, strict=True)])
    body = "".join([f"<tr>{''.join(map('<td{}>{}</td>'.format, kinds, row))}</tr>" for row in rows])
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def bare_table(heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> str:
    """Cells are text. A column headed "backend" gets its colours. The result belongs inside `styled`."""

    def markup(head: str, text: str) -> str:
        return text if isinstance(text, Html) else chip(text) if head == "backend" else escape(text)

    return _markup_table(heads, (map(markup, heads, row) for row in rows), numeric)


def html_table(heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> str:
    return styled(bare_table(heads, rows, numeric))


def _cells(row: Row) -> tuple[str, ...]:
    return row.op, row.backend, f"{row.calls:,}", amount(bar_of([row])), volume(row.bytes), row.why


def stats_text(rows: Sequence[Row]) -> str:
    return text_table(_HEADS, map(_cells, rows), _NUMERIC) if rows else EMPTY


def stats_table(rows: Sequence[Row], most: int) -> str:
    """The first rows, each with a bar for its time."""
    longest = max([row.seconds for row in rows])

    def cells(row: Row) -> tuple[str, ...]:
        bar = {lane_of(row): row.seconds}
        op, reason = label(row.op, True), label(row.why, True)
        time = f"{amount(bar)} {meter(bar, longest)}"
        return (
            op,
            chip(shortened(row.backend, LONGEST_TEXT)),
            f"{row.calls:,}",
            time,
            volume(row.bytes),
            reason,
        )

    rest = f'<div class="dim">and {counted(len(rows) - most, "more row")}</div>' if len(rows) > most else ""
    return _markup_table(_HEADS, map(cells, rows[:most]), _NUMERIC) + rest


def stats_html(rows: Sequence[Row]) -> str:
    return styled(stats_table(rows, most=100) if rows else escape(EMPTY))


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
