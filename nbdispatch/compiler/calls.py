"""Calls. A function of the user's, and a comprehension, is compiled in place."""

import ast
import functools
import inspect
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from nbdispatch.compiler import attributes, comprehensions, containers, draws, library
from nbdispatch.compiler.attributes import field
from nbdispatch.compiler.boxes import boxed, call_pure, composite, constant, name_of
from nbdispatch.compiler.context import Scope, Unsupported
from nbdispatch.compiler.elementwise import computed, settled
from nbdispatch.compiler.expressions import ExpressionTranslator
from nbdispatch.compiler.snapshots import Activation
from nbdispatch.compiler.types import FACTS, LIST, NONE, POINTER, UNION, exactly, instance
from nbdispatch.compiler.values import ABSENT, Typed
from nbdispatch.runtime.frames import CONSUMERS, local_names, sees_its_frame
from nbdispatch.runtime.unbound import UNBOUND

MOST_CALLS_DEEP = 12
Definition = ast.FunctionDef | ast.Lambda
FindSource = Callable[[FunctionType], tuple[Any, str] | None]
"""Gives the definition of a function of the user's, and the name of its class."""
_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_VARKEYWORDS


def _method_name(method: BuiltinFunctionType) -> str:
    return sys.intern(method.__name__)


def _has_no_keywords(function: "functools.partial[Any]") -> bool | None:
    return not function.keywords or None


