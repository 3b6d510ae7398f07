"""Statements and loops."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nbdispatch.compiler import attributes, containers, elementwise, iteration, operators, reviewed, views
from nbdispatch.compiler.boxes import call_with_effect, composite, unboxed
from nbdispatch.compiler.context import PAUSED, DeadEnd, Path, Unsupported
from nbdispatch.compiler.elementwise import computed, settled
from nbdispatch.compiler.expressions import BY_NODE
from nbdispatch.compiler.frames import Variable
from nbdispatch.compiler.listing import ListedLine
from nbdispatch.compiler.recursion import Recursion
from nbdispatch.compiler.snapshots import InBlock, InLoop, InTry, made_up, saved
from nbdispatch.compiler.types import INT, LIST, NONE, OBJECT, UNION
from nbdispatch.compiler.values import Join, Typed, mark_shared
from nbdispatch.ops.op import Operator
from nbdispatch.runtime.frames import assigned_names, in_order, leaves_loop
from nbdispatch.runtime.unbound import UNBOUND

MOST_NODES = 4000
_DESCRIPTIONS = {
    ast.With: "a with statement",
    ast.Raise: "a raise statement",
    ast.Delete: "a del statement",
    ast.FunctionDef: "a def statement",
    ast.Try: "a finally clause",
}


class TooLarge(Exception):
    pass


class Translator(Recursion):
    lines: list[ListedLine]
    statements = 0
    """That have been compiled to their ends."""
    _ending: tuple[ast.stmt, Variable] | None = None
    """What ends the outermost `while` when its test fails, which is no turn, and that loop's position."""

    def run_block(self, statements: Sequence[ast.stmt]) -> None:
        scope, outside = self.scope, self.scope.path
        try:
            for following, node in enumerate(statements, 1):
                if self.nodes > MOST_NODES:
                    raise TooLarge
                self.flush()
                scope.path, self.node = (*outside, InBlock(statements, following)), node
                self.begin(node)
                self._listed(node)
        finally:
            scope.path = outside

    def _listed(self, node: ast.stmt) -> None:
        levels = [*self.scope.outer, self.scope.level()]
        depth = sum(isinstance(step, InBlock) for level in levels for step in level.path)
        self.scope.line = line = ListedLine(
            depth, node, self.scope.activation.name if self.scope.key else "", []
        )
        self.lines.append(line)
        try:
            self.statement(node)
            self.statements += 1
        except Unsupported as obstacle:
            line.notes.append(f"left to the interpreter: {obstacle.args[0]}")
            raise

    def store_name(self, name: str, value: Typed) -> None:
        if self.scope.line and name[0] != "@":
            self.scope.line.notes.append(f"{name}: {value}")
        super().store_name(name, value)

    def statement(self, node: ast.stmt) -> None:
        scope = self.scope
        match node:
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AugAssign():
                self._update(node)
            case ast.If(test, body, orelse):
                self.either(
                    [
                        (self.test(test), lambda: self.run_block(body)),
                        ("true", lambda: self.run_block(orelse)),
                    ]
                )
            case ast.Expr(value):
                self.value(value)
            case ast.For():
                self._for(node)
            case ast.While(orelse=orelse) if not leaves_loop(orelse):
                self.loop(InLoop(node), lambda: self.while_turn(node))
            case ast.Return(value):
                scope.returns.append(self.end_path(settled(self, self.lazy(value)) if value else Typed(NONE)))
                raise DeadEnd
            case ast.Break() | ast.Continue():
                if self._ending and node is self._ending[0]:
                    self.count_turn(self._ending[1], -1)
                scope.loops[-1][isinstance(node, ast.Break)].append(self.end_path())
                raise DeadEnd
            case ast.Assert(test):
                self.guard(self.test(test), "an assertion that fails")
            case ast.AnnAssign(ast.Name() as target, _, ast.expr() as value) if scope.variables:
                self._assign([target], value)
            case ast.Try(body, _, orelse, []):
                outside, scope.path = scope.path, (*scope.path, InTry(node))
                try:
                    self.run_block(body)
                finally:
                    scope.path = outside
                self.run_block(orelse)
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                raise Unsupported(_DESCRIPTIONS.get(type(node), "a statement that only the interpreter runs"))

    # Assignments

    def _pairs(self, target: ast.expr, value: Typed) -> Iterator[tuple[ast.expr, Typed]]:
        if not isinstance(target, ast.Tuple | ast.List):
            yield target, settled(self, value)
            return
        has_stores = not all(
            isinstance(node, ast.Name | ast.Tuple | ast.List | ast.Store) for node in ast.walk(target)
        )
        if any(
            isinstance(each, ast.Starred) or (has_stores and isinstance(each, ast.Tuple | ast.List))
            for each in target.elts
        ):
            raise Unsupported("an unpacking with a star, or with nested stores")
        outer, self.node = self.node, target
        packed = self.on_each(
            lambda each: composite(tuple, containers.unpacked(self, each, len(target.elts))), value
        )
        self.node = outer
        for each, item in zip(target.elts, packed.items, strict=True):
            yield from self._pairs(each, item)

    def _assign(self, targets: Sequence[ast.expr], node: ast.expr) -> None:
        target = targets[0]
        if len(targets) > 1 and any(isinstance(each, ast.Tuple | ast.List) for each in targets):
            raise Unsupported("a chain of assignments that unpacks")
        if len(targets) == 1 and not isinstance(target, ast.Tuple | ast.List):
            value, *place = self.operands([node, *_parts_of(target)])
            self._store_at(target, place, value)
        else:
            value = settled(self, self.lazy(node)) if len(targets) > 1 else self.value(node)
            self._store_all([pair for each in targets for pair in self._pairs(each, value)])

    def _store_all(
        self, pairs: Sequence[tuple[ast.expr, Typed]], before: Callable[[], None] = lambda: None
    ) -> None:
        """`before` is an effect that comes once nothing can fail, or that a snapshot then knows of."""
        are_variables = all(
            isinstance(each, ast.Name) and self.variable_named(self.mangled(each.id)) for each, _ in pairs
        )
        if are_variables:
            for _, value in pairs[1:]:  # an earlier store could free it
                if any(option.type.is_reference or option.items for option in value.options):
                    self.pin(value)
            before()
            for target, value in pairs:
                self._store_at(target, (), value)
            return
        stores = [
            made_up(ast.Assign([target], saved(self.pin(value), target)), target) for target, value in pairs
        ]
        before()
        for n, (target, value) in enumerate(pairs):
            self.begin(*stores[n:])
            self._store_at(target, self.operands(_parts_of(target)), value)

    def _store_at(self, target: ast.expr, place: Sequence[Typed], value: Typed) -> None:
        outer, self.node = self.node, target
        place = [computed(self, part) for part in place]
        if isinstance(target, ast.Name):
            self.store_name(self.mangled(target.id), settled(self, value))
        elif isinstance(target, ast.Attribute):
            name, value = self.mangled(target.attr), settled(self, value)
            self.each(place, lambda owner: attributes.store(self, owner, name, value))
        elif value.type is UNION and not all(option.type.is_number for option in value.items):
            self.each([*place, value], lambda *options: containers.store(self, *options))
        else:
            self.each(place, lambda container, index: containers.store(self, container, index, value))
        self.node = outer

    def _in_place(self, row: Operator, old: Typed, value: Typed) -> Typed | None:
        """The new value, or None where the old one has been changed."""
        if old.type.is_array and row.function is not operator.matmul:
            result = operators.apply(self, row.function, old, value)
            if not result.type.is_array or (
                result.type.of is not old.type.of and not result.type.kind == old.type.kind == "f"
            ):
                raise Unsupported(f"an update of {old} with {value}")
            elementwise.store(self, old, result)
        elif old.type == LIST and row.function is operator.add and value.type.of in (list, tuple):
            call_with_effect(self, list.extend, [old, settled(self, value)], unchecked=3)
        elif old.type.form in ("INSTANCE", "OBJECT") and old.type.of not in (str, int, tuple):
            raise Unsupported(f"an update of a {old}")
        else:
            return operators.apply(self, row.function, old, value)
        return None

    def _update(self, node: ast.AugAssign) -> None:
        target, row = node.target, BY_NODE[type(node.op)]
        place = [computed(self, part) for part in self.operands(_parts_of(target), then=[node.value])]
        self.node = target
        for key in place[1:]:
            mark_shared(key, "")
        if isinstance(target, ast.Name):
            old = self.load_name(self.mangled(target.id))
        elif isinstance(target, ast.Attribute):
            self.each(place, lambda owner: attributes.check_store(self, owner, self.mangled(target.attr)))
            old = self.on_each(lambda owner: attributes.load(self, owner, self.mangled(target.attr)), *place)
        else:
            if any(
                not each.type.is_array and each.type not in (LIST, *containers.DICTS)
                for each in place[0].options
            ):
                raise Unsupported(f"a store into a {place[0]}")
            old = self.on_each(lambda container, index: containers.load(self, container, index), *place)
        self.node = node
        if is_kept := self.may_have_effect(node.value):
            old = settled(self, old)
            update = ast.Call(saved(0, node, row.in_place), [saved(self.pin(old), node), node.value], [])
            self.scope.pending = [made_up(ast.Assign([target], ast.copy_location(update, node)), node)]
        value = self.watched_value(node.value, is_kept)
        if all(each.type.is_number for each in old.options):
            return self._store_at(target, place, operators.apply(self, row.function, old, value))
        is_copy = (
            bool(place)
            and any(each.type.is_array for each in place[0].options)
            and not views.is_basic(place[1])
        )
        is_inherited = isinstance(target, ast.Attribute) and any(
            attributes.is_in_class(self, owner, self.mangled(target.attr)) for owner in place[0].options
        )
        place = [settled(self, part) for part in place] if is_copy else place
        old = settled(self, old) if is_copy else old

        def finish(old: Typed) -> None:
            new = self._in_place(row, old, value)
            if not new and (is_kept or is_copy or is_inherited):  # otherwise the target holds it still
                words = [self.pin(part) for part in place]
                self.begin(made_up(ast.Assign([_at_saved(target, words)], saved(self.pin(old), node)), node))
                new = old
            if new:
                self._store_at(target, place, new)

        value = value if old.type is not UNION else computed(self, value)
        self.each([old], finish)

    # Loops

    def first_iterable(self, node: ast.expr) -> Typed:
        if (
            isinstance(node, ast.Call)
            and not self.has_unpacking(node)
            and isinstance(node.func, ast.Name | ast.Attribute)
        ):
            name = node.func.id if isinstance(node.func, ast.Name) else node.func.attr
            if name in _ITERATORS:
                return self.evaluate(node, lambda: self._iterator_call(node))
        return iteration.as_iterable(self, self.value(in_order(node)))

    def has_unpacking(self, node: ast.Call) -> bool:
        return any(isinstance(arg, ast.Starred) for arg in node.args) or not all(
            each.arg for each in node.keywords
        )

    def _iterator_call(self, node: ast.Call) -> Typed:
        nodes = [*node.args, *(keyword.value for keyword in node.keywords)]
        before, callee = self.snapshot, self.value(node.func)
        if callee.type.form != "CONSTANT" or callee.type.of not in reviewed.ITERATORS:
            if self.snapshot is not before:
                raise Unsupported("such a loop")
            return iteration.as_iterable(self, computed(self, self.call(node)))
        args = []
        for n, arg in enumerate(nodes):
            before = self.snapshot
            args.append(self.first_iterable(arg))
            if n and self.snapshot is not before and not self.may_have_effect(arg):
                self.declare("has effect", arg)
            if any(map(self.may_have_effect, nodes[n + 1 :])):
                self.mark_done(arg, args[-1])
        return iteration.of_call(self, callee.type.of, args, [keyword.arg or "" for keyword in node.keywords])

    def _for(self, node: ast.For) -> None:
        iterable = self.first_iterable(node.iter)
        if items := iteration.by_position(self, iterable):
            position, word = self.variable("@position"), self.pin(iterable)
            self.assign(position, Typed(INT, ["0"], 0))
            self.loop(
                InLoop(node, word, position.word), lambda: self.turn_at(node, items, position), position
            )
        else:
            iterator, examples = iteration.iterator_of(self, iterable)
            self.loop(
                InLoop(node, self.pin(iterator)), lambda: self.turn_of(node, iterator, examples, "advance")
            )

    def _end_unless(self, condition: str) -> None:
        ended = self.end_path()
        more, ended.block = self.new_block(), self.new_block()
        self.branch(condition, more, ended.block, is_likely=True)
        self.scope.loops[-1][2].append(ended)
        self.block = more

    def count_turn(self, position: Variable, step: int = 1) -> None:
        count = self.pure(f"add i64 {self.read(self.variables[position]).part}, {step}")
        self.assign(position, Typed(INT, [count]))

    def _bind(self, node: ast.For, item: Typed, before: Callable[[], None] = lambda: None) -> None:
        """Assign the item, and run the body."""
        outside = self.scope.path
        self.scope.path = (*outside, InBlock(node.body, 0))
        try:
            self._store_all(list(self._pairs(node.target, item)), before)
        finally:
            self.scope.path = outside
        self.run_block(node.body)

    def turn_at(self, node: ast.For, items: iteration.Items, position: Variable) -> None:
        index = self.read(self.variables[position])
        self.bounded(index.part)
        self._end_unless(items.has(index))
        self._bind(node, items.at(index), lambda: self.count_turn(position))

    def turn_of(
        self,
        node: ast.For,
        iterator: Typed,
        examples: Sequence[Any],
        helper: str,
        position: Variable | None = None,
    ) -> None:
        operation = self.operation([self.argument(iterator)], ())
        status = self.call_helper(helper, operation)
        self.spend(30)
        self.guard(self.emit(f"icmp sge i32 {status}, 0"), PAUSED)
        self._end_unless(self.emit(f"icmp ne i32 {status}, 0"))
        if position:
            self.count_turn(position)
        item, outside = self.read_slot(operation.out, {OBJECT: UNBOUND}), self.scope.path
        self.scope.path = (*outside, InBlock(node.body, 0))
        self.begin(made_up(ast.Assign([node.target], saved(self.pin(item), node.target)), node.target))
        self.scope.path = outside
        self.guard(self.emit(f"icmp eq i32 {status}, 1"), PAUSED)
        self._bind(node, unboxed(self, item.part, examples))

    def while_turn(self, node: ast.While, position: Variable | None = None) -> None:
        if node not in self.lessons.trees:
            otherwise = [*node.orelse, ast.copy_location(ast.Break(), node.test)]
            self.lessons.trees[node] = ast.copy_location(ast.If(node.test, node.body, otherwise), node.test)
        if position:
            self.count_turn(position)
            self._ending = self.lessons.trees[node].orelse[-1], position
        self.begin(self.lessons.trees[node])
        self.statement(self.lessons.trees[node])

    def turns(
        self, step: InLoop | None, node: ast.For | ast.While, turn: Callable[[], None], *hidden: Variable
    ) -> tuple[list[Path], list[Path], bool]:
        """The paths that break the loop, those on which its items end, and whether a turn can lead to
        another. Without `step` it is the outermost one."""
        scope, outside, start = self.scope, self.scope.path, self.end_path()
        names = self.lessons.trees.get((node, "assigned")) or self.lessons.trees.setdefault(
            (node, "assigned"), assigned_names(node)
        )
        assigned = [self.variable_named(self.mangled(name)) for name in names]
        assigned += [
            each for name, each in self.global_variables.items() if self.knows("assigns global", name)
        ]
        self.preheaders.append(self.block)
        self.jump(head := self.new_block())
        joins = {
            each: Join(head, [(start.block, self.variables[each])], (scope.key, node, each.name))
            for each in (self.countdown, *hidden, *filter(None, assigned))
        }
        self.block, self.variables = head, self.variables | joins
        scope.path, scope.pending, scope.done = (*outside, *filter(None, [step])), (), {}
        self.take_snapshot()
        self.snapshot = top = self.snapshot if step else ()
        assert top is not None
        scope.loops.append(([], [], []))
        work, known = self.work + self.size // 8, head.known.copy()
        paths = self.attempt(turn)
        continued, broken, ended = scope.loops.pop()
        scope.path, self.node = outside, node
        if paths or continued:
            self.join([*paths, *continued], known)
            self.snapshot = top
            self.variables[self.countdown] = self.tick(
                self.read(self.variables[self.countdown]),
                1 + self.work + self.size // 8 - work,
                "pause_loop" if step else "pause_outermost",
            )
            for variable, join in joins.items():
                join.incoming.append((self.block, self.variables[variable]))
            self.jump(head)
        self.preheaders.pop()
        return broken, ended, bool(paths or continued)

    def loop(self, step: InLoop, turn: Callable[[], None], *hidden: Variable) -> None:
        self.flush()
        known = self.block.known.copy()
        broken, ended, _ = self.turns(step, step.loop, turn, *hidden)
        if ended:
            self.join(ended, known)
            broken += self.attempt(lambda: self.run_block(step.loop.orelse))
        self.join(broken, known)
        self.snapshot = self.snapshot if self.is_redone else None
        for variable in hidden:
            del self.variables[variable]


_ITERATORS = {function.__name__ for function in reviewed.ITERATORS}


def _parts_of(target: ast.expr) -> list[ast.expr]:
    """Those that are evaluated before a store."""
    return (
        [target.value, target.slice]
        if isinstance(target, ast.Subscript)
        else [target.value]
        if isinstance(target, ast.Attribute)
        else []
    )


def _at_saved(target: ast.expr, words: Sequence[int]) -> ast.expr:
    parts = [saved(word, target) for word in words]
    if isinstance(target, ast.Attribute):
        return ast.copy_location(ast.Attribute(parts[0], target.attr, ast.Store()), target)
    return ast.copy_location(ast.Subscript(parts[0], parts[1], ast.Store()), target) if parts else target
