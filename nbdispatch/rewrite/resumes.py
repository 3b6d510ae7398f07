"""The functions that finish a turn in the interpreter, from where compiled code has left it.

Each inlined call has one, with the user's file, name and lines. They are rewritten like any code, so the
loops in them are compiled by themselves."""

import __future__

import ast
import itertools
from collections import deque
from collections.abc import Callable, Sequence, Set
from functools import partial
from types import CodeType
from typing import Any

from nbdispatch.compiler import comprehensions
from nbdispatch.compiler.snapshots import InBlock, InLoop, Level, Saved, Snapshot
from nbdispatch.rewrite.barriers import Guarded
from nbdispatch.rewrite.expressions import changed, ours, placed, position_of
from nbdispatch.rewrite.functions import compile_like, replaced
from nbdispatch.rewrite.links import Constants, HookSpec, LoopSource, MakeHook, Position
from nbdispatch.rewrite.namespaces import Namespace
from nbdispatch.rewrite.statements import Statements, stored, unbinding, without_declarations
from nbdispatch.runtime import scopes
from nbdispatch.runtime.frames import assigned_names, bound, cells_of, filtered, is_of_function, local_names
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.unbound import UNBOUND

_BLOCKS = ("body", "orelse", "finalbody", "handlers")


def _advanced(items: Any, count: int = 0) -> Any:
    if not hasattr(items, "__next__"):
        return hooks.Cursor(items=items, index=count)
    deque(itertools.islice(items, count), maxlen=0)
    return items


def _once(body: list[ast.stmt], orelse: list[ast.stmt]) -> ast.stmt:
    """The rest of a turn, in which `break` and `continue` keep their meanings."""
    return ours(
        ast.For(stored([]), ast.Tuple([ast.Tuple([], ast.Load())], ast.Load()), body or [ast.Pass()], orelse)
    )


class Maker:
    """Of one function from statements that it is given, under the name and the file of live code."""

    def __init__(
        self, live: CodeType, file: str, shift: int, guarded: bool, make_hook: MakeHook, where: ast.AST
    ) -> None:
        self.live, self.shift, self.guarded, self.where = live, shift, guarded, where
        self.constants = Constants(file, make_hook)

    def link(self, spec: HookSpec, at: Position) -> ast.expr:
        return self.constants.link(spec._replace(line=spec.line + self.shift), at)

    def constant(self, value: object) -> ast.expr:
        return ours(self.constants.constant(value, position_of(self.where)))

    def rewritten(self, body: list[ast.stmt], class_name: str, scope: Namespace) -> list[ast.stmt]:
        body = [placed(statement, self.where) for statement in without_declarations(body)]
        return (Guarded if self.guarded else Statements)(self.link, class_name, scope).block(body)

    def function(
        self, body: list[ast.stmt], class_name: str, cells: Sequence[str], parameters: Sequence[str] = ()
    ) -> CodeType:
        arguments = ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])
        node: Any = ast.parse("def _(): pass").body[0]
        node = ast.copy_location(changed(node, name=self.live.co_name, args=arguments, body=body), self.where)
        for part in (*arguments.args, *body):
            placed(part, self.where)
        return self.constants.bind(compile_like(node, class_name, frozenset(), self.live, cells))

    def module(self, body: list[ast.stmt]) -> CodeType:
        tree = ast.Module([placed(statement, self.where) for statement in body], [])
        with filtered("ignore", None):
            code = compile(
                tree,
                self.live.co_filename,
                "exec",
                self.live.co_flags & __future__.annotations.compiler_flag,
                dont_inherit=True,
            )
        return self.constants.bind(code)


