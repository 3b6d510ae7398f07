"""The variant of rewritten code under which data may stay on a device.

It is default-deny: wherever Python might run code that no hook sees, a guard first shows the value to
the residency, which brings home what that code could read. The guards are the residency's methods:

    before_test   the value's truth or length is asked for, or it is unpacked
    before_format it is turned into text
    before_use    it is hashed, compared or searched
    before_store  it is subscripted as a target
    barrier       anything may happen
"""

import ast
import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import FunctionType

from nbdispatch.rewrite.expressions import N, changed, is_constant, operation, placed
from nbdispatch.rewrite.sources import Definition
from nbdispatch.rewrite.statements import Statements
from nbdispatch.runtime.frames import in_order
from nbdispatch.runtime.recording.reach import names_read

_KEYS_PER_BUILD = 32
"""Python hashes the keys of a longer display as it goes."""
_NO_CODE_RUNS = (ast.Pass, ast.Break, ast.Continue, ast.Global, ast.Nonlocal, ast.AnnAssign)
"""Where these are left as written. `statement` guards an annotation that calls anything."""


def _is_simple(node: ast.AST | None) -> bool:
    if isinstance(node, ast.Tuple):
        return all(map(_is_simple, node.elts))
    return node is None or isinstance(node, ast.Name) or (isinstance(node, ast.expr) and is_constant(node))


