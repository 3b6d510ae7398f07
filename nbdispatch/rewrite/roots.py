"""A loop or a comprehension in the source, as a place from which code may be compiled. `roots.c` asks it."""

import ast
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from nbdispatch import costs, reasons
from nbdispatch.compiler import comprehensions
from nbdispatch.program.ir import Place
from nbdispatch.reasons import Reason
from nbdispatch.rewrite.links import HookSpec, LoopSource, MakeHook
from nbdispatch.runtime import scopes
from nbdispatch.runtime.frames import ITEMS, POSITION, local_names
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.stats.counters import new_counter, note_counter

if TYPE_CHECKING:
    from nbdispatch.rewrite.compilations import Compilations

_COMPILER = "nbdispatch.rewrite.compilations"
_resting: WeakSet["_Timed"] = WeakSet()
"""Those that have given up until the next cell."""


def rearm() -> None:
    """The next cell may bring other data."""
    for root in list(_resting):
        root.start()
    _resting.clear()


class _Probed(Exception):
    pass


class _Timed(hooks.Root):
    def __init__(self, source: LoopSource, make_hook: MakeHook) -> None:
        self.source, self.make_hook, self.codes = source, make_hook, []
        self.start()

    def start(self) -> None:
        self.is_off = self.is_settled = False
        self.seconds = self.whole_seconds = self.resumed_seconds = self.charged = self.compiled_seconds = (
            self.told
        ) = 0.0
        self.turns = self.compiled_turns = self.entries = self.attempts = 0
        self.due, self.review_at, self.note = (
            costs.SECONDS_BEFORE_LOOKING_UP,
            1,
            None,
        )

    def rest(self, note: hooks.Counter | None = None) -> None:
        self.is_off, self.note = True, note
        _resting.add(self)
        if note:
            note.count(0, 0.0)

    def seconds_left(self, variables: dict[str, Any]) -> float:
        """Of this execution, in the interpreter, as far as its items tell."""
        items = variables[ITEMS]
        if not self.turns or items is None or hasattr(type(items), "__next__"):
            return float("inf")
        return float(
            (
                operator.length_hint(items[: sys.maxsize] if type(items) is range else items)
                - variables[POSITION]
            )
            * self.seconds
            / self.turns
        )


class LoopRoot(_Timed):
    compilations: "Compilations | None" = None
    is_probed = False
    """Whether it is to be compiled now, but not entered."""

    def _shift(self, place: Place) -> int:
        node = self.source.node
        return int(place.line - (node.iter if isinstance(node, ast.For) else node.test).lineno)

    def prepare(
        self,
        place: Place,
        frame: FrameType,
        variables: dict[str, Any],
        cells: Any,
        is_eager: bool,
        is_nested: bool,
        _: None,
    ) -> None:
        """No code fits, and the loop has spent the time that was due."""
        self.place, self.shift = place, self._shift(place)
        if not is_eager and _COMPILER not in sys.modules and self.seconds < costs.SECONDS_BEFORE_IMPORTING:
            self.due = costs.SECONDS_BEFORE_IMPORTING
        else:
            is_repeated = is_nested or self.turns > variables[POSITION]
            self._compile(
                frame,
                variables,
                cells,
                is_eager,
                float("inf") if is_repeated else self.seconds_left(variables),
            )
        if self.is_probed:
            raise _Probed

    def _compile(
        self, frame: FrameType, variables: dict[str, Any], cells: Any, is_eager: bool, seconds_left: float
    ) -> None:
        if not is_eager and _COMPILER not in sys.modules and seconds_left < costs.SECONDS_TO_LOAD_LLVM:
            self.due = 2 * self.seconds
            return
        from nbdispatch.rewrite.compilations import NotCompiled, compilations_of

        compilations = compilations_of(self.source, frame.f_code, cells, self.shift, self.compilations)
        if compilations is not self.compilations:
            self.compilations, self.codes = compilations, compilations.codes
            first, last = (line + self.shift for line in compilations.lines)
            reason = reasons.HOT_LOOP(f"lines {first} to {last}" if last > first else f"line {first}")
            self.counter = new_counter(Place(self.place.file, first), "loop", "compiled", reason)
            if self.codes or (
                self.due < costs.SECONDS_BEFORE_TRANSLATING and not (is_eager or self.is_probed)
            ):
                self.due = costs.SECONDS_BEFORE_TRANSLATING
                return
        compilations.unspent += self.seconds - self.told
        self.told, self.attempts = self.seconds, self.attempts + 1
        if is_eager and self.attempts >= costs.MOST_EAGER_COMPILATIONS:
            self.is_settled = True
            _resting.add(self)
        try:
            self.due = self.seconds + compilations.advance(frame, variables, cells, is_eager, seconds_left)
        except NotCompiled as why:
            if self.codes and not is_eager:  # for other types
                self.due = 2 * self.seconds
            else:
                self.rest(self._note(reasons.NOT_COMPILED, *why.args))

    def _note(
        self, reason: Reason, obstacle: str = "", line: int = 0, function: str = ""
    ) -> hooks.Counter | None:
        subject = f"line {line} (in {function})" if function else f"line {line + self.shift}"
        text = f"{subject} has {obstacle}" if line else obstacle
        return note_counter(self.counter.key.place, reason(text)) if obstacle else None

    def resume(
        self,
        place: Place,
        frame: FrameType,
        variables: dict[str, Any],
        cells: Any,
        is_eager: bool,
        _: bool,
        stop: Any,
    ) -> Any:
        """What finishes the turn that compiled code has left, or None at the top of a turn."""
        assert self.compilations
        code, number, values, error, culprit, met_large = stop
        if error is None and met_large is not None:  # and not for a change that other code made
            if (
                met_large
                and self.entries >= costs.ENTRIES_WITH_LARGE_ARRAYS
                and 2 * self.entries >= self.compiled_turns
            ):
                self.rest()
            seconds, self.charged = (
                costs.SECONDS_PER_EXIT + self.resumed_seconds - self.charged,
                self.resumed_seconds,
            )
            if self.compilations.learn(
                code, number, culprit, met_large, float("inf") if is_eager else seconds
            ):
                self.due = 0.0
            elif (way_out := code.exits[number]).hits % costs.ENTRIES_BEFORE_REVIEW == 0 and not met_large:
                self.obstacle = way_out.obstacle, way_out.line, way_out.function
                if (
                    not self.compilations.is_learning
                    and 4 * self.entries > self.compiled_turns
                    and (note := self._note(reasons.KEEPS_LEAVING, *self.obstacle))
                ):
                    note.count(0, 0.0)
        return self.compilations.resumption(
            code, number, values, error, frame, variables, cells, place.file, self.make_hook
        )

    obstacle: tuple[Any, ...] = ()

    def review(self) -> None:
        """Give up where compiled turns are no faster. Turns may differ in length, so that needs a likely cause."""
        self.review_at *= 2
        if not self.turns or not self.compilations or self.compilations.is_learning:
            return
        is_frequent = self.entries >= costs.ENTRIES_BEFORE_REVIEW and 16 * self.entries > self.compiled_turns
        is_doubtful = self.compiled_seconds >= costs.SECONDS_BEFORE_LEAVING and all(
            code.gain < costs.SURE_GAIN for code in self.codes
        )
        share = costs.WORTH_STAYING_COMPILED if is_frequent else 1 if is_doubtful else float("inf")
        if self.compiled_seconds * self.turns > share * self.whole_seconds * max(1, self.compiled_turns):
            self.rest(self._note(reasons.NOT_COMPILED, *(self.obstacle or ["it was no faster so"])))

    def verify(
        self,
        place: Place,
        frame: FrameType,
        variables: dict[str, Any],
        cells: Any,
        _: bool,
        __: bool,
        code: Any,
    ) -> None:
        assert self.compilations
        self.compilations.verify(code, self.counter.key.place, frame, variables, cells)


