"""From the source of plain code: which arrays it computed on, on its way to an op.

No hook sees `s = x.sum()` in plain code, so a program would take `s` for a constant. The analysis is
default-deny. Any use of an array that is not known to be harmless reads it, and what was read goes into all
that the statement assigns or may change, and into all that is done under a condition on it.
"""

import ast
from collections.abc import Iterable
from dataclasses import is_dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbdispatch.ops.tables import words
from nbdispatch.runtime import spellings
from nbdispatch.runtime.device.harmless import CONTAINERS
from nbdispatch.runtime.recording.flows import UNCHANGING, Flow, Variables, joined, path_of
from nbdispatch.runtime.recording.reach import UNKNOWN, attribute, library_of, outer_variables
from nbdispatch.runtime.recording.sources import body_of, source_of
from nbdispatch.runtime.user_code import is_users

_MEASURES = words("""
    dtype empty_like id isinstance itemsize len nbytes ndim ones_like result_type shape size strides type
    zeros_like
""")
_SHOWS = words("""
    assert_allclose assert_array_equal bar contour contourf debug display errorbar fill_between format hist
    imshow info loglog pcolormesh plot print quiver savez scatter semilogx semilogy warning
""")
_ITERATES = words("enumerate iter list reversed tuple zip")
_SPLITS = words("array_split hsplit sliding_window_view split vsplit")
_KEEPS = words("append dict get items keys pop setdefault values")
_SEES_ALL = words("eval exec globals locals")
_GIVES_NUMBERS = words("bool complex float int item range round tolist")