def _is_text_or_constant(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or is_constant(node)


def _is_quiet(node: ast.AST) -> bool:
    """Whether a statement or a lambda that runs as written needs no barrier."""
    if not isinstance(node, Definition):
        return isinstance(node, _NO_CODE_RUNS)
    annotations = [arg.annotation for arg in ast.walk(node.args) if isinstance(arg, ast.arg)]
    evaluated = [*node.args.defaults, *node.args.kw_defaults, *annotations, getattr(node, "returns", None)]
    return not getattr(node, "decorator_list", None) and all(map(_is_simple, evaluated))


def _calls(nodes: Iterable[ast.AST | None]) -> bool:
    """Whether evaluating these may write to an array."""
    return any(isinstance(child, ast.Call) for node in nodes if node for child in ast.walk(node))


def _opens_recording(value: object) -> bool:
    """Whether it is `nd.record`, or a context manager that is made from a function which uses that."""
    generator = vars(value).get("__wrapped__") if type(value) is FunctionType else None
    if type(generator) is not FunctionType or not inspect.isgeneratorfunction(generator):
        return False
    names = {generator.__name__, *generator.__code__.co_names}
    return "record" in names or any(_is_record(generator.__globals__.get(name)) for name in names)


def _is_record(value: object) -> bool:
    return type(value) is FunctionType and value.__name__ == "record"


def may_record(names: Collection[str], scope: Mapping[str, object]) -> bool:
    """Whether code that uses these names may open a recording, which needs guards to see what it does."""
    return "record" in names or any(_opens_recording(scope.get(name)) for name in names)


class Guarded(Statements):
    guarded = True

    def guard(self, name: str, node: ast.expr) -> ast.expr:
        rewritten = self.expr(node)
        return self.hook("guard", node, [rewritten], guard=name) if name else rewritten

    def barrier(self, where: ast.AST) -> ast.stmt:
        return placed(ast.Expr(self.before_unseen(where)), where)

    def before_unseen(self, node: ast.AST) -> ast.expr:
        """A barrier, which tells a recording what variables the code that runs as written reads."""
        return self.hook("guard", node, guard="barrier", read_later=names_read(node))

    def then_barrier(
        self, body: list[ast.stmt], where: ast.AST, if_it_raises: bool = False, ends_cell: bool = False
    ) -> list[ast.stmt]:
        hook = self.hook("guard", where, guard="barrier", may_defer=if_it_raises, ends_cell=ends_cell).func
        return [placed(ast.With([ast.withitem(hook)], body), where)]

    def as_written(self, node: ast.expr) -> ast.expr:
        return placed(ast.BoolOp(ast.Or(), [self.before_unseen(node), node]), node)

    def iterated(self, iterable: ast.expr, target: ast.expr) -> ast.expr:
        return self.hook("iterate", iterable, [self.expr(in_order(iterable))], guard=self.unpacking(target))

    def unpacking(self, target: ast.expr) -> str:
        if not isinstance(target, ast.Tuple | ast.List):
            return "" if isinstance(target, ast.Name) else "barrier"
        items = (item.value if isinstance(item, ast.Starred) else item for item in target.elts)
        return "before_test" if all(isinstance(item, ast.Name) for item in items) else "barrier"

    def test(self, node: ast.expr) -> ast.expr:
        """Guards go on the leaves, so that Python still asks each for its truth once."""
        match node:
            case ast.BoolOp(_, values):
                return changed(node, values=list(map(self.test, values)))
            case ast.UnaryOp(ast.Not(), operand):
                return changed(node, operand=self.test(operand))
            case ast.IfExp(test, body, orelse):
                return changed(node, test=self.test(test), body=self.test(body), orelse=self.test(orelse))
        return node if is_constant(node) else self.guard("before_test", node)

    def used(self, node: ast.expr, later: Iterable[ast.AST | None] = ()) -> ast.expr:
        if isinstance(node, ast.Starred):
            return changed(node, value=self.used(node.value))
        return node if is_constant(node) else self.guard("barrier" if _calls(later) else "before_use", node)

    def after_keys(self, keys: Sequence[ast.expr | None], node: ast.expr) -> ast.expr:
        """Keys that are names are guarded again. Others cannot be evaluated twice."""
        variable = [key for key in keys[-_KEYS_PER_BUILD:] if key and not _is_text_or_constant(key)]
        if not variable or isinstance(node, ast.Starred) or _is_simple(node):
            return node
        if not all(map(_is_simple, variable)):
            return self.hook("guard", node, [node], guard="barrier") if _calls([node]) else node
        again = self.hook("guard", node, [ast.Tuple(variable, ast.Load())], guard="before_use")
        return placed(ast.Subscript(ast.Tuple([node, again], ast.Load()), ast.Constant(0), ast.Load()), node)

    def expr(self, node: ast.expr, may_defer: bool = False) -> ast.expr:
        match node:
            case ast.BoolOp(_, [*tested, last]):
                return changed(node, values=[*map(self.test, tested), self.expr(last)])
            case ast.UnaryOp(ast.Not()):
                return self.test(node)
            case ast.IfExp(test, body, orelse):
                return changed(node, test=self.test(test), body=self.expr(body), orelse=self.expr(orelse))
            case ast.Compare(left, ops, rest) if not operation(node) and not all(
                isinstance(op, ast.Is | ast.IsNot) for op in ops
            ):
                return changed(
                    node, left=self.used(left), comparators=[self.used(item, [item]) for item in rest]
                )
            case ast.FormattedValue(value, _, spec):
                if _calls([spec]):
                    return changed(node, value=self.guard("barrier", value))
                return changed(
                    node, value=self.guard("before_format", value), format_spec=spec and self.expr(spec)
                )
            case ast.Starred(value, ast.Load()):
                return changed(node, value=self.guard("before_test", value))
            case ast.Set(items):
                return changed(
                    node, elts=[self.after_keys(items[:n], self.used(item)) for n, item in enumerate(items)]
                )
            case ast.Dict(keys, values):
                guarded = map(self.guard, ("" if key else "before_test" for key in keys), values)
                return changed(
                    node,
                    keys=[key and self.used(key) for key in keys],
                    values=[self.after_keys(keys[: n + 1], value) for n, value in enumerate(guarded)],
                )
            case ast.Yield(value) | ast.YieldFrom(value) | ast.Await(value):
                return changed(node, value=self.guard("barrier", value or placed(ast.Constant(None), node)))
            case ast.Lambda() if not _is_quiet(node):
                return self.as_written(node)
            case ast.Attribute(value, name, ast.Store() | ast.Del()):
                return changed(
                    node, value=self.hook("guard", node, [self.expr(value)], name=self.mangled(name))
                )
            case ast.Subscript(value, index, ast.Store() | ast.Del()):
                is_opaque = isinstance(index, ast.Slice) or _calls([index])
                index = self.guard("barrier" if is_opaque else "before_use", index)
                return changed(node, value=self.guard("before_store", value), slice=index)
        return super().expr(node, may_defer)

    def managed(self, item: ast.withitem) -> ast.withitem:
        """The hook stands in for the manager, which the residency sees on the way in and on the way out."""
        manager, name = item.context_expr, item.optional_vars
        return ast.withitem(self.hook("manager", manager, [self.expr(manager)]), name and self.expr(name))

    def parts(self, node: N) -> N:
        match node:
            case ast.keyword(None, value):
                return changed(node, value=self.guard("before_test", value))
            case ast.withitem(manager):
                return changed(node, context_expr=self.guard("barrier", manager))
        return super().parts(node)

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block = []
        for node, rewritten in zip(statements, super().block(statements), strict=True):
            if rewritten is node and not _is_quiet(node):
                block.append(self.barrier(node))
            block.append(rewritten)
        return block

    def statement(self, node: ast.stmt) -> ast.stmt:
        match node:
            case ast.Assign(targets, value) if any(isinstance(t, ast.Tuple | ast.List) for t in targets):
                items = [item for t in targets for item in getattr(t, "elts", ())]
                is_nested = len(targets) > 1 or any(
                    isinstance(getattr(i, "value", i), ast.Tuple | ast.List) for i in items
                )
                guarded = self.guard("barrier" if is_nested else "before_test", value)
                return changed(node, targets=list(map(self.expr, targets)), value=guarded)
            case ast.AnnAssign(target, annotation, value) if not isinstance(target, ast.Name) or _calls(
                [annotation]
            ):
                if value:
                    return changed(node, value=self.guard("barrier", value))
                return placed(ast.If(self.as_written(placed(ast.Constant(True), node)), [node], []), node)
            case ast.Raise(error, cause):
                return changed(
                    node,
                    exc=error and self.guard("barrier", error),
                    cause=cause and self.guard("barrier", cause),
                )
            case ast.Match(subject):
                return self.blocks(changed(node, subject=self.guard("barrier", subject)))
            case ast.AsyncFor(_, iterable, body):
                rewritten = self.blocks(changed(node, iter=self.guard("barrier", iterable)))
                return changed(rewritten, body=self.then_barrier(rewritten.body, body[-1]))
            case ast.With(items) if all(isinstance(item.optional_vars, ast.Name | None) for item in items):
                return self.blocks(changed(node, items=list(map(self.managed, items))))
            case ast.With() | ast.AsyncWith():
                block = self.blocks(self.parts(node))
                return changed(block, body=self.then_barrier(block.body, node))
            case ast.Try(handlers=handlers) | ast.TryStar(handlers=handlers):
                kinds = [
                    h if not h.type or _is_simple(h.type) else changed(h, type=self.as_written(h.type))
                    for h in handlers
                ]
                return self.blocks(changed(node, handlers=kinds))
        return super().statement(node)
