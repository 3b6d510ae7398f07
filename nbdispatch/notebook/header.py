"""Turn a `%%dispatch` header into a marker statement, so that IPython runs the cell itself.

Errors, interrupts, `await`, `;` and line numbers then behave as in any cell. IPython may transform a
cell twice, so nothing here has an effect: the options travel in the marker, a string on the header's line.
"""

import ast
import re
from typing import Any

from nbdispatch.api.options import OptionError
from nbdispatch.notebook import options
from nbdispatch.notebook.snippets import RUNS_PYTHON

_HEADER = re.compile(r"\s*%%dispatch(?=[\s#]|$)(.*)", re.IGNORECASE | re.DOTALL)
_MARKER = "%%dispatch "
"""How the string begins. It has the prefix `u` too, which tells it from a cell's docstring."""


def _is_blank(line: str) -> bool:
    return line.strip(" \t\r\n\f\ufeff")[:1] in ("", "#")


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    for number, line in enumerate(lines):
        if match := _HEADER.match(line.lstrip("\ufeff")):
            return number, match[1].strip()
        if not _is_blank(line) and not RUNS_PYTHON.match(line):
            break
    return None


def magic_call(line: str) -> str:
    """A statement that raises whatever the header `line` raises."""
    return f"get_ipython().run_cell_magic('dispatch', {line!r}, 'pass')\n"


class HeaderTransformer:
    has_side_effects = True  # keeps it out of the terminal's test for a finished cell, which goes by the `%%`

    def __init__(self, shell: Any) -> None:
        self.shell = shell

    def __call__(self, lines: list[str]) -> list[str]:
        if not (found := _find_header(lines)):
            return lines
        number, line = found
        try:
            options.parse(line)
        except OptionError:
            return [magic_call(line)]
        marker = "u" + repr(_MARKER + " ".join(options.words_of(line))) + "\n"
        magics = [earlier.lstrip() for earlier in lines[:number] if not _is_blank(earlier)]
        body = magics + lines[number + 1 :]
        code = self.as_whole_cell(body)
        blanks = next((count for count, text in enumerate(body) if text.strip()), 0)
        return ["\n"] * (number - len(magics)) + [marker] + ["\n"] * blanks + code.splitlines(keepends=True)

    def as_whole_cell(self, body: list[str]) -> str:
        """So that a pasted body, another cell magic and a one-line automagic all work."""
        if not "".join(body).strip():
            return ""
        manager = self.shell.input_transformer_manager
        for transform in manager.cleanup_transforms + manager.line_transforms:
            body = transform(body)
        if len("".join(body).splitlines()) != 1:
            return "".join(body)  # IPython goes on to the magics in it, which takes tokenizing
        with self.shell.builtin_trap:
            code: str = self.shell.prefilter_manager.prefilter_lines(
                "".join(manager.do_token_transforms(body))
            )
        return code + "\n"


def take_markers(statements: list[ast.stmt]) -> str | None:
    """Remove the leading markers, and give their options."""
    lines = []
    for statement in statements:
        match statement:
            case ast.Expr(ast.Constant(str(text), kind="u")) if text.startswith(_MARKER):
                lines.append(text.removeprefix(_MARKER))
            case _:
                break
    del statements[: len(lines)]
    return " ".join(lines) if lines else None
