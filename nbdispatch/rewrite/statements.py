"""Rewrite statements: stores and updates become hooks, and loops get a rewritten and an original body.

The bodies of nested functions and classes stay as written. A function is rewritten when it is called.
"""

import ast
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from nbdispatch.rewrite.expressions import OPS, Expressions, N, changed, closure_over, is_ours, placed
from nbdispatch.rewrite.links import LoopSource
from nbdispatch.runtime.frames import assigned_names, in_order, leaves_loop

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_RESIZE_WANTS_ONE_REFERENCE = sys.version_info >= (3, 14)
"""Then NumPy refuses to resize an array that a hook holds too."""
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def _nothing() -> ast.expr:
    """A loop target that binds no name."""
    return ast.Tuple([], ast.Store())


def _with_blocks(node: N, change: Callable[[list[Any]], list[Any]]) -> N:
    return changed(node, **{name: change(getattr(node, name)) for name in _BLOCKS if hasattr(node, name)})


def without_declarations(block: list[Any]) -> list[Any]:
    """A second copy of a block may not declare its names global or nonlocal again."""

    def stripped(node: Any) -> Any:
        if isinstance(node, ast.Global | ast.Nonlocal):
            return placed(ast.Pass(), node)
        return node if isinstance(node, _DEFINITIONS) else _with_blocks(node, without_declarations)

    return list(map(stripped, block))


def _returns(block: list[Any]) -> list[ast.Return]:
    nodes = [node for node in block if not isinstance(node, _DEFINITIONS)]
    inner = (each for node in nodes for name in _BLOCKS for each in _returns(getattr(node, name, [])))
    return [*(node for node in nodes if isinstance(node, ast.Return)), *inner]


def stored(names: Sequence[str]) -> ast.expr:
    return ast.Tuple([ast.Name(name, ast.Store()) for name in names], ast.Store())


def unbinding(names: Sequence[str], unbound: ast.expr) -> list[ast.stmt]:
    """Statements that delete each variable which holds the marker for nothing."""
    tests = {name: ast.Compare(ast.Name(name, ast.Load()), [ast.Is()], [unbound]) for name in names}
    return [ast.If(test, [ast.Delete([ast.Name(name, ast.Del())])], []) for name, test in tests.items()]