class FlowReader(Variables):
    """Follows one function's statements."""

    # Statements

    def run(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            self.statement(node)

    def either(self, blocks: Iterable[Iterable[Any]]) -> None:
        before = self.stored
        after: dict[tuple[Any, ...], Flow] = {}
        for block in blocks:
            self.stored = dict(before)
            self.run(block)
            for path, flow in self.stored.items():
                after[path] = joined([flow, after.get(path, flow)])
        self.stored = after

    def statement(self, node: Any) -> None:
        match node:
            case ast.Assign(targets, value):
                self.bind(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.bind([target], value)
            case ast.AugAssign(target, _, value):
                old, new = self.flow(target), self.flow(value)
                self.note(node, joined([old, new]), old.reports)
                if isinstance(self.value(target), np.generic | int | float) and not old.reports:
                    new = joined([old, new]).computed
                    self.store(target, new)
                self.change(target, Flow(read=new.read) if old.reports or new.reports else new.computed)
            case ast.Expr(ast.Call() as call):
                self.call(call, is_for_effect=True)
            case ast.If(test, body, orelse):
                with self.under(self.flow(test)):
                    self.either([body, orelse])
            case ast.Match(subject, cases):
                tests = [subject, *(case.guard for case in cases if case.guard)]
                with self.under(joined(map(self.flow, tests))):
                    for part in (part for case in cases for part in ast.walk(case.pattern)):
                        if name := getattr(part, "name", None):
                            self.stored[name,] = self.control
                    self.either([[], *(case.body for case in cases)])
            case ast.For() | ast.AsyncFor() | ast.While():
                self.loop(node)
            case ast.Try() | ast.TryStar():  # whatever the body reads may decide whether it raises
                used, self.used = self.used, Flow()
                self.either([[], node.body] if node.handlers else [node.body])
                with self.under(self.used if node.handlers else Flow()):
                    self.either([node.orelse, *(handler.body for handler in node.handlers)])
                self.used = joined([used, self.used])
                self.run(node.finalbody)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    entered = self.computed(self.flow(item.context_expr))
                    self.may_change([item.context_expr], entered)
                    if item.optional_vars:
                        self.store(item.optional_vars, entered)
                self.run(body)
            case ast.Return() | ast.Break() | ast.Continue():
                if isinstance(node, ast.Return):
                    self.returned = joined([self.returned, self.control, self.operands(node)])
                self.jumps[isinstance(node, ast.Return)] |= self.control.read
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                defaults = joined(map(self.flow, [node.args, *node.decorator_list]))
                self.stored[node.name,] = Flow(read=defaults.read | self.control.read)
            case ast.ClassDef():
                before, self.used = dict(self.stored), Flow()
                self.run(node.body)
                changes = [flow for path, flow in self.stored.items() if before.get(path) != flow]
                self.stored = before | {(node.name,): joined([self.used, *changes])}
            case _:
                self.operands(node)

    def loop(self, node: Any) -> None:
        outer, is_while, before = self.jumps[False], isinstance(node, ast.While), None
        while before != (before := (dict(self.stored), self.control)):
            with self.under(self.flow(node.test) if is_while else self.turns(node.target, node.iter)):
                self.either([[], node.body])
                self.either([[], node.orelse])
        self.jumps[False] = outer

    def turns(self, target: ast.expr, items: ast.expr) -> Flow:
        """Binds the target, and gives what decides the number of turns. An array's length is a shape."""
        match target, items:
            case ast.Tuple([index, item]), ast.Call(ast.Name("enumerate"), [inner]):
                self.store(index, Flow())
                return self.turns(item, inner)
            case ast.Tuple(targets), ast.Call(ast.Name("zip"), inners) if len(targets) == len(inners):
                return joined(map(self.turns, targets, inners))
        self.store(target, self.item(items, flow := self.flow(items), self.value(target)))
        return self.measured(flow)

    def bind(self, targets: Iterable[ast.expr], value: ast.expr) -> None:
        for target in targets:
            match target, value:
                case ast.Tuple(parts), ast.Tuple(values) if len(parts) == len(values):
                    for part, flow in zip(parts, list(map(self.flow, values)), strict=True):
                        self.store(part, flow)
                case ast.Tuple() | ast.List(), _:
                    self.store(target, self.item(value, self.flow(value), self.value(target)))
                case _:
                    self.store(target, self.flow(value))

    def store(self, target: ast.expr, flow: Flow) -> None:
        flow = joined([flow, self.control])
        match target:
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self.store(part, flow if self.is_whole(self.value(target)) else flow.computed)
            case ast.Starred(inner):
                self.store(inner, flow)
            case ast.Name(name):
                self.note(target, flow, is_op=flow.is_seen or str in map(type, flow.carried))
                self.stored = {path: old for path, old in self.stored.items() if path[0] != name}
                self.stored[name,] = flow
            case ast.Attribute(owner) | ast.Subscript(owner):
                whole, value = self.flow(owner), self.value(owner)
                index = self.flow(target.slice) if isinstance(target, ast.Subscript) else Flow()
                self.note(target, joined([whole, index, flow]), whole.reports)
                is_kept = value is not UNKNOWN or isinstance(target, ast.Attribute)
                is_kept &= not isinstance(value, np.ndarray)
                flow = flow if is_kept else flow.computed
                if not whole.reports or flow.read or index.read or type(value) not in spellings.own_types:
                    flow = joined([flow, Flow(read=index.read) if whole.reports else index.computed])
                    self.change(target if is_kept and path_of(target) != path_of(owner) else owner, flow)

    def change(self, node: ast.expr, flow: Flow) -> None:
        """The flow goes into what the node gives. What an array does to itself is found by comparison."""
        value, own = self.value(node), self.flow(node).carried
        if type(value) is np.ndarray:
            flow = Flow(read=flow.computed.read - own)
        flow = joined([flow, self.control])
        self.leaked = joined([self.leaked, Flow(read=flow.read)])
        for path in self.paths(node, value):
            self.stored[path] = joined([flow, self.stored.get(path, flow)])

    # Expressions

    def operands(self, node: ast.AST) -> Flow:
        return joined(map(self.flow, ast.iter_child_nodes(node)))

    def flow(self, node: Any) -> Flow:
        match node:
            case ast.Name():
                return self.variable(node, self.value(node))
            case ast.Call():
                return self.call(node)
            case ast.Attribute() | ast.Subscript():
                return self.part(node)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return Flow(read=self.operands(node).read)
            case ast.BinOp() | ast.UnaryOp() | ast.Compare():
                flows = list(map(self.flow, ast.iter_child_nodes(node)))
                self.note(node, joined(flows), is_op := any(flow.reports for flow in flows))
                return self.op(node, joined(flows)) if is_op else self.computed(joined(flows))
            case ast.IfExp(test) | ast.BoolOp(_, [test, *_]):
                with self.under(tested := self.computed(self.flow(test))):
                    rest = [self.flow(child) for child in ast.iter_child_nodes(node) if child is not test]
                flow = joined([Flow(read=tested.read), *rest])
                return flow if isinstance(node, ast.IfExp) else self.computed(flow)
            case ast.NamedExpr(target, value):
                self.store(target, flow := self.flow(value))
                return flow
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self.comprehension(node)
            case ast.Yield() | ast.YieldFrom():
                self.returned = joined([self.returned, self.control, self.operands(node)])
                return Flow()
            case ast.Starred(value):
                return self.item(value, self.flow(value))
            case ast.List() | ast.Tuple() | ast.Dict() | ast.keyword() | ast.arguments() | ast.Await():
                return self.operands(node)
        return self.computed(self.operands(node))

    def comprehension(self, node: Any) -> Flow:
        before, outer = dict(self.stored), self.condition
        for clause in node.generators:
            self.condition |= self.turns(clause.target, clause.iter).read
            self.condition |= joined(map(self.flow, clause.ifs)).computed.read
        items = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        flow, self.condition = joined([self.control, *map(self.flow, items)]), outer
        own = {n.id for c in node.generators for n in ast.walk(c.target) if isinstance(n, ast.Name)}
        self.stored = before | {path: new for path, new in self.stored.items() if path[0] not in own}
        return flow

    def op(self, node: ast.AST, operands: Flow, gives_plain: bool = False) -> Flow:
        """An array that an op takes is the program's, even once its variable holds another."""
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Name) and type(self.value(child)) is np.ndarray:
                old = self.stored.get((child.id,), Flow())
                self.stored[child.id,] = old._replace(carried=old.carried | {child.id})
        if gives_plain and not operands.is_seen:
            return Flow(frozenset({""}), operands.read)
        return Flow(read=operands.read, is_seen=True)

    def part(self, node: ast.Attribute | ast.Subscript) -> Flow:
        whole, owner, value = self.flow(node.value), self.value(node.value), self.value(node)
        index = self.flow(node.slice) if isinstance(node, ast.Subscript) else Flow()
        self.note(node, joined([whole, index]), is_op=False)
        is_array = isinstance(owner, np.ndarray) or owner is UNKNOWN
        if getattr(node, "attr", "") in _MEASURES and (is_array or whole.reports):
            return self.measured(whole)
        if whole.reports and (is_array or type(owner) in spellings.own_types):
            return Flow(read=whole.read | index.read, is_seen=True)
        if type(value) is property and (flow := self.enter(value.fget, [(whole, owner)], {}, [node.value])):
            return flow
        if not is_array and value is not UNKNOWN and type(value) is not property:
            return joined([self.variable(node, value), Flow(read=index.computed.read)])
        flow = joined([whole, Flow(read=index.computed.read)])
        key = self.value(node.slice) if isinstance(node, ast.Subscript) else UNKNOWN
        keys = key if type(key) is tuple else (key,)
        is_view = all(type(key) is slice or key is None or key is ... for key in keys)
        is_view |= getattr(node, "attr", "") in ("T", "mT") or self.is_view(node, whole)
        return flow if is_view or type(owner) in CONTAINERS else self.computed(flow)

    def call(self, node: ast.Call, is_for_effect: bool = False) -> Flow:
        callee, receiver = self.value(node.func), getattr(node.func, "value", None)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        owner = self.value(receiver) if isinstance(node.func, ast.Attribute) else None
        is_method = isinstance(node.func, ast.Attribute) and not isinstance(owner, ModuleType)
        subject: Any = receiver if is_method else node.func
        nodes = [subject, *node.args, *(keyword.value for keyword in node.keywords)]
        flows = list(map(self.flow, nodes))
        parts, function = joined(flows), getattr(callee, "__func__", callee) if is_method else callee
        is_numpys = isinstance(owner, np.ndarray | np.generic) or library_of(callee) == "numpy"
        is_numpys |= isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] == "numpy"
        is_builtin = not is_method and library_of(callee) == "builtins" and type(callee) is not FunctionType
        is_op = library_of(function) == "nbdispatch" and type(owner) not in spellings.own_types
        is_op |= flows[0].reports and type(owner) not in CONTAINERS
        is_op |= is_numpys and not is_method and any(flow.reports for flow in flows)
        is_op &= name not in _MEASURES or not is_numpys
        self.note(node, parts, is_op)
        if is_op:
            flow = self.op(node, parts, gives_plain=type(function).__name__ in ("Dispatched", "Program"))
            return Flow(read=flow.read) if name in _GIVES_NUMBERS else flow
        given = list(zip(flows, map(self.value, nodes), strict=True))
        named = {str(k.arg): pair for k, pair in zip(node.keywords, given[1 + len(node.args) :], strict=True)}
        positional = given[: 1 + len(node.args)]
        if isinstance(callee, type):
            function, positional[0] = attribute(callee, "__init__"), (Flow(), UNKNOWN)
        elif type(callee) is FunctionType:
            del positional[0]
        elif type(callee) is not MethodType:
            function = attribute(type(callee), "__call__")
        if returned := self.enter(function, positional, named, nodes):
            kept = parts._replace(is_seen=False) if isinstance(callee, type) else Flow(read=flows[0].read)
            return joined([returned, kept])
        is_record = isinstance(callee, type) and (issubclass(callee, tuple) or is_dataclass(callee))
        if name in _MEASURES and (is_numpys or is_builtin) and (name != "len" or self.is_sized(nodes[-1])):
            return self.measured(parts)
        if name in _SEES_ALL and is_builtin:
            arrays = [value for value in self.names.values() if type(value) is np.ndarray]
            self.jumps[True] |= self.held("", arrays).carried
        if name in _ITERATES and is_builtin:
            return joined(map(self.item, nodes, flows))
        if name in _KEEPS and (is_builtin or type(owner) in CONTAINERS):
            if is_method:
                self.change(subject, joined(flows[1:]))
            return parts
        if is_record and not hasattr(callee, "__post_init__"):
            return parts
        if is_numpys and (name in _SPLITS or self.is_view(node, parts)):
            return parts
        result = self.computed(parts)._replace(is_seen=parts.reports and name not in _GIVES_NUMBERS)
        if (is_numpys or is_builtin) and not is_for_effect:
            outs = node.args[callee.nin :] if isinstance(callee, np.ufunc) else []
            nodes = [*outs, *(keyword.value for keyword in node.keywords if keyword.arg == "out")]
        self.may_change([] if name in _SHOWS else nodes, result)
        return result

    def may_change(self, nodes: Iterable[ast.expr], flow: Flow) -> None:
        for node in filter(path_of, nodes):
            value, is_recorded = self.value(node), str in map(type, self.flow(node).carried)
            is_watched = type(value) in spellings.own_types or (type(value) is np.ndarray and is_recorded)
            if not isinstance(value, UNCHANGING) and (not is_watched or self.control.read):
                self.change(node, Flow(read=flow.read))

    def enter(
        self, function: Any, args: list[tuple[Flow, Any]], named: dict[str, tuple[Flow, Any]], nodes: Any
    ) -> Flow | None:
        """What a call of a function of the user's gives, if its source shows that."""
        if type(function) is not FunctionType or function in self.findings.entered or not is_users(function):
            return None
        code = function.__code__
        source = source_of(code, function.__globals__)
        if not source or not (definition := source.definition(code)):
            return None
        parameters = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
        bound = dict(zip(parameters, args, strict=False)) | named
        values = defaults | (function.__kwdefaults__ or {}) | {key: pair[1] for key, pair in bound.items()}
        local = {*code.co_varnames, *code.co_cellvars}
        names = outer_variables(function) | dict.fromkeys(local, UNKNOWN) | values
        inner = FlowReader(names, self.findings)
        inner.condition = self.control.read
        inner.stored = {path: flow for path, flow in self.stored.items() if path[0] not in local}
        rest = joined(flow for flow, _ in [*args, *named.values()])
        is_loose = any(isinstance(node, ast.Starred) for node in nodes) or "None" in named
        for arg in ast.walk(definition.args):
            if isinstance(arg, ast.arg) and (is_loose or arg.arg in bound or arg.arg not in values):
                inner.stored[arg.arg,] = bound[arg.arg][0] if arg.arg in bound and not is_loose else rest
        self.findings.entered.append(function)
        inner.run(body_of(definition))
        self.findings.entered.pop()
        for path, flow in inner.stored.items():
            if path[0] not in local:
                self.stored[path] = joined([flow, self.stored.get(path, flow)])
        self.used = joined([self.used, inner.used])
        if inner.leaked.read:
            self.may_change(nodes, inner.leaked)
        return joined([inner.returned, inner.leaked]) if code.co_name == "__init__" else inner.returned
