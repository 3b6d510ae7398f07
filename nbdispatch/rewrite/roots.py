"""A loop or a comprehension in the source, as a place from which code may be compiled. `roots.c` asks it."""

import ast
import math
import pickle
import sys
from collections.abc import Callable, Sequence, Set
from functools import cached_property, partial
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from nbdispatch import costs, reasons
from nbdispatch.compiler import comprehensions
from nbdispatch.program.ir import Place
from nbdispatch.reasons import Reason
from nbdispatch.rewrite.links import HookSpec, LoopSource, MakeHook
from nbdispatch.runtime import scopes
from nbdispatch.runtime.frames import ITEMS, POSITION, bound, cells_of, local_names
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.stats.counters import new_counter, note_counter
from nbdispatch.runtime.stats.ledgers import COMPILED

if TYPE_CHECKING:
    from nbdispatch.rewrite.compilations import Compilations
    from nbdispatch.runtime.verify.loops import LoopCheck

MOST_COMPREHENSIONS = 64
_rests: dict[Any, "_Rest"] = {}
"""By source and scopes, so that a cell that runs again hands over at once."""
_changed: WeakSet["_Timed"] = WeakSet()
"""Those with a verdict or with data that must not outlast the cell."""


def rearm() -> None:
    """When a cell ends. The next may bring other data."""
    for root in list(_changed):
        root.start()
    _changed.clear()


def _is_loaded() -> bool:
    return "nbdispatch.rewrite.compilations" in sys.modules


class _Timed(hooks.Root):
    def __init__(self, source: LoopSource, make_hook: MakeHook) -> None:
        self.source, self.make_hook, self.codes = source, make_hook, []
        self.start()

    def start(self) -> None:
        self.is_off = self.is_settled = self.has_compiled_inside = False
        self.seconds = self.whole_seconds = self.compiled_seconds = self.resumed_seconds = 0.0
        self.hooked_seconds = self.steps = self.turns = self.compiled_turns = self.entries = 0
        self.due, self.review_at, self.note = costs.SECONDS_BEFORE_LOOKING_UP, 1, None

    def give_up(self, note: hooks.Counter | None = None) -> None:
        self.is_off, self.note = True, note
        _changed.add(self)
        if note:
            note.count(0, 0.0)

    def patience(self) -> float:
        """How many times its cost the first step waits. A loop that spends its time in calls seldom gains."""
        is_in_calls = self.hooked_seconds > costs.SECONDS_PER_STEP_IN_CALLS * self.steps
        return costs.PATIENCE_IN_CALLS if is_in_calls else 1

    def seconds_left(self, visit: hooks.Visit) -> float:
        """Of this execution, in the interpreter, as far as its items tell."""
        items = visit.locals[ITEMS]
        if not self.turns or items is None or hasattr(type(items), "__next__"):
            return math.inf
        count: int = len(items[: sys.maxsize] if type(items) is range else items) - visit.locals[POSITION]
        return count * self.seconds / self.turns