class _Resume(Maker):
    """A resumption's values are the saved ones, an error, and for each level its function and its locals."""

    words: Sequence[int]

    def state(self, name: str, context: ast.expr_context) -> ast.expr:
        return ours(
            ast.Attribute(ours(ast.Call(self.constant(hooks.current_resumption), [], [])), name, context)
        )

    def value(self, index: int) -> ast.expr:
        return ours(ast.Subscript(self.state("values", ast.Load()), ast.Constant(index), ast.Load()))

    def saved(self, word: int) -> ast.expr:
        return self.value(self.words.index(word))

    def substituted(self, node: Any, done: dict[ast.AST, ast.expr]) -> Any:
        if isinstance(node, list):
            return [self.substituted(item, done) for item in node]
        if not isinstance(node, ast.AST):
            return node
        if isinstance(new := done.get(node, node), Saved):
            return placed(self.saved(new.word) if new.word else self.constant(new.constant), node)
        if new is not node:
            return placed(new, node)
        fields = {
            name: self.substituted(part, done)
            for name, part in ast.iter_fields(node)
            if not (isinstance(node, ast.stmt) and name in _BLOCKS)
        }
        return changed(node, **fields)

    def rest(self, snapshot: Snapshot, depth: int, raises: bool) -> list[ast.stmt]:
        level, done = snapshot[depth], dict(snapshot[depth].done)
        if level.call:
            call: ast.expr = ours(ast.Call(self.value(len(self.words) + 3 + 2 * depth), [], []))
            if gives := snapshot[depth + 1].activation.gives:
                call = ours(
                    ast.Subscript(
                        ast.Tuple([call, self.saved(gives)], ast.Load()), ast.Constant(1), ast.Load()
                    )
                )
            done[level.call] = call
        body: list[ast.stmt] = self.substituted(list(level.pending), done)
        if raises and not level.call:
            where = (level.pending or [step.loop for step in level.path if isinstance(step, InLoop)])[-1]
            body = [placed(ast.Raise(self.value(len(self.words)), None), where)]
        for step in reversed(level.path):
            if isinstance(step, InBlock):
                body += step.statements[step.following :]
            elif isinstance(step, InLoop):
                body = [placed(_once(body, [self.remaining(step)]), step.loop)]
            else:
                body = [changed(step.statement, body=body or [placed(ast.Pass(), step.statement)])]
        return body

    def remaining(self, step: InLoop) -> ast.stmt:
        if isinstance(step.loop, ast.While):
            return step.loop
        items = ast.Call(self.constant(_advanced), [self.saved(word) for word in step[1:] if word], [])
        return changed(step.loop, iter=placed(ours(items), step.loop.iter))

    def status(self, name: str) -> ast.stmt:
        return ast.Assign([self.state("status", ast.Store())], ast.Constant(hooks.FACTS[name]))

    def code(
        self, snapshot: Snapshot, depth: int, raises: bool, names: Sequence[str], cells: Sequence[str]
    ) -> CodeType:
        class_name, rest = snapshot[depth].activation.class_name, self.rest(snapshot, depth, raises)
        is_function = bool(depth or cells or is_of_function(self.live))
        scope = Namespace()
        if is_function:
            found = Namespace.of_source(rest, cells)
            scope = found._replace(
                locals=frozenset(names) - found.cells, cells=found.cells & {*names, *cells}
            )
        mangled = Statements(self.link, class_name).mangled
        assigned = {*map(mangled, assigned_names(ast.While(ast.Constant(True), rest, [])))} - {*names}
        body = self.rewritten(rest if depth else [_once(rest, [])], class_name, scope)
        if not depth:
            turn: Any = body[-1]
            turn.orelse = [
                placed(each, self.where)
                for each in (self.status("LEFT_AT"), ast.Return(None))[: 1 + is_function]
            ]
            if not is_function:
                return self.module([self.status("BROKE"), *body])
            keep = ast.Assign([self.state("locals", ast.Store())], ast.Call(self.constant(locals), [], []))
            body = [ast.Try([*body, self.status("BROKE")], [], [], [keep])]
        declarations = {ast.Nonlocal: sorted(assigned & {*cells}), ast.Global: sorted(assigned - {*cells})}
        start: list[ast.stmt] = [kind(each) for kind, each in declarations.items() if each]
        start += [ast.Assign([stored(names)], self.value(len(self.words) + 2 + 2 * depth))]
        return self.function([*start, *unbinding(names, self.constant(UNBOUND)), *body], class_name, cells)


