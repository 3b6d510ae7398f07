"""A recursive function becomes a function of the machine code's own.

It must have no effect, so that the interpreter can always do the outermost call again. Its arguments
are numbers, or objects that stay the same for the whole run, and its result is a number."""

import ast
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nbdispatch.compiler.calls import Calls
from nbdispatch.compiler.context import DeadEnd, HasEffect, Unsupported
from nbdispatch.compiler.emitter import BasicBlock
from nbdispatch.compiler.frames import Variable
from nbdispatch.compiler.snapshots import Activation
from nbdispatch.compiler.types import INT, Type, exactly
from nbdispatch.compiler.values import ABSENT, Typed
from nbdispatch.runtime.frames import local_names
from nbdispatch.runtime.native import hooks

DEEPEST = 200
_CALL_WORK = 20
_RESULT = "@result"
_LEND_ONLY = ("unbox_object", "scalar_loop")
"""The helpers whose results a deeper call cannot free. Others may give numbers alone."""


@dataclass
class _Routine:
    name: str
    site: Any
    function: Typed
    fixed: dict[str, Typed]
    slots: dict[str, Variable]
    """Through which the other arguments and the result pass."""
    types: dict[str, dict[Type, Any]]


def _has_room(function: Any) -> bool | None:
    """Whether Python would let the calls go as deep."""
    try:
        sys._getframe(max(0, sys.getrecursionlimit() - 2 * DEEPEST))
    except ValueError:
        return True
    return None


def _are_numbers(value: Typed) -> bool:
    return all(option.type.is_number for option in value.options)


class Recursion(Calls):
    functions: list[tuple[list[BasicBlock], str]]
    """The blocks and the head of each."""
    _ticks = 0
    """The word that counts down to the next pause."""

    def call_helper(self, name: str, operation: hooks.Operation, *more: tuple[str, str]) -> str:
        gives_objects = any(
            (layout.type not in (int, float, bool) and not layout.dtype) or layout.ndim
            for layout in operation.layouts
        )
        if self.is_redone and name not in _LEND_ONLY and (gives_objects or not operation.layouts):
            raise HasEffect
        return super().call_helper(name, operation, *more)

    def variable_named(self, name: str) -> Variable | None:
        variable = super().variable_named(name)
        if variable and variable not in self.variables:  # a global that the loop assigns
            raise HasEffect
        return variable

    def _pass(self, routine: _Routine, name: str, value: Typed) -> None:
        if not _are_numbers(value):
            raise HasEffect
        known = self.lessons.types[routine.site, name]
        known |= {option.type: option.example for option in value.options if option.type not in known}
        self.is_final &= known.keys() == routine.types.setdefault(name, dict(known)).keys()
        self.flush()
        self.save(routine.slots[name], value)

    def _take(self, routine: _Routine, name: str) -> Typed:
        types = routine.types.setdefault(name, dict(self.lessons.types[routine.site, name]))
        if not types:  # until a pass has met a return
            self.leave("a recursive call")
            raise DeadEnd
        return self.read_slot(routine.slots[name].word, types)

    def _write(
        self, routine: _Routine, activation: Activation, body: Sequence[ast.stmt], function: Typed
    ) -> None:
        names = ("entry", "block", "blocks", "preheaders", "variables", "is_redone", "_exit_blocks")
        outside = {name: getattr(self, name) for name in names}
        self.entry = self.block = BasicBlock("entry", 0, {})
        self.blocks, self.preheaders, self._exit_blocks, self.is_redone = [self.entry], [], {}, True
        self.variables = {self.countdown: Typed(INT, ["1000"])}
        assert activation.code
        try:
            bound = {name: self._take(routine, name) for name in routine.slots if name != _RESULT}
            bound |= {name: self.here(value) for name, value in routine.fixed.items()}
            self.guard(self.emit(f"icmp slt i64 %depth, {DEEPEST}"), "deep recursion")
            place = self.offset(self._ticks)
            self.store(
                "%frame",
                place,
                "i64",
                self.tick(Typed(INT, [self.load("%frame", place, "i64")]), _CALL_WORK).part,
            )
            bound = dict.fromkeys(local_names(activation.code), ABSENT) | bound
            self._pass(
                routine,
                _RESULT,
                self.inline(activation, body, bound, self.here(function), self.globals_of(function)),
            )
            self.block.end = "ret i32 0"
        except DeadEnd:
            pass
        finally:
            self.functions.append((self.blocks, f"internal i32 @{routine.name}(i8* %frame, i64 %depth)"))
            vars(self).update(outside)

    def call_recursive(
        self, activation: Activation, body: Sequence[ast.stmt], bound: dict[str, Typed], function: Typed
    ) -> Typed:
        code = function.type.of
        obstacle = f"a recursive call of {code.co_qualname} that works on more than numbers"
        if not function.slot or self.knows("has effects", code):
            raise Unsupported(obstacle)
        self.input("CALL", function, _has_room, True)
        self._ticks = self._ticks or self.new_words(1)
        is_outermost, snapshot = code not in self.routines, self.snapshot
        if is_outermost:
            fixed = {name: value for name, value in bound.items() if value.slot and not _are_numbers(value)}
            slots = {
                name: Variable(name, self.new_words()) for name in (*bound, _RESULT) if name not in fixed
            }
            self.routines[code] = _Routine(f"routine{self.words}", self.site, function, fixed, slots, {})
        routine, scope = self.routines[code], self.scope
        try:
            if function.example is not routine.function.example:  # another closure, with other cells
                raise HasEffect
            self.input("SAME", function, routine.function.slot, True, exactly(True))
            for name, value in bound.items():
                if name not in routine.fixed:
                    self._pass(routine, name, value)
                elif value.slot != routine.fixed[name].slot:
                    raise HasEffect
            if is_outermost:
                self._write(routine, activation, body, function)
        except HasEffect:
            if self.is_redone:
                raise
            self.declare("has effects", code)
            raise Unsupported(obstacle) from None
        finally:
            self.scope, self.snapshot = scope, snapshot
            if is_outermost:
                del self.routines[code]
        self.spend(100_000 * is_outermost)
        self.spare(10**7 * is_outermost)
        depth = self.emit("add i64 %depth, 1") if self.is_redone else "0"
        status = self.emit(f"call i32 @{routine.name}(i8* %frame, i64 {depth})")
        returned, left = self.new_block(), self.new_block()
        self.branch(self.emit(f"icmp eq i32 {status}, 0"), returned, left, is_likely=True)
        left.end, self.block = f"ret i32 {status}", returned
        return self._take(routine, _RESULT)
