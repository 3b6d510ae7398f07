"""Rows of stats as a table, in text, HTML and CSV."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, fields
from html import escape

from nbdispatch.report.bars import amount, bar_of, meter
from nbdispatch.report.colours import chip
from nbdispatch.report.style import styled
from nbdispatch.report.units import counted, shortened, volume
from nbdispatch.runtime.stats import Row

EMPTY = "No array work yet. Put %%dispatch at the top of a cell that uses NumPy, and run it."

_HEADS = ("op", "backend", "calls", "time", "bytes", "reason")
_NUMERIC = (2, 3, 4)


def text_table(heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> str:
    lines = [heads, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def padded(column: int, cell: str) -> str:
        return cell.rjust(widths[column]) if column in numeric else cell.ljust(widths[column])

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines)


class Html(str):
    """A cell that is markup already."""


def bare_table(heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> str:
    """Cells are text. A column headed "backend" gets its colours. The result belongs inside `styled`."""
    kinds = {"backend": ' class="w"', "reason": ' class="why"'}

    def cell(tag: str, column: int, text: str) -> str:
        markup = chip if tag == "td" and heads[column] == "backend" else escape
        kind = ' class="n"' if column in numeric else kinds.get(heads[column], "")
        return f"<{tag}{kind}>{text if isinstance(text, Html) else markup(text)}</{tag}>"

    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(cell(tag, *pair) for pair in enumerate(cells))}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table><thead>{line("th", heads)}</thead><tbody>{body}</tbody></table></div>'


def html_table(heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> str:
    return styled(bare_table(heads, rows, numeric))


def _cells(row: Row) -> tuple[str, ...]:
    return row.op, row.backend, f"{row.calls:,}", amount(bar_of([row])), volume(row.bytes), row.reason


def stats_text(rows: Sequence[Row]) -> str:
    return text_table(_HEADS, map(_cells, rows), _NUMERIC) if rows else EMPTY


def stats_table(rows: Sequence[Row], most: int) -> str:
    """The first rows, each with a bar for its time."""
    longest = max(row.seconds for row in rows)

    def cells(row: Row) -> tuple[str, ...]:
        op, backend, calls, time, nbytes, reason = (shortened(text, 200) for text in _cells(row))
        return op, backend, calls, Html(f"{time} {meter(bar_of([row]), longest)}"), nbytes, reason

    rest = f'<div class="dim">and {counted(len(rows) - most, "more row")}</div>' * (len(rows) > most)
    return bare_table(_HEADS, map(cells, rows[:most]), _NUMERIC) + rest


def stats_html(rows: Sequence[Row]) -> str:
    return styled(stats_table(rows, most=100) if rows else escape(EMPTY))


def _inert(value: object) -> object:
    """A spreadsheet would run such a text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def stats_csv(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(Row))
    writer.writerows(map(_inert, astuple(row)) for row in rows)
    return text.getvalue()
