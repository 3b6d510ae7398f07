"""Run a program's instructions through the hooks, so under the policy in force and fused anew."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from nbdispatch.ops.registry import find
from nbdispatch.ops.tables import OPERATORS
from nbdispatch.program import views
from nbdispatch.program.ir import Place
from nbdispatch.program.listing import (
    BUILTINS,
    Listing,
    Ref,
    Spelling,
    Statement,
    inlined,
    last_uses,
    substitute,
)
from nbdispatch.program.text import mismatch
from nbdispatch.runtime import scopes
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.native import MISSING

MakeHook = Callable[..., Callable[..., Any]]
"""Takes a hook's kind, its place and its details."""

_CALLS = (Spelling.FUNCTION, Spelling.METHOD, Spelling.BUILTIN)
_SEEN = {"truth": bool, "shape": np.shape, "dtype": np.result_type, "value": lambda value: value}


def _function(statement: Statement) -> Callable[..., Any]:
    if statement.spelling is Spelling.BUILTIN:
        return BUILTINS[statement.op]
    if statement.spelling is Spelling.METHOD:
        method: Callable[..., Any] = vars(np.ndarray)[statement.op]
        return method
    return getattr(np, statement.op, None) or find(statement.op).function


def _plainly(statement: Statement) -> Callable[..., Any]:
    if statement.spelling in _CALLS:
        return _function(statement)
    if statement.spelling is Spelling.ATTRIBUTE:
        return operator.attrgetter(statement.op)
    if statement.op not in OPERATORS:
        return find(statement.op).function
    return OPERATORS[statement.op].applied(statement.spelling is Spelling.IN_PLACE)


def _takes_deferred(statement: Statement) -> tuple[Any, ...]:
    if statement.op == "setitem":
        return statement.args[2:]
    if statement.spelling in (Spelling.FUNCTION, Spelling.METHOD, Spelling.IN_PLACE) or (
        statement.spelling is Spelling.OPERATOR and statement.op != "getitem"
    ):
        return statement.args[statement.spelling is Spelling.IN_PLACE :]
    return ()


class Replay:
    def __init__(
        self,
        listing: Listing,
        make_hook: MakeHook | None,
        calls: Mapping[Statement, Callable[..., Any]] | None = None,
    ) -> None:
        """`calls` has the function for each instruction that is no op of NumPy's."""
        calls = calls or {}
        self.listing, self.make_hook = listing, make_hook and cache(make_hook)
        direct = {
            arg
            for statement in listing.statements
            if statement not in calls
            for arg in _takes_deferred(statement)
            if isinstance(arg, Ref)
        }
        may_defer = inlined(listing) & direct
        self.actions = [
            calls.get(each) or self.action(each, each.result in may_defer) for each in listing.statements
        ]
        self.dying: list[list[Ref]] = [[] for _ in range(len(listing.statements) + 1)]
        for ref, number in last_uses(listing).items():
            self.dying[number].append(ref)

    def action(self, statement: Statement, may_defer: bool) -> Callable[..., Any]:
        if statement.spelling is Spelling.CHECK:
            return partial(self.check, statement)
        if statement.spelling is Spelling.WINDOW:
            return views.window
        if not self.make_hook:
            return _plainly(statement)
        if statement.spelling in _CALLS:
            return partial(self.make_hook("call", statement.place, may_defer=may_defer), _function(statement))
        if statement.spelling is Spelling.ATTRIBUTE:
            return self.make_hook("attribute", statement.place, name=statement.op)
        if statement.op == "setitem":
            store = self.make_hook("store_item", statement.place)
            return lambda array, index, value: store(value, array, index)
        if statement.op == "getitem":
            return self.make_hook("item", statement.place)
        kind = "in_place" if statement.spelling is Spelling.IN_PLACE else "operator"
        return self.make_hook(kind, statement.place, op=statement.op, may_defer=may_defer)

    def check(self, statement: Statement, value: Any, expected: Any) -> None:
        if self.make_hook:  # brings the value home, and tells a recording that it was looked at
            if statement.op in ("shape", "dtype"):
                self.make_hook("attribute", statement.place, name=statement.op)(np.asarray(value))
            else:
                guard = "before_test" if statement.op == "truth" else "before_use"
                self.make_hook("guard", statement.place, guard=guard)(value)
        seen = _SEEN[statement.op](value)  # type: ignore[operator]
        if seen != expected and (seen == seen or expected == expected):
            raise ValueError(mismatch(statement))

    def run(self, inputs: Mapping[Ref, Any], checks: bool = True) -> Any:
        values = dict(inputs)
        if not MISSING:
            scopes.publish()
        steps = zip(self.listing.statements, self.actions, self.dying, strict=False)
        try:
            for statement, action, dying in steps:
                if checks or statement.spelling is not Spelling.CHECK:
                    self.perform(statement, action, values)
                for ref in dying:
                    del values[ref]
            return substitute(self.listing.returns, values.__getitem__)
        finally:
            values.clear()  # a deferred op must not outlive this
            if not MISSING:
                residency.of_thread().barrier(Place("", 0))

    @staticmethod
    def perform(statement: Statement, action: Callable[..., Any], values: dict[Ref, Any]) -> None:
        args, kwargs = substitute((statement.args, statement.kwargs), values.__getitem__)
        result = action(*args, **kwargs)
        if isinstance(statement.result, Ref):
            values[statement.result] = result
        elif statement.result:
            values.update(zip(statement.result, result, strict=True))
