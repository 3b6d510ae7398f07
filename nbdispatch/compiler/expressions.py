"""Expressions, in Python's order. What comes before an effect is kept in a slot, so that it runs once."""

import ast
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from nbdispatch.compiler import arithmetic, attributes, containers, operators
from nbdispatch.compiler.boxes import call_pure, composite, constant, is_plain
from nbdispatch.compiler.context import Context, Unsupported
from nbdispatch.compiler.conversions import chosen
from nbdispatch.compiler.elementwise import computed, settled
from nbdispatch.compiler.frames import Variable
from nbdispatch.compiler.types import INT, INT64, NONE, NOTHING, UNION
from nbdispatch.compiler.values import Typed, mark_shared
from nbdispatch.ops.op import Operator
from nbdispatch.ops.tables import OPERATORS, words
from nbdispatch.runtime.unbound import UNBOUND

BY_NODE: dict[type, Operator] = {row.node: row for row in OPERATORS.values()}
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MAKERS = (ast.List, ast.Dict, ast.Set, ast.Call, ast.BinOp, *_COMPREHENSIONS)
_USUALLY_PURE = words("abs complex float int len max min range round np numpy math")
_DESCRIPTIONS = {ast.Lambda: "a lambda", ast.Await: "an await", ast.Starred: "a starred item"}


def _seems_pure(node: ast.AST) -> bool:
    while isinstance(node, ast.Attribute) and node.attr != "random":
        node = node.value
    return isinstance(node, ast.Name) and node.id in _USUALLY_PURE


def _dict_of(*items: Any) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def looks_like_effect(node: ast.AST) -> bool:
    return any(
        not _seems_pure(child.func)
        if type(child) is ast.Call
        else isinstance(child, (ast.NamedExpr, *_COMPREHENSIONS))
        for child in ast.walk(node)
    )


