"""Rewrite the top-level code of a cell."""

import ast

from nbdispatch.program.ir import Place
from nbdispatch.rewrite import sources
from nbdispatch.rewrite.limits import CannotRewrite, check_size
from nbdispatch.rewrite.links import table
from nbdispatch.rewrite.statements import Statements
from nbdispatch.runtime.dispatcher import new_tally


def _rewritten(statement: ast.stmt) -> ast.stmt:
    rewriter = Statements(table.link)
    try:
        check_size([statement])
        result = rewriter.statement(statement)
    except (CannotRewrite, RecursionError) as error:
        why = error if isinstance(error, CannotRewrite) else "it is nested too deeply to rewrite"
        note = f"Line {statement.lineno} ran as written: {why}."
        new_tally(Place("", statement.lineno), "", "", note).count(0, 0.0)
        return statement
    table.outlived |= rewriter.has_generator
    return result


def rewrite_cell(statements: list[ast.stmt]) -> list[ast.stmt]:
    table.install()
    sources.remember(statements)
    return list(map(_rewritten, statements))


def run_ends() -> None:
    """After the last of a cell's code has run."""
    table.clear()
