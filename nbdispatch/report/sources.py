"""A cell's work, line by line, and the user's source of those lines."""

import ast
import linecache
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

from nbdispatch.backends import catalogue
from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.reasons import Reason
from nbdispatch.report import outline
from nbdispatch.report.redaction import redacted
from nbdispatch.runtime.stats.ledgers import Ledger, Row
from nbdispatch.runtime.stats.profile import OURS, Profile

History = Sequence[Sequence[str]]
"""The cells of the notebook by their numbers, in each form that IPython keeps."""

_WORTH_SHOWING = 0.05
_MADE_BY_IPYTHON = re.compile(r"u'%%dispatch |.*get_ipython\(\)")
_FILE_OF_A_CELL = re.compile(r"<|.*(ipykernel_\d+|ipython-input-)")


def _is_same(lines: Sequence[str], cell: Sequence[str]) -> bool:
    return len(lines) == len(cell) and all(
        theirs.strip() == ours.strip() or _MADE_BY_IPYTHON.match(theirs)
        for theirs, ours in zip(lines, cell, strict=True)
    )


class Sources:
    """Source that is not in `history`, the notebook's cells, is private: a summary is saved and passed on."""

    def __init__(
        self,
        ledger: Ledger,
        cell: Sequence[str],
        history: History,
        profile: Profile | None = None,
        subject: str = "cell",
    ) -> None:
        self._history, self.subject = history, subject
        self.lines: dict[str, Sequence[str]] = {}
        """Of each file, as they may be shown."""
        self._written: dict[str, str] = {}
        """With the strings, which parsing needs."""
        self.private: set[str] = set()
        self.numbers: dict[str, int] = {}
        """Of the files that are cells of the notebook."""
        cell = "\n".join(cell).rstrip().split("\n") if cell else []
        self._add("", cell)
        seconds, peaks = (profile.seconds, profile.peaks) if profile else ({}, {})
        places = {key.place for key in ledger.rows if key.place}.union(seconds, peaks)
        self._files = {"": Place("", 0)}
        """What stands for each file, and after which line. A cell that was run again has several."""
        for file in sorted({place.file for place in places} - {""}):
            lines = "".join(linecache.getlines(file)).rstrip().split("\n")
            twins = (
                twin for twin, text in self._written.items() if lines != [""] and text.split("\n") == lines
            )
            # A function that this cell defines has a file of its own, and so has the code under `%%capture`.
            head = "\n".join(cell[: -len(lines)]).rstrip().rpartition("\n")[2]
            if _is_same(lines, cell[-len(lines) :]) and (len(lines) == len(cell) or head.startswith("%%")):
                self._files[file] = Place("", len(cell) - len(lines))
            else:
                self._files[file] = Place(next(twins, file), 0)
            if self._files[file].file == file:
                self._add(file, lines)
        self.work: dict[Place, list[Row]] = defaultdict(list)
        self.notes: list[tuple[Place, Reason]] = []
        for key, row in ledger.rows.items():
            if key.op:
                self.work[self._own(key.place or NOWHERE)].append(row)
            else:
                self.notes.append((self._own(key.place or NOWHERE), key.reason))
        self.rows = [(place, row) for place, rows in self.work.items() for row in rows]
        self.is_simulated = any(catalogue.info(row.backend).simulates for _, row in self.rows)
        """Then some of the work was not timed, and the whole took a time that means nothing."""
        self.samples: dict[Place, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for place, spent in seconds.items():
            for name, part in spent.items():
                self.samples[self._own(place)][name] += part
        self.peaks: dict[Place, int] = {}
        for place, peak in sorted(peaks.items(), key=itemgetter(1)):
            self.peaks[self._own(place)] = peak

    def _own(self, place: Place) -> Place:
        file, skipped = self._files[place.file]
        return Place(file, skipped + place.line)

    def _number_of(self, source: str) -> int | None:
        words = source.split()
        for cells in self._history:
            for number in reversed(range(len(cells))):
                if words and words[-1] in cells[number] and cells[number].split() == words:
                    return number
        return None

    def _add(self, file: str, lines: Sequence[str]) -> None:
        source = self._written[file] = "\n".join(lines)
        may_be_cell = not file or _FILE_OF_A_CELL.match(file)
        if may_be_cell and (number := self._number_of(source)) is not None:
            self.lines[file], self.numbers[file] = lines, number
        else:
            self.lines[file] = redacted(source)
            self.private.add(file)

    def text(self, place: Place) -> str:
        """Of a private file, a line that only caught a sample or two stays hidden."""
        lines = self.lines[place.file]
        if place.file in self.private and place not in self.work and place not in self.peaks:
            sampled = sum(seconds for name, seconds in self.samples.get(place, {}).items() if name != OURS)
            lines = lines if sampled >= _WORTH_SHOWING else ()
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
        if file in self.numbers:
            return f"cell [{self.numbers[file]}]"
        return "another notebook" if _FILE_OF_A_CELL.match(file) else os.path.basename(file)

    def name(self, place: Place) -> str:
        """As the subject of a sentence."""
        if not place.line:
            return f"The {self.subject}"
        if not place.file:
            return f"Line {place.line}"
        functions = (n for n in self._around(place) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
        function = next((node.name for node in functions), None)
        return (
            f"Line {place.line} (in {function})"
            if function
            else f"Line {place.line} of {self.title(place.file)}"
        )