class ExpressionTranslator(Context, ABC):
    fixed_locals: frozenset[str]
    """Those of the loop's own frame that it does not assign."""
    frame_locals: dict[str, Any]
    global_variables: dict[str, Variable]
    nodes = 0
    _searched: ast.expr | None = None

    @abstractmethod
    def call(self, node: ast.Call) -> Typed: ...

    @abstractmethod
    def call_value(self, callee: Typed, args: Sequence[Typed], keywords: Sequence[str] = ()) -> Typed: ...

    @abstractmethod
    def comprehension(self, node: Any, consumer: str = "") -> Typed: ...

    def may_have_effect(self, node: ast.AST) -> bool:
        """A guess, which the next pass corrects."""
        if type(node) in (ast.Name, ast.Constant):
            return False
        if (looks := self.lessons.trees.get((node, "effect"))) is None:
            looks = self.lessons.trees[node, "effect"] = looks_like_effect(node)
        return looks or self.knows("has effect", node)

    def evaluate(self, node: ast.expr, handler: Callable[[], Typed]) -> Typed:
        outer, self.node = self.node, node
        self.nodes += 1
        self.spare(6)
        value = handler()
        if type(value.example) in (list, dict, set, deque) and type(node) in _MAKERS:
            self.origins.setdefault(id(value.example), (self.site, value.example))
        self.open_defaultdicts += any(each.type.of is defaultdict for each in value.options)
        if self.snapshot is None:
            self.mark_done(node, value)
            self.take_snapshot()
        self.node = outer
        return value

    def lazy(self, node: ast.expr) -> Typed:
        """It may be an array expression that waits."""
        return self.evaluate(node, lambda: self._of(node))

    def value(self, node: ast.expr) -> Typed:
        return computed(self, self.lazy(node))

    def kept(self, node: ast.expr, value: Typed) -> Typed:
        if type(node) is not ast.Constant:
            value = settled(self, value)
            self.mark_done(node, value)
        return value

    def watched_value(self, node: ast.expr, is_expected: bool) -> Typed:
        """Something that was not kept waits for this, unless an effect in it `is_expected`."""
        before = self.snapshot
        value = self.lazy(node)
        if self.snapshot is not before and not is_expected:
            self.declare("has effect", node)
        return value

    def operands(self, nodes: Sequence[ast.expr], then: Sequence[ast.expr] = ()) -> list[Typed]:
        effects = [self.may_have_effect(node) for node in (*nodes[1:], *then)]
        values = []
        for n, node in enumerate(nodes):
            value = self.watched_value(node, not n or effects[n - 1])
            values.append(self.kept(node, value) if any(effects[n:]) else value)
        return values

    def on_each(self, work: Callable[..., Typed], *values: Typed) -> Typed:
        values = tuple(computed(self, value) for value in values)
        if all(value.type is not UNION for value in values):
            return work(*values)
        result: Typed = self.each(values, lambda *options: settled(self, work(*options)))
        return result

    def test(self, node: ast.expr) -> str:
        if isinstance(node, ast.BoolOp):
            return self.evaluate(node, lambda: self._shortcut(node, node.values, is_test=True)).part
        return operators.truth(self, self.value(node))

    def mangled(self, name: str) -> str:
        owner = self.scope.activation.class_name.lstrip("_")
        return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name

    def variable_named(self, name: str) -> Variable | None:
        scope = self.scope
        if (
            name in scope.variables
            or name in scope.activation.cells
            or scope.globals is not self.root_globals
        ):
            return scope.variables.get(name)
        return None if not scope.key and name in self.fixed_locals else self.global_variables.get(name)

    def load_name(self, name: str) -> Typed:
        scope = self.scope
        if variable := self.variable_named(name):
            value = self.read(self.variables[variable])
        elif name in scope.activation.cells:
            value = attributes.load_cell(self, name)
        elif not scope.key and name in self.fixed_locals:
            value = self.input("LOCAL", None, name, self.frame_locals.get(name, UNBOUND))
        else:
            self.knows("assigns global", name)
            value = self.input("GLOBAL", scope.globals, name, global_value(scope.globals.example, name))
        bound = [option for option in value.options if option.type != NOTHING]
        if not bound:
            raise Unsupported(f"{name}, which holds nothing")
        if len(bound) < len(value.options):
            self.guard(self.negated(self.has_type(value, NOTHING)), f"{name}, which holds nothing")
            value = Typed(UNION, value.parts, items=bound) if bound[1:] else self.option(value, bound[0])
        if variable:
            mark_shared(value, name)
        return value

    def store_name(self, name: str, value: Typed) -> None:
        if variable := self.variable_named(name):
            if self.scope.key and variable is self.global_variables.get(name):
                self.declare("assigns global", name)
            self.assign(variable, value)
        elif name in self.scope.activation.cells:
            attributes.store_cell(self, name, value)
        else:
            if self.scope.globals is self.root_globals:
                self.knows("assigns global", name)
                self.declare("assigns global", name)
            raise Unsupported("an assignment to a global of another module")

    def _shortcut(self, node: ast.BoolOp, values: Sequence[ast.expr], is_test: bool) -> Typed:
        first = operators.as_bool(self.test(values[0])) if is_test else settled(self, self.lazy(values[0]))
        if len(values) == 1:
            return first
        is_and = isinstance(node.op, ast.And)
        cases = [lambda: self._decided(values[0], is_and, lambda: self._shortcut(node, values[1:], is_test))]
        cases.insert(is_and, lambda: constant(self, not is_and) if is_test else first)
        result: Typed = self.either(list(zip((operators.truth(self, first), "true"), cases, strict=True)))
        return result

    def _decided(self, test: ast.expr, outcome: bool, work: Callable[[], Typed]) -> Typed:
        self.scope.done[test] = ast.copy_location(ast.Constant(outcome), test)
        return settled(self, work())

    def _is_cheap(self, node: ast.expr, depth: int = 0) -> bool:
        """Whether it is quicker to compute in vain than to branch past. A check in it can only leave."""
        match node:
            case ast.Constant(int() | float() as number):
                return not depth or type(number) is int
            case ast.Name(name) if variable := self.variable_named(self.mangled(name)):
                kinds = {option.type for option in self.read(self.variables[variable]).options}
                return kinds in ({INT}, {INT64}) or (not depth and all(kind.is_number for kind in kinds))
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right) if depth < 2:
                return self._is_cheap(left, depth + 1) and self._is_cheap(right, depth + 1)
            case ast.BinOp(left, ast.FloorDiv() | ast.Mod() | ast.RShift(), ast.Constant(1 | 2 | 4 | 8)):
                return depth < 2 and self._is_cheap(left, depth + 1)
        return False

    def _conditional(self, test: ast.expr, yes: ast.expr, no: ast.expr) -> Typed:
        condition = self.test(test)
        if condition[0] == "%" and self._is_cheap(yes) and self._is_cheap(no):
            return chosen(self, condition, self.value(yes), self.value(no))
        cases = [(condition, lambda: self._decided(test, True, lambda: self.lazy(yes)))]
        cases += [("true", lambda: self._decided(test, False, lambda: self.lazy(no)))]
        result: Typed = self.either(cases)
        return result

    def _compared(self, op: ast.cmpop, left: Typed, right: Typed) -> Typed:
        if (
            type(op) in BY_NODE and len(getattr(self.node, "ops", ())) > 1
        ):  # a call could not be resumed in a chain
            return operators.apply(self, BY_NODE[type(op)].function, left, right)
        if type(op) in BY_NODE:
            return self.operate(BY_NODE[type(op)], left, right)
        left, right = computed(self, left), computed(self, right)
        if isinstance(op, ast.Is | ast.IsNot):
            result = operators.is_same(self, settled(self, left), settled(self, right))
        else:
            result = operators.contains(self, left, right)
        return result if isinstance(op, ast.Is | ast.In) else operators.as_bool(self.negated(result.part))

    def _chain(self, left: Typed, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Typed:
        self._searched = nodes[0] if isinstance(ops[0], ast.In | ast.NotIn) else None
        right = self.watched_value(nodes[0], self.may_have_effect(nodes[0]))
        if len(ops) == 1:
            return self._compared(ops[0], left, right)
        right = (
            self.kept(nodes[0], right) if any(map(self.may_have_effect, nodes[1:])) else computed(self, right)
        )
        first = settled(self, self._compared(ops[0], left, right))
        cases = [
            (operators.truth(self, first), lambda: settled(self, self._chain(right, ops[1:], nodes[1:])))
        ]
        result: Typed = self.either([*cases, ("true", lambda: first)])
        return result

    def special_method(self, owner: Typed, name: str) -> Typed | None:
        """One that a class of the user's defines, and that cannot pass the work on."""
        if owner.type.form != "INSTANCE" or attributes.is_library_class(owner.type.of):
            return None
        member = containers.class_member(self, owner.type, name)
        return (
            member
            if member.type.form == "FUNCTION" and "NotImplemented" not in member.type.of.co_names
            else None
        )

    def operate(self, row: Operator, *operands: Typed) -> Typed:
        if not any(each.type.form == "INSTANCE" for operand in operands for each in operand.options):
            return operators.apply(self, row.function, *operands)

        def by_method(left: Typed, *others: Typed) -> Typed:
            right = others[0] if others else left
            is_overridden = (
                right.type.form == "INSTANCE"
                and right.type != left.type
                and isinstance(right.example, type(left.example))
            )
            if not is_overridden and (method := self.special_method(left, row.method())):
                return self.call_value(method, [left, *others])
            is_pythons = left.type.form in ("INT", "FLOAT") and not row.is_comparison
            if is_pythons and (method := self.special_method(right, row.method("r"))):
                return self.call_value(method, [right, left])
            return operators.apply(self, row.function, left, *others)

        return self.on_each(by_method, *operands)

    def attribute(self, owner: Typed, name: str) -> Typed:
        found = attributes.load(self, owner, self.mangled(name))
        is_property = found.type.form == "COMPOSITE" and found.type.of is property
        return self.call_value(found.items[0], found.items[1:]) if is_property else found

    def item(self, container: Typed, index: Typed) -> Typed:
        if method := self.special_method(container, "__getitem__"):
            return self.call_value(method, [container, index])
        return containers.load(self, container, index)

    def _formatted(self, node: ast.FormattedValue) -> Typed:
        value, *spec = (
            computed(self, each) for each in self.operands([node.value, *filter(None, [node.format_spec])])
        )
        if node.conversion >= 0:
            value = call_pure(self, {"s": str, "r": repr, "a": ascii}[chr(node.conversion)], [value])
        return call_pure(self, format, [value, *spec], examples=["1"])

    def _of(self, node: ast.expr) -> Typed:
        match node:
            case ast.Name(name):
                return self.load_name(self.mangled(name))
            case ast.Constant(value):
                return constant(self, value)
            case ast.BinOp(left, op, right):
                return self.operate(BY_NODE[type(op)], *self.operands([left, right]))
            case ast.Subscript(container, index):
                return self.on_each(self.item, *self.operands([container, index]))
            case ast.Call():
                return self.call(node)
            case ast.Attribute(owner, name):
                return self.on_each(lambda value: self.attribute(value, name), self.lazy(owner))
            case ast.Compare(
                ast.Call(ast.Name("abs")) as left, [op], [ast.Name() | ast.Constant() as right]
            ) if type(op) in BY_NODE:
                before, (size, bound) = self.snapshot, self.operands([left, right])
                is_fresh = (
                    "magnitude" in size.details
                    and self.snapshot is before
                    and self.load_name("abs").type.of is abs
                )
                quick = is_fresh and arithmetic.compare_magnitude(
                    self, BY_NODE[type(op)].function, size, bound
                )
                return quick or self._compared(op, size, bound)
            case ast.Compare(left, ops, others):
                return self._chain(self.operands([left], then=others)[0], ops, others)
            case ast.Tuple(items) | ast.List(items):
                values = [computed(self, each) for each in self.operands(items)]
                return composite(tuple if isinstance(node, ast.Tuple) else list, values)
            case ast.Slice(lower, upper, step):
                given = iter(self.operands([bound for bound in (lower, upper, step) if bound]))
                return composite(
                    slice,
                    [computed(self, next(given)) if each else Typed(NONE) for each in (lower, upper, step)],
                )
            case ast.UnaryOp(ast.Not(), operand):
                return operators.as_bool(self.negated(self.test(operand)))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() | complex() as number)):
                return constant(self, -number)
            case ast.UnaryOp(op, operand):
                return self.operate(BY_NODE[type(op)], self.lazy(operand))
            case ast.BoolOp(_, parts):
                return self._shortcut(node, parts, is_test=False)
            case ast.IfExp(test, yes, no):
                return self._conditional(test, yes, no)
            case ast.NamedExpr(ast.Name(name), assigned):
                result = settled(self, self.lazy(assigned))
                self.store_name(self.mangled(name), result)
                return result
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self.comprehension(node)
            case ast.Dict(keys, entries) if all(keys):
                nodes = [each for pair in zip(keys, entries, strict=True) for each in pair if each]
                values = [settled(self, each) for each in self.operands(nodes)]
                shown = (
                    composite(_dict_of, values).example
                    if all(is_plain(key.example) for key in values[::2])
                    else {}
                )
                return call_pure(self, _dict_of, values, examples=[shown], unchecked=0x2AAAAAAA)
            case ast.Set(items):
                is_constant = not any(isinstance(each, ast.Name) for each in ast.walk(node))
                if is_constant and len(items) > 2 and node is not self._searched:
                    raise Unsupported("a set of constants")  # which Python fills in an order of its own
                return call_pure(
                    self, set, [composite(tuple, [computed(self, each) for each in self.operands(items)])]
                )
            case ast.JoinedStr(pieces):
                return (
                    call_pure(self, "".join, [composite(tuple, self.operands(pieces))], examples=["1"])
                    if not any(map(self.may_have_effect, pieces))
                    else self._refuse(node)
                )
            case ast.FormattedValue():
                return self._formatted(node)
        return self._refuse(node)

    def _refuse(self, node: ast.expr) -> Typed:
        raise Unsupported(_DESCRIPTIONS.get(type(node), "an expression that only the interpreter runs"))


def global_value(names: dict[str, Any], name: str) -> Any:
    builtins = names.get("__builtins__", {})
    return names.get(name, (builtins if type(builtins) is dict else vars(builtins)).get(name, UNBOUND))
