"""Make hooks, and answer what they ask about the user's functions."""

import dis
import functools
import inspect
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.tables import OPERATORS, words
from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.rewrite.functions import rewritten_code
from nbdispatch.rewrite.limits import CannotRewrite
from nbdispatch.rewrite.links import HookSpec
from nbdispatch.rewrite.roots import root_for
from nbdispatch.runtime import scopes, spellings
from nbdispatch.runtime.device import reach
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.stats.counters import note_counter
from nbdispatch.runtime.user_code import is_users

MOST_FUNCTIONS = 2048
_LOOP_ENDS = {number for name, number in dis.opmap.items() if "JUMP_BACKWARD" in name}
# These compile, store or inspect a function, or call it on single items.
_CALL_NOTHING_LARGE = words("builtins cloudpickle dill inspect jax nbdispatch numba pickle _pickle")


def make_hook(spec: HookSpec, file: str) -> hooks.Hook:
    is_method = spec.kind == "method"
    return hooks.Hook(
        "attribute" if is_method else spec.kind,
        place=Place(file, spec.line),
        spelling=spellings.operators.get(spec.op),
        name=sys.intern(spec.name) or None,
        guard=sys.intern(spec.guard) or None,
        keywords=None if spec.keywords is None else tuple(map(sys.intern, spec.keywords)),
        read_later=spec.read_later,
        may_defer=spec.may_defer,
        guarded=spec.guarded,
        spans_lines=spec.spans_lines,
        ends_cell=spec.ends_cell,
        uses=spec.uses,
        array_method=spellings.array_method(spec.name) if is_method else None,
        call=make_hook(spec._replace(kind="call"), file) if spec.kind == "bind" else None,
        finder=guarded_finder if spec.guarded else _finder,
        guarded_finder=guarded_finder,  # for while a recording is open
        root=spec.source and root_for(spec.source, make_hook),
    )


def hook_at(kind: str, place: Place = NOWHERE, guarded: bool = True, **details: Any) -> hooks.Hook:
    """For our own code to call."""
    return make_hook(HookSpec(kind, place.line, guarded=guarded, **details), place.file)


class Finder:
    """What the call hooks ask about the functions that they meet."""

    def __init__(self, guarded: bool) -> None:
        self.guarded = guarded
        self.found: dict[int, hooks.RewrittenFunction] = {}
        """By the id of the original code, which each keeps alive."""

    def __call__(self, function: FunctionType) -> hooks.RewrittenFunction:
        live = function.__code__
        rewritten = self.found.pop(id(live), None) or self.build(function)
        self.found[id(live)] = rewritten
        if len(self.found) > MOST_FUNCTIONS and (oldest := self.found.pop(next(iter(self.found)), None)):
            del oldest.code  # a recursive function's code refers to itself, in a cycle that `gc` cannot see
        return rewritten

    def build(self, function: FunctionType) -> hooks.RewrittenFunction:
        live = function.__code__
        try:
            code = rewritten_code(function, self.guarded, make_hook) if is_users(function) else None
        except CannotRewrite as why:
            place = Place(live.co_filename, live.co_firstlineno)
            note = note_counter(place, reasons.CODE_AS_WRITTEN(live.co_qualname, why))
            return hooks.RewrittenFunction(original=live, note=note)
        return hooks.RewrittenFunction(original=live, code=code)

    def callback(
        self, place: Place, callee: Callable[..., Any], function: FunctionType
    ) -> hooks.Callback | None:
        callee = callee.__func__ if isinstance(callee, MethodType) else callee
        is_named = isinstance(callee, BuiltinFunctionType | FunctionType | type)
        module = str((callee if is_named else type(callee)).__module__ or "builtins").partition(".")[0]
        is_quiet = (module in _CALL_NOTHING_LARGE and not isinstance(callee, type)) or any(
            callee is each for each in (functools.partial, functools.wraps, np.vectorize)
        )
        # Rewritten, a manager's generator would bring everything home at its `yield`.
        is_manager = scopes.has_device() and not scopes.recording.get() and reach.makes_manager(callee)
        if is_quiet or is_manager or not is_users(function):
            return None
        code = function.__code__
        return hooks.Callback(
            note=note_counter(place, reasons.CALLBACK(function.__qualname__)),
            may_be_long=not code.co_argcount or not _LOOP_ENDS.isdisjoint(code.co_code[::2]),
        )

    def note_operator(self, place: Place, spelling: hooks.OpSpelling, kind: type) -> hooks.Counter | None:
        named = OPERATORS[spelling.op.name].method
        methods = (inspect.getattr_static(kind, named(prefix), None) for prefix in ("", "r", "i"))
        for method in methods:
            if isinstance(method, FunctionType) and is_users(method):
                return note_counter(place, reasons.OPERATOR_METHOD(method.__qualname__))
        return None


_finder, guarded_finder = Finder(guarded=False), Finder(guarded=True)