class Calls(ExpressionTranslator):
    find_source: FindSource
    routines: dict[CodeType, Any]
    """The recursive functions that are being compiled."""

    @abstractmethod
    def call_recursive(
        self, activation: Activation, body: Sequence[ast.stmt], bound: dict[str, Typed], function: Typed
    ) -> Typed: ...

    @abstractmethod
    def run_block(self, statements: Sequence[ast.stmt]) -> None: ...

    def _receiver(self, callee: Typed) -> tuple[Typed, str] | None:
        """The owner and the name of a method of a builtin class or of a generator."""
        kind, example = callee.type, callee.example
        if kind.form == "COMPOSITE" and kind.of is getattr:
            return callee.items[0], callee.items[1].type.of
        if kind == instance(BuiltinFunctionType) and callee.slot:
            name = _method_name(example)
            self.input("CALL", callee, _method_name, name, exactly(name))
            return field(self, callee, "__self__"), name
        if kind == instance(MethodType) and callee.slot and draws.is_generator(type(example.__self__)):
            self.input("FIELD", callee, "__func__", example.__func__, exactly(example.__func__))
            is_own = getattr(type(example.__self__), example.__name__, None) is example.__func__
            return (field(self, callee, "__self__"), example.__name__) if is_own else None
        return None

    def _check_callable(self, callee: Typed) -> None:
        """Before the arguments are compiled in vain."""
        kind = callee.type
        if receiver := self._receiver(callee):
            if not library.has_method(*receiver):
                raise Unsupported(f"a call of {receiver[0]}.{receiver[1]}")
        elif kind.form == "CONSTANT" and not library.is_library(kind.of) and not self._is_users_class(callee):
            raise Unsupported(f"a call of {name_of(kind.of)}")
        elif (
            kind.form == "FUNCTION" and callee.example is not UNBOUND and not self.find_source(callee.example)
        ):
            raise Unsupported(f"a call of {callee.example.__qualname__}")

    def _is_users_class(self, callee: Typed) -> bool:
        return type(callee.type.of) is type and not attributes.is_library_class(callee.type.of)

    def _consumer(self, callee: Typed, node: ast.Call) -> str:
        """The name of a builtin that uses up the generator which is its one argument."""
        if (
            len(node.args) != 1
            or not isinstance(generator := node.args[0], ast.GeneratorExp)
            or node.keywords
        ):
            return ""
        if (receiver := self._receiver(callee)) and (receiver[0].type.of, receiver[1]) == (str, "join"):
            return "list"
        name = name_of(callee.type.of)
        is_known = callee.type.form == "CONSTANT" and CONSUMERS.get(name) is callee.type.of
        return name if is_known and comprehensions.may_be_batched(generator, name) else ""

    def call(self, node: ast.Call) -> Typed:
        nodes = [
            *(arg.value if isinstance(arg, ast.Starred) else arg for arg in node.args),
            *(each.value for each in node.keywords),
        ]
        keywords = [keyword.arg for keyword in node.keywords if keyword.arg]
        [callee] = self.operands([node.func], then=nodes)
        if len(keywords) < len(node.keywords):
            raise Unsupported("a call with ** arguments")
        starred = [n for n, arg in enumerate(node.args) if isinstance(arg, ast.Starred)]
        if starred and any(map(self.may_have_effect, nodes[starred[0] + 1 :])):
            raise Unsupported("a call among the arguments that follow a *")
        if callee.type is not UNION:
            self._check_callable(callee)
        if consumer := self._consumer(callee, node):
            if comprehensions.takes_over(consumer):
                return self.comprehension(nodes[0], consumer)
            return self.call_value(
                callee, [self.evaluate(nodes[0], lambda: self.comprehension(nodes[0], consumer))]
            )
        before = self.snapshot
        args: list[Typed] = []
        for arg, value in zip([*node.args, *node.keywords], self.operands(nodes), strict=True):
            is_starred = isinstance(arg, ast.Starred)
            if is_starred and (
                value.example is UNBOUND or not containers.is_container(value) or len(value.example) > 16
            ):
                raise Unsupported("a call with such * arguments")
            args += (
                containers.unpacked(self, computed(self, value), len(value.example))
                if is_starred
                else [value]
            )
        if self.snapshot is not before and not any(map(self.may_have_effect, nodes)):
            self.declare("has effect", nodes[0])
        if callee.type is UNION:
            args = [settled(self, arg) for arg in args]
        return self.on_each(lambda each: self.call_value(each, args, keywords), callee)

    def call_value(self, callee: Typed, args: Sequence[Typed], keywords: Sequence[str] = ()) -> Typed:
        kind = callee.type
        self._check_callable(callee)
        if kind.form == "CONSTANT" and library.is_library(kind.of):
            may_wait = kind.of is abs or (type(kind.of) is np.ufunc and not kind.of.signature)
            return library.call(
                self, callee, args if may_wait else [computed(self, arg) for arg in args], keywords
            )
        args = [computed(self, arg) for arg in args]
        if receiver := self._receiver(callee):
            return self.on_each(
                lambda owner: library.call_method(self, owner, receiver[1], args, keywords), receiver[0]
            )
        if kind.form == "FUNCTION":
            return self.call_function(callee, args, keywords)
        if kind.form == "CONSTANT":
            return self._construct(callee, args, keywords)
        if kind.of is MethodType:
            function, owner = callee.items or [field(self, callee, name) for name in ("__func__", "__self__")]
            return self.on_each(lambda each: self.call_value(each, [owner, *args], keywords), function)
        if kind == instance(functools.partial) and callee.slot and _has_no_keywords(callee.example):
            self.input("CALL", callee, _has_no_keywords, True)
            first = containers.unpacked(self, field(self, callee, "args"), len(callee.example.args))
            return self.call_value(field(self, callee, "func"), [*first, *args], keywords)
        if method := self.special_method(callee, "__call__"):
            return self.call_function(method, [callee, *args], keywords)
        raise Unsupported(f"a call of {name_of(callee.example)}")

    def _construct(self, callee: Typed, args: Sequence[Typed], keywords: Sequence[str]) -> Typed:
        kind = instance(callee.type.of)
        new, finalizer = (
            containers.class_member(self, kind, name, is_exact=True) for name in ("__new__", "__del__")
        )
        initializer = containers.class_member(self, kind, "__init__")
        if (
            new.example is not object.__new__
            or finalizer.example is not UNBOUND
            or initializer.type.form != "FUNCTION"
            or not self.find_source(initializer.example)
        ):
            raise Unsupported(f"a call of {kind}")
        operation = self.operation((), [kind])
        self.succeeds(self.call_helper("new_instance", operation), "too little memory")
        self.spend(100)
        made = self.read_slot(operation.out, {kind: object.__new__(kind.of)})
        self.lessons.stand_ins[id(made.example)] = made.example
        self.call_function(initializer, [made, *args], keywords, gives=made)
        return made

    def _bound(self, function: Typed, args: Sequence[Typed], keywords: Sequence[str]) -> dict[str, Typed]:
        code: CodeType = function.type.of
        names, count = (
            code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
            len(args) - len(keywords),
        )
        bound = dict(zip(names[: code.co_argcount], args[:count], strict=False))
        has_rest = code.co_flags & inspect.CO_VARARGS
        if (
            bound.keys() & keywords
            or {*keywords} - {*names[code.co_posonlyargcount :]}
            or (count > code.co_argcount and not has_rest)
        ):
            raise Unsupported(f"a call of {code.co_qualname} with the wrong arguments")
        bound |= dict(zip(keywords, args[count:], strict=True))
        for n, name in enumerate(names):
            if name not in bound:
                is_positional = n < code.co_argcount
                defaults = field(self, function, "__defaults__" if is_positional else "__kwdefaults__")
                given = defaults.example or {}
                key = n + len(given) - code.co_argcount if is_positional else name
                if key not in (range(len(given)) if is_positional else given):
                    raise Unsupported(f"a call of {code.co_qualname} with the wrong arguments")
                if is_positional:
                    self.input("CALL", defaults, len, len(given), exactly(len(given)))
                else:
                    self.knows("changes dicts")
                bound[name] = self.input("ENTRY", defaults, key, given[key])
        return bound | (
            {code.co_varnames[len(names)]: composite(tuple, args[code.co_argcount : count])}
            if has_rest
            else {}
        )

    def globals_of(self, function: Typed) -> Typed:
        names, own = function.example.__globals__, self.root_globals
        if function.slot:
            theirs = field(self, function, "__globals__")
            self.input("SAME", theirs, own.slot, names is own.example, exactly(names is own.example))
            return own if names is own.example else theirs
        self.guard(
            self.emit(f"icmp eq i8* {self.load(function.part, FACTS['globals'], POINTER)}, {own.part}"),
            "a function of another module",
        )
        return own

    def call_function(
        self, function: Typed, args: Sequence[Typed], keywords: Sequence[str], gives: Typed | None = None
    ) -> Typed:
        code: CodeType = function.type.of
        source = function.example is not UNBOUND and self.find_source(function.example)
        if not source or code.co_flags & _NOT_PLAIN or sees_its_frame(code):
            raise Unsupported(f"a call of {code.co_qualname}", ("type", self.site))
        definition, class_name = source
        if len(self.scope.key) >= MOST_CALLS_DEEP or any(
            level.activation.code is code for level in (*self.scope.outer, self.scope.level())
        ):
            if len(self.scope.key) >= MOST_CALLS_DEEP:
                raise Unsupported(f"calls that are nested over {MOST_CALLS_DEEP} deep")
            self.declare("recursive", code)
            if code not in self.routines:
                raise Unsupported(f"a recursive call of {code.co_qualname}")
        if isinstance(definition, ast.Lambda):
            made_up = [ast.copy_location(ast.Return(definition.body), definition.body)]
            body = self.lessons.trees.setdefault(definition, made_up)
        else:
            body = definition.body
        if gives and any(isinstance(node, ast.Return) and node.value for node in ast.walk(definition)):
            raise Unsupported(f"a call of {code.co_qualname}")
        bound = {name: settled(self, value) for name, value in self._bound(function, args, keywords).items()}
        activation = Activation(
            code.co_name, class_name, code.co_freevars, code=code, function=self.pin(function)
        )
        if self.knows("recursive", code):
            return self.call_recursive(activation, body, bound, function)
        activation.gives = self.pin(gives) if gives else 0
        return self.inline(
            activation,
            body,
            dict.fromkeys(local_names(code), ABSENT) | bound,
            function,
            self.globals_of(function),
        )

    def inline(
        self,
        activation: Activation,
        body: Sequence[ast.stmt],
        bound: Mapping[str, Typed],
        function: Typed | None,
        names: Typed,
    ) -> Typed:
        self.flush()
        self.spare(60)
        caller, node, known = self.scope, self.node, self.block.known.copy()
        variables = {name: self.variable(name) for name in bound}
        activation.locals = {name: variable.word for name, variable in variables.items()}
        self.scope = scope = Scope(
            activation, variables, function, names, (*caller.key, node), (*caller.outer, caller.level(node))
        )
        for name, value in bound.items():
            self.assign(variables[name], value)

        def run() -> Typed:
            self.run_block(body)
            return Typed(NONE)

        try:
            result = self.join([*self.attempt(run), *scope.returns], known)
        finally:
            self.scope, self.node = caller, node
        for variable in variables.values():
            del self.variables[variable]
        if not self.is_redone:
            self.effect()
        assert result
        return result

    def comprehension(self, node: Any, consumer: str = "") -> Typed:
        caller = self.scope
        if (node, consumer) not in self.lessons.trees:
            self.lessons.trees[node, consumer] = comprehensions.is_plain(node) and comprehensions.body_of(
                node, consumer
            )
        if not (body := self.lessons.trees[node, consumer]):
            raise Unsupported("a comprehension that assigns a variable outside it")
        items = self.first_iterable(node.generators[0].iter)
        if comprehensions.takes_over(consumer):
            result = constant(self, 0)
        else:
            kind = type(comprehensions.empty(node, consumer))
            result = call_pure(self, kind, []) if kind is not list else boxed(self, composite(list, []), LIST)
            self.lessons.stand_ins[id(result.example)] = result.example
        names = {*caller.variables, *(() if caller.key else self.fixed_locals)} - {*caller.activation.cells}
        bound = {name: self.load_name(name) for name in comprehensions.free_names(node, names, self.mangled)}
        own = {*map(self.mangled, comprehensions.targets(node))}
        bound |= dict.fromkeys(["@item", *own], ABSENT) | {
            comprehensions.ITEMS: items,
            comprehensions.RESULT: result,
        }
        cells = [name for name in caller.activation.cells if name not in own]
        activation = Activation(comprehensions.name_of(node), caller.activation.class_name, cells)
        return self.inline(activation, body, bound, caller.function, caller.globals)

    @abstractmethod
    def first_iterable(self, node: ast.expr) -> Typed: ...