def _first(level: Level) -> ast.AST:
    return (
        next((step.statements[0] for step in level.path if isinstance(step, InBlock)), None)
        or level.pending[0]
    )


def _named(live: CodeType, name: str) -> CodeType:
    return live.replace(co_name=name, co_qualname=name)


def resumption(
    snapshot: Snapshot, visit: hooks.Visit, stop: hooks.Stop, loop: ast.AST, shift: int, make_hook: MakeHook
) -> hooks.Resumption:
    """`shift` leads from a line of the loop's code to that of the cell."""
    words, values, made, guarded = (
        stop.code.saved[stop.exit],
        stop.values,
        stop.code.resumes,
        scopes.has_device(),
    )
    live, names, cells, file = (
        visit.frame.f_code,
        visit.frame.f_globals,
        cells_of(visit.cells),
        visit.place.file,
    )
    values.append(stop.error)
    for depth, (activation, *_) in enumerate(snapshot):
        if activation.function:
            function = values[words.index(activation.function)]
            live, names, cells = function.__code__, function.__globals__, cells_of(function)
            file, shift = live.co_filename, 0
        if (key := (id(snapshot), depth, stop.error is None, guarded)) not in made:
            like = _named(live, activation.name) if depth and not activation.function else live
            variables = [*activation.locals] if depth else sorted(local_names(live) - cells.keys())
            maker = _Resume(like, file, shift, guarded, make_hook, _first(snapshot[depth]) if depth else loop)
            maker.words = words
            code = maker.code(
                snapshot, depth, stop.error is not None, variables, sorted(cells.keys() - variables)
            )
            made[key] = code, variables, [words.index(word) for word in activation.locals.values()]
        code, variables, places = made[key]
        if code.co_filename != live.co_filename:  # the cell has run again
            made[key] = (code := replaced(code, co_filename=live.co_filename)), variables, places
        held = (
            [values[place] for place in places]
            if depth
            else [visit.locals.get(name, UNBOUND) for name in variables]
        )
        finish: Callable[[], Any] = bound(code, names, cells)
        is_generator = depth and activation.name == "<genexpr>"
        values += [partial(hooks.call_as_generator, finish) if is_generator else finish, held]
    return hooks.Resumption(function=values[len(words) + 1], values=values, status=hooks.FACTS["RETURNED"])


def of_comprehension(
    source: LoopSource,
    visit: hooks.Visit,
    among: Set[str],
    cells: Sequence[str],
    guarded: bool,
    make_hook: MakeHook,
) -> tuple[CodeType, list[str]]:
    """A function that does its rest, and the variables that this takes between the helpers and the result."""
    node, (file, line) = source.node, visit.place
    live = _named(visit.frame.f_code, comprehensions.name_of(node))
    maker = Maker(live, file, line - node.lineno, guarded, make_hook, node)
    mangled = Statements(maker.link, source.class_name).mangled
    names = comprehensions.free_names(node, among, mangled)
    own = {*map(mangled, comprehensions.targets(node))}
    cells = [each for each in cells if each not in own]
    body = list(comprehensions.body_of(node, source.consumer, is_batched=bool(source.consumer)))
    scope, variables = Namespace.of_source(body, cells), {*own, *names, "@item", comprehensions.RESULT}
    scope = scope._replace(locals=scope.locals & variables, cells=scope.cells & {*variables, *cells})
    body = maker.rewritten(body, source.class_name, scope)
    body = Guarded(maker.link).then_barrier(body, node) if guarded else body
    parameters = [comprehensions.ITEMS, *comprehensions.HELPERS, *names, comprehensions.RESULT]
    return maker.function(body, source.class_name, cells, parameters), names
