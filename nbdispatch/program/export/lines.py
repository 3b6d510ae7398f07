"""A program's instructions as lines of NumPy code. What the source did not name is part of an expression."""

import builtins
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nbdispatch.ops.tables import OPERATORS
from nbdispatch.program.export.forms import Form, Literal, Tag, line, literal, written
from nbdispatch.program.export.formulas import names_in, sound_formulas
from nbdispatch.program.ir import Value
from nbdispatch.program.listing import Listing, Ref, Spelling, Statement, refs_in
from nbdispatch.program.text import mismatch

_LONGEST_EXPRESSION = 40
_FRESH = ("add", "divide", "exp", "multiply", "negative", "subtract")
"""Ops whose results own their memory."""
_SMALLEST_REUSED = 256 * 1024
"""NumPy reuses no temporary of fewer bytes."""
_SHORTEST_LIST = 3
"""From this length a list may be one that a loop collects."""
_LONGEST_DISPLAY = 6
"""A longer list is taken for one that a loop on the same line has made."""


def writes(statement: Statement) -> bool:
    return statement.spelling is not Spelling.CHECK and (
        statement.result is None or not statement.kwargs.keys().isdisjoint({"out", "overwrite_input"})
    )


def items_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


class NumpyWriter:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.parameters = {*listing.inputs, *listing.keywords}
        self.imports = {"import numpy as np"}
        self.helpers: dict[str, str] = {}
        self.constants: set[str] = set()
        self.formulas = sound_formulas(listing, {*self.parameters, *GLOBALS, *dir(builtins)})
        self.makers = {ref: statement for statement in listing.statements for ref in statement.results}
        self.inline = self._inlined()
        self.waiting: dict[Ref, Form] = {}

    def type_of(self, ref: Ref) -> Value:
        return self.listing.types[ref.number]

    def is_basic(self, index: Any) -> bool:
        """Whether it gives a view or one element."""
        return not any(
            isinstance(item, list | tuple | bool | np.bool)
            or (isinstance(item, Ref) and (self.type_of(item).shape or self.type_of(item).dtype.kind == "b"))
            for item in items_of(index)
        )

    def is_part(self, value: Any) -> bool:
        """Whether it is written as `a[i:j]`, which can be stored to."""
        maker = self.makers.get(value) if isinstance(value, Ref) else None
        return bool(
            maker and maker.op == "getitem" and self.type_of(value).shape and self.is_basic(maker.args[1])
        )

    def _inlined(self) -> set[Ref]:
        listing = self.listing
        uses = Counter(ref for statement in listing.statements for ref in statement.operands)
        uses.update(refs_in(listing.returns))
        found: set[Ref] = set()
        sizes: dict[Ref, int] = {}
        for statement in listing.statements:
            size = 1
            for ref in statement.operands:
                ops = sizes.pop(ref, None)
                if ops and size + ops <= _LONGEST_EXPRESSION and self.may_inline(ref, statement):
                    found.add(ref)
                    size += ops
            if statement.result is None or writes(statement):
                sizes.clear()  # what is computed before a write or a check must stay before it
            elif isinstance(made := statement.result, Ref) and uses[made] == 1 and made not in listing.names:
                sizes[made] = size
        return found

    def may_inline(self, ref: Ref, user: Statement) -> bool:
        if user.spelling is Spelling.WINDOW or (user.op == "value" and user.args[1] != user.args[1]):
            return False  # it is written twice
        if user.spelling is Spelling.IN_PLACE and user.args[0] == ref and not self.is_part(ref):
            return False
        lists = [
            arg for arg in user.args if isinstance(arg, list | tuple) and arg and isinstance(arg[0], Ref)
        ]
        longest = max(map(len, lists), default=0)
        if self.makers[ref].place == user.place:
            return longest <= _LONGEST_DISPLAY
        return bool(self.listing.names) and longest < _SHORTEST_LIST

    # Operands

    def builtin(self, name: str) -> str:
        """A name of Python's, even where an input hides it."""
        first, dot, rest = name.partition(".")
        if first in self.parameters:
            return f"__import__({first!r}).{rest}" if dot else f"__import__('builtins').{name}"
        self.imports |= {f"import {first}"} if dot else set()
        return name

    def form(self, value: Any) -> Any:
        if isinstance(value, Ref):
            return self.waiting.pop(value, value)
        if isinstance(value, slice):
            return self.call("slice", (value.start, value.stop, value.step))
        if isinstance(value, dict):
            parts = [self.form(part) for pair in value.items() for part in pair]
            return written("{{" + ", ".join(["{}: {}"] * len(value)) + "}}", *parts)
        if isinstance(value, Form | Literal):
            return value
        if not isinstance(value, list | tuple):
            return literal(value)
        is_computed = not self.waiting.keys().isdisjoint(refs_in(value))
        items = tuple(map(self.form, value))
        if isinstance(value, tuple):
            return written("(" + "{}, " * len(items) + ")", *items)
        if is_computed or len(items) < _SHORTEST_LIST:
            return written("[" + "{}, " * len(items) + "]", *items)
        return Form(Tag.LIST, None, items)

    def arguments(self, statement: Statement) -> list[Any]:
        args = list(statement.args)
        for position, text in statement.formulas.items():
            if code := self.formulas.get(text):
                args[position] = Literal(f"({code})")
        return args

    def call(self, function: Any, args: Iterable[Any], kwargs: Mapping[str, Any] | None = None) -> Form:
        given, named = list(map(self.form, args)), kwargs or {}
        holes = ", ".join(["{}"] * len(given) + [f"{name}={{}}" for name in named])
        callee = written(function) if isinstance(function, str) else function
        return written(f"{{}}({holes})", callee, *given, *map(self.form, named.values()))

    def subscript(self, array: Any, index: Any) -> Form:
        def item(part: Any) -> Any:
            if not isinstance(part, slice):
                return self.form(part)
            bounds = part.start, part.stop, part.step
            holes = ":".join("" if bound is None else "{}" for bound in bounds)
            return written(holes, *(self.form(bound) for bound in bounds if bound is not None))

        if not isinstance(index, tuple) or not index:
            return written("{}[{}]", self.form(array), item(index))
        return written("{}[" + "{}, " * len(index) + "]", self.form(array), *map(item, index))

    # Instructions

    def function(self, op: str) -> str:
        if not op.startswith("special."):
            return "np.abs" if op == "absolute" else f"np.{op}"
        self.imports.add("from scipy import special")
        return op

    def is_temporary(self, value: Any, like: Value) -> bool:
        is_inline = isinstance(value, Ref) and value in self.inline
        return is_inline and bool(like.shape) and self.type_of(value).dtype == like.dtype

    def keeps_order(self, product: Statement) -> bool:
        """Whether `a * b` has the recorded order of factors. NumPy swaps them to reuse `b` as a temporary."""
        (left, right), result = product.args, self.type_of(product.results[0])
        if not self.is_temporary(right, result) or result.nbytes < _SMALLEST_REUSED:
            return True
        is_reused_first = self.is_temporary(left, result) and self.makers[left].op in _FRESH
        return is_reused_first and self.type_of(left) == self.type_of(right)

    def operator(self, op: str, args: list[Any]) -> Form:
        symbol = OPERATORS[op].symbol
        template = (
            "abs({})" if symbol == "abs" else f"({symbol}{{}})" if len(args) == 1 else f"({{}} {symbol} {{}})"
        )
        return written(template, *map(self.form, args))

    def is_complex_product(self, statement: Statement) -> bool:
        """Which a program holds as a function, however it was written."""
        if statement.op != "multiply" or statement.kwargs or not isinstance(statement.result, Ref):
            return False
        result = self.type_of(statement.result)
        has_list = any(isinstance(arg, list | tuple) for arg in statement.args)
        return result.dtype.kind == "c" and bool(result.shape) and not has_list and len(statement.args) == 2

    def store(self, array: Any, index: Any, value: Any) -> Form:
        is_whole = index is ... and self.is_part(array) and array in self.waiting
        return written(
            "{} = {}", self.form(array) if is_whole else self.subscript(array, index), self.form(value)
        )

    def code(self, statement: Statement) -> Form:
        op, args = statement.op, self.arguments(statement)
        match statement.spelling:
            case Spelling.CHECK:
                return self.check(statement)
            case Spelling.WINDOW:
                return self.window(args[0], **statement.kwargs)
            case Spelling.BUILTIN:
                return self.call(self.builtin(op), args)
            case Spelling.ATTRIBUTE:
                return written(f"{{}}.{op}", self.form(args[0]))
            case Spelling.METHOD:
                return self.call(written(f"{{}}.{op}", self.form(args[0])), args[1:], statement.kwargs)
            case Spelling.FUNCTION if not (
                self.is_complex_product(statement) and self.keeps_order(statement)
            ):
                return self.call(self.function(op), args, statement.kwargs)
            case Spelling.IN_PLACE:
                return written(f"{{}} {OPERATORS[op].symbol}= {{}}", *map(self.form, args))
        if op in ("getitem", "setitem"):
            return self.subscript(*args) if op == "getitem" else self.store(*args)
        return self.operator(op, args)

    def refusal(self, test: Form, message: str) -> Form:
        return written("if {}:\n    raise ValueError({})", test, literal(message))

    def check(self, statement: Statement) -> Form:
        value, seen = self.form(statement.args[0]), statement.args[1]
        if type(seen) is bool:
            test = written("not {}" if seen else "{}", value)
        elif statement.op != "value":
            reader = "np.shape({})" if statement.op == "shape" else "np.result_type({})"
            has_axes = self.type_of(statement.args[0]).shape
            test = written(
                (f"{{}}.{statement.op}" if has_axes else reader) + " != {}", value, self.form(seen)
            )
        else:
            test = (
                written("{} == {}", value, value)
                if seen != seen
                else written("{} != {}", value, self.form(seen))
            )
        return self.refusal(test, mismatch(statement))

    def window(self, base: Ref, base_strides: Any, dtype: Any, shape: Any, offset: Any, strides: Any) -> Form:
        return self.call("np.ndarray", (shape, dtype, written("{}.ravel('K')", base), offset, strides))

    def lines(self) -> list[Form]:
        lines = []
        for statement in self.listing.statements:
            place, result = statement.place, statement.result
            if statement.op in ("asarray", "asanyarray") and result is None:  # it gave its operand back
                if self.inline.isdisjoint(statement.operands):
                    continue
            elif statement.spelling is Spelling.WINDOW:
                test = written(
                    "{}.strides != {}", statement.args[0], self.form(statement.kwargs["base_strides"])
                )
                lines.append(line((), self.refusal(test, "an array has another memory layout"), place))
            code = self.code(statement)
            if isinstance(result, Ref) and result in self.inline:
                self.waiting[result] = code
            else:
                is_one_item = isinstance(result, tuple) and len(result) == 1
                lines.append(line(statement.results, written("{}[0]", code) if is_one_item else code, place))
        self.constants = {name for code in self.formulas.values() for name in names_in(code)}
        return lines


GLOBALS = frozenset({"cupyx", "math", "max", "min", "range", "scipy"})
"""What exported code may use, besides the names that no value is ever given."""