class Statements(Expressions):
    held: Mapping[ast.stmt, int] = {}
    """What `tails.held_in` has found."""

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return list(map(self.statement, statements))

    def statement(self, node: ast.stmt) -> ast.stmt:
        """The node itself where it runs as written. The clauses of `try` and `match` come here too."""
        is_store = isinstance(node, ast.Assign | ast.AugAssign)
        if is_store and not self.spans_lines and (node.lineno != node.end_lineno or node in self.held):
            with self.spanning():
                return self.statement(node)
        match node:
            case ast.Assign([ast.Subscript(container, index)], value):
                [stored] = self.operands([value], then=[container, index])
                store = self.store("store_item", node.targets[0], [self.expr(container), self.expr(index)])
                return changed(node, targets=[store], value=stored)
            case ast.Assign([ast.Name(name)], value) if node in self.held:
                args = [self.expr(value, may_defer=True), closure_over([name], node)]
                return changed(node, value=self.hook("hold", node, args, uses=self.held[node]))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(), "resize")) as call) if (
                _RESIZE_WANTS_ONE_REFERENCE
            ):
                return changed(node, value=self.as_written(call))
            case ast.AugAssign():
                return self.update(node)
            case ast.AnnAssign(value=ast.expr() as value):
                return changed(node, value=self.expr(value))
            case ast.For() if is_ours(node):
                return self.blocks(node)
            case ast.For() | ast.While(orelse=[]):
                return self.loop(node)
            case ast.While():
                return self.loop_with_else(node)
            case ast.Assign() | ast.Expr() | ast.Return() | ast.Raise() | ast.Delete():
                return self.parts(node)
            case ast.Assert(test, message):
                return changed(node, test=self.test(test), msg=message and self.expr(message))
            case ast.If(test):
                return self.blocks(changed(node, test=self.test(test)))
            case ast.ExceptHandler() | ast.match_case():
                return self.blocks(node)
            case ast.With() | ast.AsyncWith() | ast.AsyncFor() | ast.Try() | ast.TryStar() | ast.Match():
                return self.blocks(self.parts(node))
        return node

    def blocks(self, node: N) -> N:
        return _with_blocks(node, self.block)

    def update(self, node: ast.AugAssign) -> ast.stmt:
        op, target = OPS[type(node.op)], node.target
        if isinstance(target, ast.Name):
            old = changed(target, ctx=ast.Load())
            new = self.hook("in_place", node, [old, self.expr(node.value, may_defer=True)], op=op)
            return placed(ast.Assign([target], new), node)
        name = self.mangled(target.attr) if isinstance(target, ast.Attribute) else ""
        index = [self.expr(target.slice)] if isinstance(target, ast.Subscript) else []
        loaded = self.hook("load", target, [self.expr(target.value), *index], name=name)
        update = self.store("update", node, [loaded, self.expr(node.value, may_defer=True)], op=op, name=name)
        return placed(ast.Assign([update], ast.Constant(None)), node)

    def store(self, kind: str, where: ast.AST, pair: list[ast.expr], **details: Any) -> ast.expr:
        """The target `hook[first, second]`."""
        hook = self.hook(kind, where, **details).func
        return placed(ast.Subscript(hook, ast.Tuple(pair, ast.Load()), ast.Store()), where)

    def loop(self, node: ast.For | ast.While) -> ast.stmt:
        """
        for () in phases(items):
            if with_hooks():
                for x in phase(): <rewritten body>
                else: continue
            elif compiled():
                <run it, and take the local variables back>
            else:
                for x in phase(): <original body>
                else: continue
            break
        """
        if isinstance(node, ast.For):
            target, body, where = node.target, node.body, node.iter
        else:
            stop = placed(ast.If(node.test, [ast.Pass()], [ast.Break()]), node.test)
            target, body, where = _nothing(), [stop, *node.body], node.test
        hooks_before = self.hooks
        rewritten = self.block(body)
        if self.hooks == hooks_before:
            unphased = changed(node, iter=self.iterated(where, target)) if isinstance(node, ast.For) else node
            return changed(unphased, orelse=self.block(node.orelse))

        def phase(block: list[ast.stmt]) -> list[ast.stmt]:
            return [ast.For(target, self.hook("phase", where), block, [ast.Continue()])]

        turns = changed(node, orelse=[])
        otherwise = phase(without_declarations(body))
        if self.scope.has_roots:
            compiled = self.hook("compiled", where)
            otherwise = [ast.If(compiled, self._compiled(turns, compiled), otherwise)]
        choice = ast.If(self.hook("with_hooks", where), phase(rewritten), otherwise)
        header = changed(node, end_lineno=where.end_lineno, end_col_offset=where.end_col_offset)
        items = [self.expr(in_order(where))] if isinstance(node, ast.For) else []
        phases = self.hook(
            "loop",
            where,
            [*items, *self.cells_in([target, *body], where)],
            name="" if items else "while",
            guard=self.unpacking(target),
            keywords=self._taken_back(turns),
            source=LoopSource(turns, self.class_name) if self.scope.has_roots else None,
        )
        return placed(ast.For(_nothing(), phases, [choice, ast.Break()], self.block(node.orelse)), header)

    def _taken_back(self, loop: ast.For | ast.While) -> list[str]:
        names = map(self.mangled, assigned_names(loop)) if self.scope.locals else ()
        return [name for name in names if name in self.scope.locals]

    def _compiled(self, loop: ast.For | ast.While, run: ast.expr) -> list[ast.stmt]:
        """
        with compiled():
            for x, y in compiled():
                if x is compiled[compiled]: del x  # a marker, fetched with no call
        if compiled().goes_on: continue
        if compiled().returns: return compiled().result
        """

        def member(name: str) -> ast.expr:
            return ast.Attribute(run, name, ast.Load())

        names = self._taken_back(loop)
        hook = cast(ast.Call, run).func
        unbound = ast.Subscript(hook, hook, ast.Load())
        taking = ast.For(stored(names), run, unbinding(names, unbound) or [ast.Pass()], [])
        statements = [
            ast.With([ast.withitem(run)], [taking]),
            ast.If(member("goes_on"), [ast.Continue()], []),
        ]
        if returns := _returns(loop.body):
            value = member("result") if any(node.value for node in returns) else None
            statements.append(ast.If(member("returns"), [ast.Return(value)], []))
        return statements

    def loop_with_else(self, node: ast.While) -> ast.stmt:
        """`while test: body; else: rest` runs `rest` as its last turn, unless that leaves an outer loop."""
        if leaves_loop(node.orelse):
            return self.blocks(changed(node, test=self.test(node.test)))
        turn = placed(ast.If(node.test, node.body, [*node.orelse, ast.Break()]), node.test)
        return self.loop(changed(node, test=placed(ast.Constant(True), node.test), body=[turn], orelse=[]))
