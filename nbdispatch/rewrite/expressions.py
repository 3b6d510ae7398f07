"""Rewrite expressions: each operator, call, attribute and subscript becomes a call of a hook.

A hook whose consumer is another hook may hand it a deferred op in place of an array, and so the ops
of a site meet in one kernel. Operands are still evaluated once and in Python's order, and live only
on the interpreter's stack. The original tree is never changed: the code that runs as written shares it.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from nbdispatch.compiler import comprehensions
from nbdispatch.ops.tables import OPERATORS
from nbdispatch.rewrite.links import HookSpec, Link, LoopSource, Position
from nbdispatch.rewrite.namespaces import Namespace, names_in
from nbdispatch.runtime.frames import CONSUMERS, in_order
from nbdispatch.runtime.spellings import is_fusable_method

N = TypeVar("N", bound=ast.AST)
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

OPS = {operator.node: name for name, operator in OPERATORS.items()}
_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.JoinedStr)
_LEAVES = (ast.Name, ast.Constant, ast.Load)
_WATCHED = (ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Call, ast.keyword)
_SEES_LOCALS = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})
_ELEMENTS = {
    ast.ListComp: {"elt": ""},
    ast.SetComp: {"elt": "before_use"},
    ast.DictComp: {"key": "before_use", "value": ""},
    ast.GeneratorExp: {"elt": "barrier"},
}
"""The guards for what a comprehension yields, hashes or merely keeps."""
_OF_A_CELL = Namespace()
_WITH_HOOKS, _PHASE = "@with_hooks", "@phase"


def changed(node: N, **fields: Any) -> N:
    copy = type(node).__new__(type(node))
    vars(copy).update(vars(node), **fields)
    return copy


def position_of(node: ast.AST) -> Position:
    get = vars(node).get
    return {name: get(name) for name in ast.expr._attributes}


def placed(node: N, where: ast.AST) -> N:
    """Give new nodes the position of the source that they stand for."""
    position = position_of(where)
    stack: list[Any] = [node]
    while stack:
        child = stack.pop()
        if type(child) is list:
            stack += child
        elif isinstance(child, ast.AST) and "lineno" not in (fields := vars(child)):
            stack += map(fields.get, child._fields)
            if child._attributes:
                fields.update(position)
    return node


def ours(node: N) -> N:
    """Mark generated code, which gets no hooks."""
    vars(node)["is_ours"] = True
    return node


def is_ours(node: ast.AST) -> bool:
    return "is_ours" in vars(node)


def is_constant(node: ast.expr) -> bool:
    """Whether the compiler can fold it."""
    if isinstance(node, ast.BinOp):
        return is_constant(node.right) and is_constant(node.left)
    return isinstance(node, ast.Constant) or (isinstance(node, ast.UnaryOp) and is_constant(node.operand))


def _is_fixed_index(node: Any) -> bool:
    """Such as `1:-1, i`, which runs no code. Stencils are full of them."""
    parts = node.elts if type(node) is ast.Tuple else (node.lower, node.upper, node.step)
    return all(
        part is None
        or type(part) is ast.Name
        or (_is_fixed_index(part) if type(part) is ast.Slice else is_constant(part))
        for part in parts
    )


def operation(node: ast.AST) -> tuple[str, list[ast.expr]] | None:
    """The op that an operator stands for, and its operands."""
    match node:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPS:
            return OPS[type(op)], [left, right]
        case ast.UnaryOp(op, operand) if type(op) in OPS:
            return OPS[type(op)], [operand]
    return None


def unpacks(call: ast.Call) -> bool:
    return any(isinstance(arg, ast.Starred) for arg in call.args) or any(k.arg is None for k in call.keywords)


def _is_mistaken(call: ast.Call) -> bool:
    """Whether the compiler warns of it, or refuses it."""
    names = [keyword.arg for keyword in call.keywords if keyword.arg]
    return isinstance(call.func, _LITERALS) or len(set(names) - {"__debug__"}) < len(names)


def _counts_references(call: ast.Call) -> bool:
    """From Python 3.14 a local variable is passed without a new reference, which a hook would add."""
    match call:
        case ast.Call(ast.Name("getrefcount") | ast.Attribute(attr="getrefcount"), [ast.Name()]):
            return True
    return False


def _runs_as_written(call: ast.Call) -> bool:
    return _is_mistaken(call) or _counts_references(call)


def _runs_no_code(node: ast.AST) -> bool:
    return type(node) in _LEAVES or (type(node) in (ast.Slice, ast.Tuple) and _is_fixed_index(node))


def is_watched(node: ast.AST) -> bool:
    """Whether any other code that the expression runs is run by a hook, which first computes what waits."""
    if _runs_no_code(node):
        return True
    if is_ours(node):
        return False
    if found := operation(node):
        return all(map(is_watched, found[1]))
    if isinstance(node, ast.Call) and (_runs_as_written(node) or unpacks(node)):
        return False
    return isinstance(node, _WATCHED) and all(map(is_watched, ast.iter_child_nodes(node)))


def _consumer(call: ast.Call) -> str:
    """The name in a call such as `sum(x for x in items)`, whose later items compiled code may make."""
    match call:
        case ast.Call(ast.Name(name), [ast.GeneratorExp() as generator], []) if name in CONSUMERS:
            return name if comprehensions.may_be_batched(generator, name) else ""
    return ""


def mentions_locals(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Name) and child.id in _SEES_LOCALS for child in ast.walk(node))


class Expressions:
    guarded = False

    def __init__(self, link: Link, class_name: str = "", scope: Namespace = _OF_A_CELL) -> None:
        self.link, self.scope = link, scope
        self.enclosing: tuple[str, ...] = ()
        """The variables of the comprehensions that are open."""
        self.class_name = class_name.lstrip("_")
        self.hooks = 0
        self.has_generator = False
        self.spans_lines = False
        """Whether the site that is being rewritten does."""

    def hook(self, kind: str, where: ast.AST, args: Sequence[ast.expr] = (), **details: Any) -> ast.Call:
        """A call of a new hook."""
        self.hooks += 1
        at = position_of(where)
        spec = HookSpec(
            kind, at["lineno"] or 0, guarded=self.guarded, spans_lines=self.spans_lines, **details
        )
        args = [arg if "lineno" in vars(arg) else placed(arg, where) for arg in args]
        return ast.Call(self.link(spec, at), args, [], **at)

    @contextmanager
    def spanning(self) -> Iterator[None]:
        self.spans_lines = True
        try:
            yield
        finally:
            self.spans_lines = False

    def test(self, node: ast.expr) -> ast.expr:
        """An expression whose truth is asked for."""
        return self.expr(node)

    def iterated(self, iterable: ast.expr, target: ast.expr) -> ast.expr:
        """The iterable of a loop that has no phases."""
        return self.expr(in_order(iterable))

    def unpacking(self, target: ast.expr) -> str:
        """The guard for a value that is assigned to `target`."""
        return ""

    def guard(self, name: str, node: ast.expr) -> ast.expr:
        """An expression whose value the guard of that name, if any, must see."""
        return self.expr(node)

    def after_keys(self, keys: Sequence[ast.expr | None], node: ast.expr) -> ast.expr:
        """A rewritten item that is evaluated before these keys are hashed."""
        return node

    def as_written(self, node: ast.expr) -> ast.expr:
        return node

    def mangled(self, name: str) -> str:
        is_private = self.class_name and name.startswith("__") and not name.endswith("__")
        return f"_{self.class_name}{name}" if is_private else name

    def operands(self, nodes: Sequence[ast.expr], then: Sequence[ast.AST] = ()) -> list[ast.expr]:
        """Each may wait for its consumer if all that comes in between is watched."""
        results: list[ast.expr] = []
        may_defer = all(map(is_watched, then))
        for index in reversed(range(len(nodes))):
            results.insert(0, self.expr(nodes[index], may_defer))
            may_defer = may_defer and index > 0 and is_watched(nodes[index])
        return results

    def expr(self, node: ast.expr, may_defer: bool = False) -> ast.expr:
        if _runs_no_code(node) or type(node) is ast.Lambda or is_constant(node) or is_ours(node):
            return node
        if not self.spans_lines and node.lineno != node.end_lineno:
            with self.spanning():
                return self.expr(node, may_defer)
        if found := operation(node):
            return self.hook("operator", node, self.operands(found[1]), op=found[0], may_defer=may_defer)
        match node:
            case ast.Call():
                return self.call(node, may_defer)
            case ast.Attribute(value, name, ast.Load()):
                where = _from_name_of(node, node)
                return self.hook("attribute", where, [self.expr(value)], name=self.mangled(name))
            case ast.Subscript(value, index, ast.Load()):
                return self.hook("item", node, [self.expr(value), self.expr(index)])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self.comprehension(node)
        return self.parts(node)

    def parts(self, node: N) -> N:
        """A copy of the node with the expressions in it rewritten."""

        def part(value: Any) -> Any:
            if isinstance(value, list):
                return [part(item) for item in value]
            if isinstance(value, ast.keyword | ast.comprehension | ast.withitem):
                return self.parts(value)
            return self.expr(value) if isinstance(value, ast.expr) else value

        return changed(node, **{name: part(value) for name, value in ast.iter_fields(node)})

    def call(self, node: ast.Call, may_defer: bool) -> ast.expr:
        if _runs_as_written(node):
            return self.as_written(node)
        keywords = [self.parts(keyword) for keyword in node.keywords]
        if unpacks(node):
            bound = self.hook("bind", node, [self.expr(node.func)])
            return changed(node, func=bound, args=[self.expr(arg) for arg in node.args], keywords=keywords)
        where: ast.AST = node
        if isinstance(node.func, ast.Attribute):
            name, later = node.func.attr, [*node.args, *node.keywords]
            owner = self.expr(node.func.value, is_fusable_method(name) and all(map(is_watched, later)))
            named, where = _from_name_of(node.func, node.func), _from_name_of(node.func, node)
            callee: ast.expr = self.hook("method", named, [owner], name=self.mangled(name))
        else:
            callee = self.expr(node.func)
        consumer = _consumer(node)
        is_finished_later = comprehensions.adds_in_turn(consumer)
        if consumer:
            fed = [node.func, self.comprehension(cast(ast.GeneratorExp, node.args[0]), consumer)]
            args: list[ast.expr] = [
                self.hook("feed", node.args[0], fed, name=consumer, may_defer=is_finished_later)
            ]
        else:
            args = self.operands(node.args, node.keywords)
        items = [callee, *args, *(keyword.value for keyword in keywords)]
        names = [keyword.arg for keyword in keywords]
        may_defer = may_defer and not is_finished_later
        call = self.hook("call", where, [ast.Tuple(items, ast.Load())], may_defer=may_defer, keywords=names)
        return self.hook("finish", node, [call], name=consumer) if is_finished_later else call

    def cells_in(self, nodes: Sequence[ast.AST], where: ast.AST) -> list[ast.expr]:
        """A lambda whose closure has the cells that they use, if there are any."""
        names = (
            sorted(self.scope.cells.intersection(map(self.mangled, names_in(nodes))))
            if self.scope.cells
            else []
        )
        return [closure_over(names, where)] if names else []

    def comprehension(self, node: Comprehension, consumer: str = "") -> ast.expr:
        outside = self.enclosing
        self.enclosing += tuple(map(self.mangled, comprehensions.targets(node)))
        try:
            return self._phased(node, LoopSource(node, self.class_name, consumer, outside))
        finally:
            self.enclosing = outside

    def _phased(self, node: Comprehension, source: LoopSource) -> ast.expr:
        """`[new if @with_hooks else old for @with_hooks, @phase in hook(items) for x in @phase]`."""
        first, *others = node.generators
        if any(clause.is_async for clause in node.generators) or mentions_locals(node):
            return self.as_written(node)
        is_generator, hooks_before = isinstance(node, ast.GeneratorExp), self.hooks

        def either(original: ast.expr, rewrite: Callable[[ast.expr], ast.expr]) -> ast.expr:
            before, rewritten = self.hooks, rewrite(original)
            return (
                placed(ast.IfExp(_load(_WITH_HOOKS), rewritten, original), original)
                if self.hooks > before
                else original
            )

        def clause(original: ast.comprehension, iterable: ast.expr) -> ast.comprehension:
            return changed(original, iter=iterable, ifs=[either(test, self.test) for test in original.ifs])

        def element(name: str, original: ast.expr) -> ast.expr:
            rewritten = self.guard(_ELEMENTS[type(node)][name], original)
            return self.after_keys([vars(node)["key"]], rewritten) if name == "value" else rewritten

        results = {
            name: either(getattr(node, name), partial(element, name)) for name in _ELEMENTS[type(node)]
        }
        clauses = [clause(first, placed(_load(_PHASE), first.iter))]
        clauses += [
            clause(other, either(other.iter, partial(self.iterated, target=other.target))) for other in others
        ]
        has_hooks, self.enclosing = self.hooks > hooks_before, tuple(source.enclosing)
        if not has_hooks:
            return changed(
                node, generators=[changed(first, iter=self.iterated(first.iter, first.target)), *others]
            )
        self.has_generator |= is_generator
        is_root = self.scope.has_roots and bool(source.consumer or not is_generator)
        target = ast.Tuple([ast.Name(_WITH_HOOKS, ast.Store()), ast.Name(_PHASE, ast.Store())], ast.Store())
        phases = self.hook(
            "comprehension",
            node,
            [self.expr(in_order(first.iter)), *(self.cells_in([node], node) if is_root else ())],
            guard=self.unpacking(first.target),
            may_defer=is_generator,
            source=source if is_root else None,
        )
        phased = changed(
            node,
            generators=[ast.comprehension(placed(target, first.iter), phases, [], 0), *clauses],
            **results,
        )
        return self.hook("finish", node, [phased]) if is_root and not is_generator else phased


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def closure_over(names: Sequence[str], where: ast.AST) -> ast.expr:
    arguments = ast.arguments([], [], None, [], [], None, [])
    return placed(ast.Lambda(arguments, ast.Tuple(list(map(_load, names)), ast.Load())), where)


def _from_name_of(attribute: ast.Attribute, node: ast.expr) -> ast.expr:
    """In a chain over several lines, Python places an attribute and its call on the attribute's own line."""
    if attribute.lineno == attribute.end_lineno or attribute.end_col_offset is None:
        return node
    start = max(0, attribute.end_col_offset - len(attribute.attr.encode()))
    return changed(node, lineno=attribute.end_lineno, col_offset=start)