class LoopRoot(_Timed):
    compilations: "Compilations | None" = None
    _turn_seconds = math.inf
    """In the interpreter. It is kept, since in a later cell even the first turn is compiled."""

    def start(self) -> None:
        super().start()
        self._credited = self._charged = 0.0
        """Of `seconds` and of `resumed_seconds`, what the compilations have been told."""
        self._attempts = 0
        self._obstacle: tuple[Any, ...] = ()
        self._check: LoopCheck | None = None
        if self.compilations:
            self.compilations.forget_examples()

    def prepare(self, visit: hooks.Visit) -> None:
        """No code fits, and the loop has spent the time that was due."""
        is_repeated = visit.is_nested or self.turns > visit.locals[POSITION]
        seconds_left = math.inf if is_repeated else self.seconds_left(visit)
        if visit.is_eager or _is_loaded():
            self._compile(visit, seconds_left)
        elif (
            self.seconds < costs.SECONDS_BEFORE_IMPORTING * self.patience()
            or seconds_left < 3 * costs.SECONDS_TO_LOAD_LLVM
        ):
            self.due = max(costs.SECONDS_BEFORE_IMPORTING, 2 * self.seconds)
        else:
            self._compile(visit, seconds_left)

    def _look_up(self, visit: hooks.Visit) -> "Compilations":
        from nbdispatch.rewrite.compilations import compilations_of

        node = self.source.node
        shift = visit.place.line - (node.iter if isinstance(node, ast.For) else node.test).lineno
        found = self.compilations = compilations_of(self.source, visit, shift)
        first, last = found.lines
        reason = reasons.HOT_LOOP(f"lines {first} to {last}" if last > first else f"line {first}")
        self.codes, self.counter = (
            found.codes,
            new_counter(Place(visit.place.file, first), "loop", COMPILED, reason),
        )
        return found

    def _compile(self, visit: hooks.Visit, seconds_left: float) -> None:
        from nbdispatch.rewrite.compilations import NotCompiled

        is_first, compilations = not self.compilations, self.compilations or self._look_up(visit)
        is_early = self.due < costs.SECONDS_BEFORE_TRANSLATING and not (visit.is_eager or visit.is_probe)
        if is_first and (self.codes or is_early):
            self.due = costs.SECONDS_BEFORE_TRANSLATING
            return
        if not (visit.is_eager or self.codes) and self.seconds < costs.SECONDS_BEFORE_TRANSLATING * (
            self.patience() - 1
        ):
            self.due = 2 * self.seconds
            return
        compilations.unspent += self.seconds - self._credited
        self._credited, self._attempts = self.seconds, self._attempts + 1
        if visit.is_eager:
            self.is_settled = self._attempts >= costs.MOST_EAGER_COMPILATIONS
            _changed.add(self)
        try:
            self.due = self.seconds + compilations.advance(visit, seconds_left)
        except NotCompiled as why:
            if self.codes and not visit.is_eager:  # they serve other types
                self.due = 2 * self.seconds
            else:
                self.give_up(self._note(reasons.NOT_COMPILED, *why.args))

    def _note(
        self, reason: Reason, obstacle: str = "", line: int = 0, function: str = ""
    ) -> hooks.Counter | None:
        assert self.compilations
        subject = f"line {line} (in {function})" if function else f"line {line + self.compilations.shift}"
        text = f"{subject} has {obstacle}" if line else obstacle
        return note_counter(self.counter.key.place, reason(text)) if obstacle else None

    def resume(self, visit: hooks.Visit, stop: hooks.Stop) -> hooks.Resumption | None:
        """What finishes the turn that compiled code has left, or None at the top of a turn."""
        assert self.compilations
        if stop.met_large:
            if self.entries >= costs.ENTRIES_WITH_LARGE_ARRAYS and 2 * self.entries >= self.compiled_turns:
                self.give_up()
        elif stop.error is None and not stop.is_stale:
            self._learn(self.compilations, stop, visit.is_eager)
        return self.compilations.resumption(visit, stop, self.make_hook)

    def _learn(self, compilations: "Compilations", stop: hooks.Stop, is_eager: bool) -> None:
        seconds, self._charged = (
            costs.SECONDS_PER_EXIT + self.resumed_seconds - self._charged,
            self.resumed_seconds,
        )
        way_out = stop.code.exits[stop.exit]
        way_out.hits += 1
        if compilations.learn(stop, math.inf if is_eager else seconds):
            self.due = 0.0
            _changed.add(self)
        elif way_out.hits % costs.ENTRIES_BEFORE_REVIEW == 0 and not compilations.is_learning:
            self._obstacle = way_out.obstacle, way_out.line, way_out.function
            if 4 * self.entries > self.compiled_turns and (
                note := self._note(reasons.KEEPS_LEAVING, *self._obstacle)
            ):
                note.count(0, 0.0)

    def review(self) -> None:
        """Give up where compiled turns are no faster. Turns differ, so that needs a likely cause too."""
        self.review_at *= 2
        _changed.add(self)
        if not self.compilations or self.compilations.is_learning or self._check:
            return
        if self.turns:
            self._turn_seconds = self.whole_seconds / self.turns
        is_frequent = self.entries >= costs.ENTRIES_BEFORE_REVIEW and 16 * self.entries > self.compiled_turns
        is_doubtful = all(code.gain < costs.SURE_GAIN for code in self.codes)
        is_measured = self.compiled_seconds >= 2 * costs.SECONDS_BEFORE_LEAVING
        share = (
            costs.WORTH_STAYING_COMPILED if is_frequent else 1 if is_doubtful and is_measured else math.inf
        )
        if self.compiled_seconds > share * self._turn_seconds * max(1, self.compiled_turns):
            self.give_up(
                self._note(reasons.NOT_COMPILED, *(self._obstacle or ["compiled turns were no faster"]))
            )

    def verify(self, visit: hooks.Visit, code_and_inputs: tuple[hooks.MachineCode, list[Any]]) -> bool:
        """Whether the interpreter is to take this turn."""
        from nbdispatch.runtime.verify.loops import LoopCheck

        self._check = self._check or LoopCheck(self.counter.key.place)
        _changed.add(self)
        return self._check.at_turn(visit, *code_and_inputs)


