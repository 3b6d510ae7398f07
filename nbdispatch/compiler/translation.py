"""From a loop in a running frame to LLVM's text, in as many passes as its types need to settle."""

import ast
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from nbdispatch import costs
from nbdispatch.compiler import iteration
from nbdispatch.compiler.boxes import constant
from nbdispatch.compiler.calls import FindSource
from nbdispatch.compiler.context import Path, Scope, Unsupported
from nbdispatch.compiler.emitter import function_text
from nbdispatch.compiler.expressions import global_value
from nbdispatch.compiler.frames import Variable
from nbdispatch.compiler.lessons import Lessons
from nbdispatch.compiler.listing import ListedLine
from nbdispatch.compiler.snapshots import Activation
from nbdispatch.compiler.statements import TooLarge, Translator
from nbdispatch.compiler.types import FACTS, OBJECT
from nbdispatch.compiler.values import OnEntry
from nbdispatch.runtime.frames import ITEMS, POSITION, assigned_names, filtered, is_quiet, local_names
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.unbound import UNBOUND

MOST_PASSES = 12


class Request(NamedTuple):
    loop: ast.For | ast.While
    class_name: str
    visit: hooks.Visit
    find_source: FindSource
    watched: int
    """The floating-point flags that NumPy reports."""


class Translation(Translator):
    """One pass."""

    def __init__(self, request: Request, lessons: Lessons) -> None:
        visit = request.visit
        super().__init__(lessons, request.watched, visit.limit)
        own, names_outside = local_names(visit.frame.f_code), visit.frame.f_globals
        self.find_source, self.frame_locals, self.node = request.find_source, visit.locals, request.loop
        self.root_globals = self.input("GLOBALS", None, None, names_outside)
        cells = visit.cells and self.input("GLOBALS", None, "cells", visit.cells, OBJECT)
        activation = Activation("", request.class_name, visit.cells.__code__.co_freevars if cells else ())
        self.scope = Scope(activation, {}, cells, self.root_globals)
        self.scope.line = ListedLine(0, request.loop, "", [])
        self.lines = [self.scope.line]
        self.routines, self.functions = {}, [(self.blocks, "i32 @loop(i8* %frame)")]
        self.outputs: list[hooks.Output] = []
        assigned = {*map(self.mangled, assigned_names(request.loop))} - {*activation.cells}
        self.fixed_locals = own - assigned
        for name in sorted(assigned & own):
            self.scope.variables[name] = self._variable(name, visit.locals.get(name, UNBOUND), -1)
        names = assigned - own | {fact[1] for fact in lessons.facts if fact[0] == "assigns global"}
        self.global_variables = {
            name: self._variable(name, global_value(names_outside, name), self.root_globals.slot)
            for name in sorted(names)
        }
        self.position, self.result = self.variable(POSITION), self.variable()
        self.variables[self.position] = OnEntry(POSITION, False, visit.locals[POSITION])
        self.variables[self.countdown] = constant(self, 1)
        self.goes_round = self._run(request.loop)
        self.fill_phis()

    def _variable(self, name: str, example: Any, owner: int) -> Variable:
        variable = self.variable(name)
        self.variables[variable] = OnEntry(name, owner >= 0, example)
        self.outputs.append(hooks.Output(name=name, owner=owner, word=variable.word))
        return variable

    def _turn(self, loop: ast.For | ast.While) -> Any:
        if isinstance(loop, ast.While):
            return lambda: self.while_turn(loop, self.position)
        example = self.frame_locals[ITEMS]
        iterable = self.input("LOCAL", None, ITEMS, example)
        if not hasattr(type(example), "__next__"):
            if not (items := iteration.by_position(self, iterable)):
                raise Unsupported(
                    f"a loop over {'an unusual array' if type(example) is np.ndarray else iterable}"
                )
            return lambda: self.turn_at(loop, items, self.position)
        if runs_no_code := is_quiet(example):
            self.input("CALL", iterable, is_quiet, True)
        item = iteration.next_example(example)
        examples = [self._previous(loop.target) if item is UNBOUND else item]
        return lambda: self.turn_of(
            loop, iterable, examples, "advance" if runs_no_code else "advance_unknown", self.position
        )

    def _previous(self, target: ast.expr) -> Any:
        """The item of the turn before, from the variables that it was assigned to."""
        if isinstance(target, ast.Name):
            variable = self.variable_named(self.mangled(target.id))
            bound = variable and self.variables[variable]
            return bound.example if isinstance(bound, OnEntry) else UNBOUND
        items = tuple(map(self._previous, getattr(target, "elts", ())))
        return UNBOUND if not items or any(item is UNBOUND for item in items) else items

    def _finish(self, paths: list[Path], status: str) -> None:
        for path in paths:
            self.go_on(path)
            if path.value:
                self.save(self.result, path.value)
            self.block.end = f"ret i32 {FACTS[status]}"

    def _run(self, loop: ast.For | ast.While) -> bool:
        broken, ended, goes_round = self.turns(None, loop, self._turn(loop), self.position)
        self._finish(broken, "BROKE")
        self._finish(ended, "EXHAUSTED")
        self._finish(self.scope.returns, "RETURNED")
        return goes_round

    def module(self) -> str:
        kernels = [f"define void @kernel{n}{text}" for n, text in enumerate(self.kernels)]
        weights = '!0 = !{!"branch_weights", i32 2000, i32 1}'
        return "\n".join(
            [*(function_text(*each) for each in self.functions), *kernels, *self.declarations, weights]
        )


@contextmanager
def _no_collections() -> Iterator[None]:
    """A pass makes many objects, for which the collector would walk all of the user's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def translate(request: Request, lessons: Lessons, seconds: float) -> Translation | None:
    """None if it needs a further pass after so many seconds. Raises Unsupported if no turn can begin."""
    spare_passes, deadline = 1, time.perf_counter() + max(seconds, costs.SECONDS_FOR_PASSES)
    try:
        with np.errstate(all="ignore"), filtered("error"), _no_collections():
            for _ in range(MOST_PASSES):
                translation = Translation(request, lessons)
                if translation.is_final and not (translation.wants_another_pass and spare_passes):
                    return translation
                if time.perf_counter() > deadline:
                    return None
                spare_passes -= translation.is_final
    finally:
        lessons.forget_examples()
    raise TooLarge
