"""A cell's work, line by line, and the user's source of those lines."""

import ast
import linecache
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.reasons import Reason
from nbdispatch.report import outline
from nbdispatch.report.redaction import redacted
from nbdispatch.runtime.stats.ledgers import Ledger, Row

_MADE_BY_IPYTHON = re.compile(r"u'%%dispatch |.*get_ipython\(\)")
_FILE_OF_A_CELL = re.compile(r"<|.*(ipykernel_\d+|ipython-input-)")


def _is_same(lines: Sequence[str], cell: Sequence[str]) -> bool:
    return len(lines) == len(cell) and all(
        theirs.strip() == ours.strip() or _MADE_BY_IPYTHON.match(theirs)
        for theirs, ours in zip(lines, cell, strict=True)
    )


class Sources:
    """Source that is not in `history`, the notebook's cells, is private: a summary is saved and passed on."""

    def __init__(self, ledger: Ledger, cell: Sequence[str], history: Sequence[str]) -> None:
        self._history = history
        self.lines: dict[str, Sequence[str]] = {}
        """Of each file, as they may be shown."""
        self._written: dict[str, str] = {}
        """With the strings, which parsing needs."""
        self.private: set[str] = set()
        self._add("", cell)
        for file in {key.place.file for key in ledger.rows if key.place} - {""}:
            lines = "".join(linecache.getlines(file)).rstrip().split("\n")
            if not _is_same(lines, cell):  # a function that this cell defines has a file of its own
                self._add(file, lines)
        self.work: dict[Place, list[Row]] = defaultdict(list)
        self.notes: list[tuple[Place, Reason]] = []
        for key, row in ledger.rows.items():
            place = key.place or NOWHERE
            if place.file not in self.lines:
                place = Place("", place.line)
            if key.op:
                self.work[place].append(row)
            else:
                self.notes.append((place, key.reason))
        self.rows = [(place, row) for place, rows in self.work.items() for row in rows]

    def _add(self, file: str, lines: Sequence[str]) -> None:
        source = self._written[file] = "\n".join(lines)
        words = source.split()
        may_be_cell = not file or _FILE_OF_A_CELL.match(file)
        if may_be_cell and any(cell.split() == words for cell in reversed(self._history)):
            self.lines[file] = lines
        else:
            self.lines[file] = redacted(source)
            self.private.add(file)

    def text(self, place: Place) -> str:
        lines = self.lines[place.file]
        return lines[place.line - 1].rstrip() if 0 < place.line <= len(lines) else ""

    def _around(self, place: Place) -> list[outline.Opener]:
        return outline.statements_around(self._written[place.file], place.line)

    def headers(self, place: Place) -> list[Place]:
        """The earlier lines that open the statements around a line, innermost first."""
        return [Place(place.file, node.lineno) for node in self._around(place) if node.lineno < place.line]

    def is_in_loop(self, place: Place) -> bool:
        return any(isinstance(node, ast.For | ast.AsyncFor | ast.While) for node in self._around(place))

    def runs_once(self, place: Place) -> bool:
        """Whether it is a line of the cell itself, in no loop, function or comprehension."""
        repeats = any(
            isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node in self._around(place)
        )
        return not (place.file or repeats or self.is_in_loop(place) or " for " in self.text(place))

    def title(self, file: str) -> str:
        return "From another cell" if _FILE_OF_A_CELL.match(file) else os.path.basename(file)

    def name(self, place: Place) -> str:
        """As the subject of a sentence."""
        if not place.line:
            return "The cell"
        if not place.file:
            return f"Line {place.line}"
        functions = (n for n in self._around(place) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
        function = next((node.name for node in functions), None)
        home = "another cell" if _FILE_OF_A_CELL.match(place.file) else self.title(place.file)
        return f"Line {place.line} (in {function})" if function else f"Line {place.line} of {home}"
