"""Follow the shell from cell to cell, and rewrite those that are dispatched."""

import ast
import sys
import threading
import traceback
from collections.abc import Callable
from itertools import dropwhile, islice
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from nbdispatch.api.options import OptionError
from nbdispatch.notebook import header, options, snippets
from nbdispatch.notebook.runs import CellRun
from nbdispatch.rewrite import sources
from nbdispatch.runtime.errors import FallbackError
from nbdispatch.runtime.native import MISSING


class _ThreadState(threading.local):
    """A front end may run code on other threads meanwhile."""

    def __init__(self) -> None:
        self.runs: list[CellRun] = []
        self.depth = 0
        """How many cells are running, one inside another, as under `%%capture`."""
        self.cell: str | None = None
        """The source of the cell that is about to be compiled."""
        self.has_code_below = False


class Cells:
    """Follows IPython's events, and is the AST transformer."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell, self.local = shell, _ThreadState()
        self.every_cell: str | None = None
        """The options of `%dispatch on`."""

    @property
    def runs(self) -> list[CellRun]:
        return self.local.runs

    @property
    def leaves_code_out(self) -> bool:
        """Whether the running cell has code below a `%dispatch` line, and is not dispatched."""
        return not self.runs and self.local.has_code_below

    def pre_execute(self) -> None:
        self.local.depth += 1
        self.local.cell = _cell_of_a_file()

    def pre_run_cell(self, info: Any) -> None:
        self.local.cell = info.raw_cell  # not a front end's silent request

    def post_execute(self) -> None:
        while self.runs and self.runs[-1].depth >= self.local.depth:
            result = self.shell.last_execution_result
            self.end(result.error_before_exec or result.error_in_exec if result else None)
        self.local.depth = max(0, self.local.depth - 1)
        self.local.cell, self.local.has_code_below = None, False

    def begin(self, line: str, cell: str, has_header: bool = True) -> None:
        chosen = options.parse(line)
        if self.runs and self.runs[-1].has_header:
            chosen.quiet = True  # the outer cell's summary has this one's work too
        self.runs.append(CellRun(self.shell, chosen, cell, self.local.depth, has_header))

    def end(self, error: BaseException | None = None) -> None:
        run = self.runs.pop()
        if not MISSING:
            from nbdispatch.rewrite.cells import run_ends

            run_ends(is_outermost=not self.runs)
        run.end(error)

    def visit(self, tree: ast.AST) -> ast.AST:
        """Sees each cell, and the code that `%time` and `%timeit` are about to run."""
        if not isinstance(tree, ast.Module):
            return tree
        cell, self.local.cell = self.local.cell, None
        starts_cell = cell is not None
        line = header.take_markers(tree.body)
        has_header = line is not None
        if _has_code_below_the_magic(tree.body):
            self.local.has_code_below = True
        if not has_header and starts_cell and not self.runs and not _only_configures(tree.body):
            line = self.every_cell
        if line is not None:
            try:
                self.begin(line, cell or "", has_header)
            except (OptionError, FallbackError):
                return ast.parse(header.magic_call(line))
        if not starts_cell:  # a function that `%time` defines has no source but this
            sources.remember(tree.body)
        if self.runs and not MISSING:
            from nbdispatch.rewrite.cells import rewrite_cell

            shown = self.shell.ast_node_interactivity if has_header or starts_cell else "last_expr"
            tree.body = rewrite_cell(tree.body, shown, self.line_finder())
        return tree

    def line_finder(self) -> Callable[[int], int]:
        """The first code that a run sees is its cell's. Any later code is some magic's."""
        run = self.runs[0]
        is_snippet, run.is_compiled = run.is_compiled, True
        if is_snippet:
            run.profile.line_of_timed = snippets.line_finder(run.source, self.shell.user_global_ns)
        return run.profile.line_of_timed if is_snippet else int


def cells_of(shell: InteractiveShell | None) -> Cells | None:
    """None unless the extension is loaded there."""
    return next((each for each in shell.ast_transformers if isinstance(each, Cells)), None) if shell else None


def _cell_of_a_file() -> str | None:
    """`%run` and `ipython notebook.ipynb` run cells silently, and no event tells of those."""
    frames = (frame for frame, _ in islice(traceback.walk_stack(sys._getframe()), 12))
    cell = next((f.f_locals.get("cell") for f in frames if f.f_code.co_name == "safe_execfile_ipy"), None)
    return cell if isinstance(cell, str) else None  # both names are IPython's own, and may change


def _magic_of(statement: ast.stmt) -> object:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant(name), _])):
            return name
    return None


def _only_configures(statements: list[ast.stmt]) -> bool:
    """So that `%dispatch off` works even where the options of `%dispatch on` no longer do."""
    magics = set(map(_magic_of, statements))
    return bool(magics) and magics <= {"dispatch", "config", "unload_ext", "reload_ext"}


def _has_code_below_the_magic(statements: list[ast.stmt]) -> bool:
    """Imports and other set-up are no such code."""
    return any(
        _magic_of(statement) in (None, "time", "timeit")
        and not isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
        for statement in dropwhile(lambda statement: _magic_of(statement) != "dispatch", statements)
    )
