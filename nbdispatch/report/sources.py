"""A cell's work, line by line, and the user's source of those lines."""

import linecache
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.reasons import Reason
from nbdispatch.report.redaction import redacted
from nbdispatch.runtime.stats.ledgers import Ledger, Row

_FUNCTION = re.compile(r"\s*(?:async\s+)?def\s+(\w+)")
_LOOP = re.compile(r"\s*(?:async\s+)?(for|while)\b")
_MADE_BY_IPYTHON = re.compile(r"u'%%dispatch |.*get_ipython\(\)")
_FILE_OF_A_CELL = re.compile(r"<|.*(ipykernel_\d+|ipython-input-)")
_FARTHEST_HEADER = 500


class Sources:
    """Source that is not in `history`, the notebook's cells, is private: a summary is saved and passed on."""

    def __init__(self, ledger: Ledger, cell: Sequence[str], history: Sequence[str]) -> None:
        self._cell, self._history = cell, history
        self._files: dict[str, Sequence[str]] = {}
        self.private: set[str] = set()
        self._add("", cell)
        self._headers: dict[Place, list[Place]] = {}
        self.work: dict[Place, list[Row]] = defaultdict(list)
        self.notes: list[tuple[Place, Reason]] = []
        homes = {place: self._at_home(place or NOWHERE) for place in {key.place for key in ledger.rows}}
        for key, row in ledger.rows.items():
            if key.op:
                self.work[homes[key.place]].append(row)
            else:
                self.notes.append((homes[key.place], key.reason))
        self.rows = [(place, row) for place, rows in self.work.items() for row in rows]

    def _add(self, file: str, lines: Sequence[str]) -> None:
        source = "\n".join(lines)
        words = source.split()
        may_be_cell = not file or _FILE_OF_A_CELL.match(file)
        if may_be_cell and any(cell.split() == words for cell in reversed(self._history)):
            self._files[file] = lines
        else:
            self._files[file] = list(redacted(source))
            self.private.add(file)

    def _at_home(self, place: Place) -> Place:
        """A function that this cell defines has a file of its own, with the same text."""
        if place.file not in self._files:
            cell = self._cell
            lines = "".join(linecache.getlines(place.file)).rstrip().split("\n")
            is_cell = len(lines) == len(cell) and all(
                theirs.strip() == ours.strip() or _MADE_BY_IPYTHON.match(theirs)
                for theirs, ours in zip(lines, cell, strict=True)
            )
            if is_cell:
                self._files[place.file] = self._files[""]
            else:
                self._add(place.file, lines)
        return Place("", place.line) if self._files[place.file] is self._files[""] else place

    def length(self, file: str) -> int:
        return len(self._files[file])

    def text(self, place: Place) -> str:
        lines = self._files[place.file]
        return lines[place.line - 1].rstrip() if 0 < place.line <= len(lines) else ""

    def headers(self, place: Place) -> list[Place]:
        """The lines that open the blocks around a line, innermost first."""
        if place not in self._headers:
            self._headers[place] = self._find_headers(place)
        return self._headers[place]

    def _find_headers(self, place: Place) -> list[Place]:
        lines, own = self._files[place.file], self.text(place)
        margin = own.removesuffix(own.lstrip())
        indent = len(margin)
        for line in range(place.line - 1, max(0, place.line - _FARTHEST_HEADER), -1) if indent else ():
            start = lines[line - 1][:indent]
            if start != margin and start.lstrip()[:1] not in ("", "#", ")"):
                header = Place(place.file, line)
                return [header, *self.headers(header)]
        return []

    def is_in_loop(self, place: Place) -> bool:
        return any(_LOOP.match(self.text(line)) for line in (place, *self.headers(place)))

    def title(self, file: str) -> str:
        if not file:
            return "This cell"
        return "From another cell" if _FILE_OF_A_CELL.match(file) else os.path.basename(file)

    def name(self, place: Place) -> str:
        """As the subject of a sentence."""
        if not place.line:
            return "The cell"
        if not place.file:
            return f"Line {place.line}"
        matches = (_FUNCTION.match(self.text(line)) for line in (place, *self.headers(place)))
        function = next((match[1] for match in matches if match), None)
        home = "another cell" if _FILE_OF_A_CELL.match(place.file) else self.title(place.file)
        return f"Line {place.line} (in {function})" if function else f"Line {place.line} of {home}"