class ComprehensionRoot(_Timed):
    """It hands the rest of its items to a function with a loop, once that loop is compiled."""

    code: CodeType | None = None
    loop: LoopRoot

    def _make_hook(self, spec: HookSpec, file: str) -> hooks.Hook:
        hook = self.make_hook(spec, file)
        if spec.source and getattr(getattr(spec.source.node, "iter", None), "id", "") == comprehensions.ITEMS:
            self.loop = hook.root
        return hook

    def remainder(
        self,
        place: Place,
        frame: FrameType,
        variables: dict[str, Any],
        cells: Any,
        is_eager: bool,
        _: bool,
        items: hooks.Cursor,
    ) -> Callable[[Any], Any] | None:
        least = (
            costs.SECONDS_BEFORE_TRANSLATING if _COMPILER in sys.modules else costs.SECONDS_BEFORE_IMPORTING
        )
        is_ready = self.code and self.loop.codes and not self.loop.is_off
        if not is_eager and (
            self.seconds_left(variables) < costs.WORTH_HANDING_OVER or (self.seconds < least and not is_ready)
        ):
            self.due = max(least, 1.5 * self.seconds)
            return None
        from nbdispatch.rewrite.resumes import bound, cells_of, of_comprehension

        node, live, guarded = self.source.node, frame.f_code, scopes.has_device()
        if not comprehensions.is_plain(node):
            self.rest()
            return None
        in_cells = {name: cell for name, cell in cells_of(cells).items() if name not in self.source.enclosing}
        if not self.code or self.guarded != guarded:
            among = {*local_names(live), *live.co_freevars, *self.source.enclosing} - in_cells.keys()
            self.code, self.names = of_comprehension(
                self.source, live, place, among, [*in_cells], guarded, self._make_hook
            )
            self.guarded = guarded
        if any(name not in variables for name in self.names):
            return None
        given = [items, *comprehensions.HELPERS.values(), *(variables[name] for name in self.names)]
        function = partial(
            bound(self.code.replace(co_filename=live.co_filename), frame.f_globals, in_cells), *given
        )
        if not is_ready:
            self._probe(function, is_eager)
        return function if self.loop.codes and not self.loop.is_off else None

    def _probe(self, function: Callable[[Any], Any], is_eager: bool) -> None:
        loop = self.loop
        loop.seconds, loop.turns, loop.due, loop.is_probed = self.seconds, self.turns, 0.0, True
        try:
            if not loop.is_off:
                function(comprehensions.empty(self.source.node, self.source.consumer))
        except _Probed:
            self.due = loop.due
        finally:
            loop.is_probed = False
        if loop.is_off:
            self.rest(loop.note)


def root_for(source: LoopSource, make_hook: MakeHook) -> hooks.Root:
    return (LoopRoot if isinstance(source.node, ast.stmt) else ComprehensionRoot)(source, make_hook)