class _Rest(NamedTuple):
    """The function that does the rest of a comprehension."""

    code: CodeType
    names: list[str]
    loop: LoopRoot

    @property
    def is_ready(self) -> bool:
        return bool(self.loop.codes and not self.loop.is_off)


class ComprehensionRoot(_Timed):
    """It hands the rest of its items to a function with a loop, once that loop is compiled."""

    @cached_property
    def _text(self) -> bytes:
        return pickle.dumps(self.source)

    def remainder(self, visit: hooks.Visit, items: hooks.Cursor) -> Callable[[Any], Any] | None:
        live = visit.frame.f_code
        cells = {
            name: cell for name, cell in cells_of(visit.cells).items() if name not in self.source.enclosing
        }
        among = frozenset({*local_names(live), *live.co_freevars, *self.source.enclosing} - cells.keys())
        key = self._text, visit.place, among, (*cells,), scopes.has_device()
        rest = _rests.get(key)
        least = costs.SECONDS_BEFORE_TRANSLATING if _is_loaded() else costs.SECONDS_BEFORE_IMPORTING
        is_early = self.seconds < least * self.patience() and not (rest and rest.is_ready)
        if not visit.is_eager and (is_early or self.seconds_left(visit) < costs.WORTH_HANDING_OVER):
            self.due = max(least * is_early, 1.5 * self.seconds)
            return None
        if not rest and not comprehensions.is_plain(self.source.node):
            self.give_up()
            return None
        rest = _rests[key] = rest or self._rest(visit, *key[2:])
        if len(_rests) > MOST_COMPREHENSIONS:
            del _rests[next(iter(_rests))]
        if any(name not in visit.locals for name in rest.names):
            return None
        function = partial(
            bound(rest.code.replace(co_filename=live.co_filename), visit.frame.f_globals, cells),
            items,
            *comprehensions.HELPERS.values(),
            *(visit.locals[name] for name in rest.names),
        )
        if not rest.is_ready:
            self._probe(rest.loop, function)
        return function if rest.is_ready else None

    def _rest(self, visit: hooks.Visit, among: Set[str], cells: Sequence[str], guarded: bool) -> _Rest:
        from nbdispatch.rewrite.resumes import of_comprehension

        loops = []

        def make_hook(spec: HookSpec, file: str) -> hooks.Hook:
            hook = self.make_hook(spec, file)
            match spec.source and spec.source.node:
                case ast.For(iter=ast.Name(comprehensions.ITEMS)):
                    loops.append(hook.root)
            return hook

        return _Rest(*of_comprehension(self.source, visit, among, cells, guarded, make_hook), loops[0])

    def _probe(self, loop: LoopRoot, function: Callable[[Any], Any]) -> None:
        loop.seconds, loop.whole_seconds, loop.turns = self.seconds, self.whole_seconds, self.turns
        loop.due = 0.0
        hooks.probe(function, comprehensions.empty(self.source.node, self.source.consumer))
        self.due = loop.due
        if loop.is_off:
            self.give_up(loop.note)


def root_for(source: LoopSource, make_hook: MakeHook) -> hooks.Root:
    return (LoopRoot if isinstance(source.node, ast.stmt) else ComprehensionRoot)(source, make_hook)
