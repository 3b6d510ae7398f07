"""Rows of stats as a table, in text and in HTML."""

from collections.abc import Collection, Iterable, Sequence
from html import escape

from nbdispatch.report.colours import chip
from nbdispatch.report.units import duration, volume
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


def html_table(heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> str:
    """Cells are text. A column headed "backend" gets its colours."""

    def cell(tag: str, column: int, text: str) -> str:
        content = chip(text) if tag == "td" and heads[column] == "backend" else escape(text)
        style = "text-align:right;white-space:nowrap" if column in numeric else "text-align:left"
        return f'<{tag} style="{style};padding:1px 8px">{content}</{tag}>'

    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(cell(tag, *pair) for pair in enumerate(cells))}</tr>"

    body = "".join(line("td", row) for row in rows)
    head = f"<thead>{line('th', heads)}</thead>"
    return f'<table style="margin:4px 0;table-layout:auto">{head}<tbody>{body}</tbody></table>'


def _cells(rows: Iterable[Row]) -> list[tuple[str, ...]]:
    return [
        (
            r.op,
            r.backend,
            f"{r.calls:,}",
            "not timed" if r.backend == "simulated" else duration(r.seconds),
            volume(r.bytes),
            r.reason,
        )
        for r in rows
    ]


def stats_text(rows: Sequence[Row]) -> str:
    return text_table(_HEADS, _cells(rows), _NUMERIC) if rows else EMPTY


def stats_html(rows: Sequence[Row]) -> str:
    return html_table(_HEADS, _cells(rows), _NUMERIC) if rows else f"<p>{escape(EMPTY)}</p>"
