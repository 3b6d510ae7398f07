"""Rewrite the top-level code of a cell."""

import ast
import sys
from collections.abc import Callable

from nbdispatch import reasons
from nbdispatch.program.ir import Place
from nbdispatch.rewrite import roots
from nbdispatch.rewrite.barriers import Guarded, may_record
from nbdispatch.rewrite.expressions import changed, placed
from nbdispatch.rewrite.hooks import make_hook
from nbdispatch.rewrite.limits import TOO_DEEP, CannotRewrite, check_size
from nbdispatch.rewrite.links import TABLE_NAME, HookSpec, Position, table
from nbdispatch.rewrite.namespaces import Namespace
from nbdispatch.rewrite.statements import Statements
from nbdispatch.runtime import scopes
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.stats.counters import note


class _Cell(Guarded):
    """IPython runs a cell one statement at a time, and looks at values and errors in between."""

    shows_all = False

    def statement(self, node: ast.stmt) -> ast.stmt:
        if self.shows_all and isinstance(node, ast.Expr):
            return changed(node, value=self.guard("before_use", node.value))
        return super().statement(node)

    def top_level(self, node: ast.stmt, is_last: bool) -> list[ast.stmt]:
        match node:  # These mean something else inside a block.
            case ast.ImportFrom(module="__future__"):
                return [node]
            case ast.Expr(ast.Constant(str())):  # it becomes `__doc__`
                return [self.barrier(node), node] if is_last else [node]
        if is_last and isinstance(node, ast.Expr):
            # It must stay an expression to be shown, so its value waits in the table for a moment.
            entries = ast.Attribute(ast.Name(TABLE_NAME, ast.Load()), "entries", ast.Load())
            slot = ast.Subscript(entries, ast.Constant("kept"), ast.Store())
            value = self.hook("guard", node.value, [self.expr(node.value)], guard="barrier", ends_cell=True)
            keep = placed(ast.Assign([slot], value), node)
            take = ast.Call(ast.Attribute(entries, "pop", ast.Load()), [slot.slice], [])
            return [*self.then_barrier([keep], node, if_it_raises=True), placed(ast.Expr(take), node)]
        return self.then_barrier(self.block([node]), node, if_it_raises=not is_last, ends_cell=is_last)


def _shown_name(node: ast.stmt) -> list[ast.stmt]:
    """What IPython adds under `last_expr_or_assign`, which it could not find in rewritten code."""
    match node:
        case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)) | ast.AnnAssign(ast.Name(name)):
            return [placed(ast.Expr(ast.Name(name, ast.Load())), node)]
    return []


def _names(statements: list[ast.stmt]) -> set[str]:
    """Those that it calls, imports or reads as attributes."""
    names = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Call(ast.Name(name)) | ast.Attribute(attr=name) | ast.alias(name):
                names.add(name)
    return names


def rewrite_cell(
    statements: list[ast.stmt], interactivity: str = "last_expr", line_of: Callable[[int], int] = int
) -> list[ast.stmt]:
    """`interactivity` says which values IPython shows. `line_of` gives a line's number in the cell."""
    table.install(make_hook)

    def link(spec: HookSpec, at: Position) -> ast.expr:
        return table.link(spec if line_of is int else spec._replace(line=line_of(spec.line)), at)

    is_guarded = scopes.has_device() or scopes.recording.get()
    is_guarded = is_guarded or may_record(_names(statements), vars(sys.modules["__main__"]))
    scope = Namespace() if line_of is int else Namespace.of_source(statements)
    rewriter = (_Cell if is_guarded else Statements)(link, scope=scope)
    if isinstance(rewriter, _Cell) and statements:
        rewriter.shows_all = interactivity in ("all", "last")
        if interactivity == "last_expr_or_assign":
            statements = statements + _shown_name(statements[-1])
    result: list[ast.stmt] = []
    for node in statements:
        try:
            check_size([node])
            if isinstance(rewriter, _Cell):
                result += rewriter.top_level(node, is_last=node is statements[-1])
            else:
                result.append(rewriter.statement(node))
        except (CannotRewrite, RecursionError) as error:
            why = error if isinstance(error, CannotRewrite) else TOO_DEEP
            note(Place("", line_of(node.lineno)), reasons.LINE_AS_WRITTEN(why))
            result += [rewriter.barrier(node), node] if isinstance(rewriter, _Cell) else [node]
    table.outlived |= rewriter.has_generator
    return result


def run_ends(is_outermost: bool = True) -> None:
    """After the last of a cell's code has run."""
    residency.of_thread().finish()
    if is_outermost:
        table.clear()
        roots.rearm()
