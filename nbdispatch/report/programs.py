"""A program as text and as HTML."""

from collections.abc import Iterator
from html import escape
from itertools import islice
from typing import NamedTuple

from nbdispatch.program import text
from nbdispatch.program.listing import Listing, Spelling, Statement
from nbdispatch.report.tables import Table
from nbdispatch.report.units import counted, duration

_MOST_LINES = 400
_WIDEST_CODE = 70
_HEADS = ("instruction", "backend", "kernel", "time", "line")
_FACTS = ("{}", "kernel {}", "{}", "line {}")
"""The columns after the first, in the text form."""


class Line(NamedTuple):
    code: str
    backend: str = ""
    kernel: str = ""
    time: str = ""
    line: str = ""


def _line(statement: Statement, code: str) -> Line:
    where = str(statement.place.line or "")
    if statement.spelling is Spelling.CHECK:
        return Line(code, line=where)
    time = duration(statement.seconds) if statement.seconds else ""
    return Line(code, statement.backend, str(statement.kernel or ""), time, where)


def _all_lines(listing: Listing) -> Iterator[Line]:
    names = text.names_of(listing)
    for stretch in text.stretches(listing):
        if stretch.times > 1:
            yield Line(f"{stretch.times:,} times, of which the first:")
        for statement in stretch.statements:
            yield _line(
                statement, "  " * (stretch.times > 1) + text.statement_text(statement, listing, names)
            )
    if returns := text.returns_text(listing, names):
        yield Line(returns if len(returns) < 300 else f"{returns[:300]} ...")


def _lines(listing: Listing) -> list[Line]:
    lines = list(islice(_all_lines(listing), _MOST_LINES + 1))
    return lines[:_MOST_LINES] + [Line("... (`instructions` has them all)")] * (len(lines) > _MOST_LINES)


def _heading(listing: Listing) -> str:
    return f"program({text.inputs_text(listing)}): {counted(len(listing.statements), 'instruction')}"


def _notes(listing: Listing) -> list[str]:
    notes = [f"Not recorded: {omission}" for omission in listing.omitted if omission != listing.refusal]
    return notes + [f"Cannot be replayed: {listing.refusal}"] * bool(listing.refusal)


def program_text(listing: Listing) -> str:
    lines = _lines(listing)
    width = min(_WIDEST_CODE, max((len(line.code) for line in lines if line.backend), default=0))

    def shown(line: Line) -> str:
        facts = ", ".join(form.format(fact) for form, fact in zip(_FACTS, line[1:], strict=True) if fact)
        return f"  {line.code:{width}}  # {facts}" if facts else f"  {line.code}"

    return "\n".join([_heading(listing), *map(shown, lines), *_notes(listing)])


def program_html(listing: Listing) -> str:
    rows = [
        line._replace(code=line.code.replace("  ", "\N{NO-BREAK SPACE}" * 4, 1)) for line in _lines(listing)
    ]
    notes = "".join(f"<div>{escape(note)}</div>" for note in _notes(listing))
    table = Table(_HEADS, rows)._repr_html_()
    style = "font-family:var(--jp-code-font-family,monospace)"
    return f'<div style="{style}"><b>{escape(_heading(listing))}</b>{table}</div>{notes}'
