"""All that has been compiled for one loop, by its source and the scopes of its names, and when to compile more."""

import ast
import logging
import pickle
import sys
import time
from collections import OrderedDict
from types import CodeType, FrameType, FunctionType
from typing import Any

from nbdispatch import costs
from nbdispatch.compiler import machine
from nbdispatch.compiler.context import LARGE, Unsupported
from nbdispatch.compiler.lessons import Lessons
from nbdispatch.compiler.machine import CompiledLoop
from nbdispatch.compiler.statements import TooLarge
from nbdispatch.compiler.translation import Request, Translation, translate
from nbdispatch.rewrite import resumes
from nbdispatch.rewrite.functions import source_of
from nbdispatch.rewrite.limits import CannotRewrite
from nbdispatch.rewrite.links import LoopSource, MakeHook
from nbdispatch.runtime import numpy_state, scopes
from nbdispatch.runtime.frames import local_names, why_no_root
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy import pins
from nbdispatch.runtime.stats import listings
from nbdispatch.runtime.unbound import UNBOUND
from nbdispatch.runtime.user_code import is_users

MOST_LOOPS, MOST_VARIANTS = 64, 6
_log = logging.getLogger("nbdispatch")
_by_source: OrderedDict[Any, "Compilations"] = OrderedDict()


class NotCompiled(Exception):
    """Its arguments are what stood in the way, its line and its function. There are none for a loop that a
    backend serves."""


def _remaining_passes(translation: Translation) -> NotCompiled:
    last = translation.last_obstacle
    return (
        NotCompiled()
        if not last or last.obstacle == LARGE
        else NotCompiled(last.obstacle, last.line, last.function)
    )


class Compilations:
    def __init__(self, source: LoopSource, key: Any) -> None:
        self.loop, self.class_name, self.key = source.node, source.class_name, key
        self.lines = (
            self.loop.lineno,
            max(getattr(node, "end_lineno", 0) or 0 for node in [self.loop, *self.loop.body]),
        )
        self.codes: list[CompiledLoop] = []
        self.lessons, self.unlinked = Lessons(), None
        self.unspent = 0.0
        """The seconds that the loop has taken and that compiling has not."""
        self.least = costs.SECONDS_BEFORE_TRANSLATING
        self.is_learning = False
        self._sources: dict[CodeType, tuple[Any, str] | None] = {}

    unlinked: CompiledLoop | None

    def _find_source(self, function: FunctionType) -> tuple[Any, str] | None:
        if function.__code__ not in self._sources:
            try:
                self._sources[function.__code__] = source_of(function)[:2] if is_users(function) else None
            except CannotRewrite:
                return None
        return self._sources[function.__code__]

    def _translate(
        self, frame: FrameType, variables: dict[str, Any], cells: Any, is_eager: bool
    ) -> CompiledLoop | None:
        if why := why_no_root(self.loop):
            raise NotCompiled(*why)
        limit = 0 if pins.by_op else getattr(scopes.dispatcher_for(scopes.in_force()), "compiled_size", 0)
        watched = numpy_state.raising_errstate()[0]
        names = local_names(frame.f_code)
        request = Request(
            self.loop,
            self.class_name,
            names,
            variables,
            frame.f_globals,
            cells,
            watched,
            limit,
            self._find_source,
        )
        translation = translate(request, self.lessons, float("inf") if is_eager else self.unspent)
        if not translation:
            return None
        last = translation.last_obstacle
        is_enough = translation.statements > 0 if is_eager else translation.nodes >= costs.NODES_WORTH_AN_EXIT
        is_hopeful = last and last.obstacle != LARGE and (is_enough or last.lesson)
        if not translation.goes_round and last and not is_hopeful:
            raise _remaining_passes(translation)
        return CompiledLoop(translation)

    def _advance(
        self, frame: FrameType, variables: dict[str, Any], cells: Any, is_eager: bool, seconds_left: float
    ) -> float:
        if not self.unlinked:
            if not is_eager and self.unspent < self.least:
                return self.least - self.unspent
            started = time.perf_counter()
            self.least *= 2
            self.unlinked = self._translate(frame, variables, cells, is_eager)
            self.unspent -= (seconds := time.perf_counter() - started)
            if not self.unlinked:
                self.least = max(self.least, 3 * seconds)
                return self.least - self.unspent
            self.unlinked.seconds = seconds
        code = self.unlinked
        cost = code.instructions * costs.SECONDS_PER_INSTRUCTION + costs.SECONDS_TO_LOAD_LLVM * (
            "llvmlite.binding" not in sys.modules
        )
        if not is_eager and code.gain < costs.LEAST_GAIN:
            self.unlinked = None
            raise NotCompiled("most of its time is in calls that compiling would not shorten")
        cost *= min(costs.MOST_PATIENCE, max(1, costs.SURE_GAIN / code.gain) ** 2)
        if not is_eager and (self.unspent < cost or seconds_left < cost):
            return cost - self.unspent if self.unspent < cost else self.unspent
        try:
            machine.llvm()
        except (ImportError, OSError) as error:
            raise NotCompiled(f"llvmlite cannot be used here ({error})") from None
        started, self.unlinked = time.perf_counter(), None
        code.link()
        code.seconds += time.perf_counter() - started
        self.codes[:] = [code, *self.codes][:MOST_VARIANTS]
        self.unspent, self.least, self.is_learning = 0.0, code.seconds * 2 ** len(self.codes), False
        listings.keep(self.loop, code)
        return self.least

    def advance(
        self, frame: FrameType, variables: dict[str, Any], cells: Any, is_eager: bool, seconds_left: float
    ) -> float:
        """Compile as far as the loop's time has paid for. Gives the seconds after which to ask again."""
        try:
            return self._advance(frame, variables, cells, is_eager, seconds_left)
        except Unsupported as obstacle:
            raise NotCompiled(obstacle.args[0], self.loop.lineno) from None
        except (TooLarge, RecursionError):
            raise NotCompiled("it is too large to compile quickly") from None
        except (NotCompiled, TimeoutError):
            raise
        except Exception as error:
            self.failed(error)
            raise NotCompiled(f"the compiler failed with {type(error).__name__}") from None

    def failed(self, error: Exception) -> None:
        _log.info("compiling the loop at line %s failed", self.loop.lineno, exc_info=error)

    def learn(self, code: CompiledLoop, number: int, culprit: Any, met_large: bool, seconds: float) -> bool:
        """From an exit that has cost so many seconds. Gives whether the code is to be replaced."""
        way_out = code.exits[number]
        way_out.hits += 1
        lesson = way_out.lesson
        if not lesson or met_large or (culprit is not UNBOUND and code.mend(code.layouts, culprit)):
            return False
        if not self.lessons.is_new(lesson, culprit) or code not in self.codes:
            return False
        self.is_learning = True
        self.unspent += seconds
        if self.unspent < code.seconds / 2:
            return False
        self.lessons.learn(lesson, culprit)
        self.codes.remove(code)
        self.unspent, self.unlinked = min(self.unspent, code.seconds), None
        self.least = 0.0
        return True

    def resumption(
        self,
        code: CompiledLoop,
        number: int,
        values: list[Any],
        error: Any,
        frame: FrameType,
        variables: dict[str, Any],
        cells: Any,
        file: str,
        make_hook: MakeHook,
    ) -> hooks.Resumption | None:
        if not (snapshot := code.exits[number].snapshot):
            return None
        caller = resumes.Caller(
            self.loop, frame, variables, cells, file, self.key[-1], scopes.has_device(), make_hook
        )
        return resumes.resumption(snapshot, code.saved[number], values, error, caller, code.resumes)

    def verify(self, *args: Any) -> None:
        pass


def compilations_of(
    source: LoopSource, code: CodeType, cells: Any, shift: int, known: Compilations | None
) -> Compilations:
    if known:
        return known
    loop = source.node
    text = pickle.dumps((loop.target if isinstance(loop, ast.For) else loop.test, loop.body))
    key = (
        text,
        source.class_name,
        code.co_name,
        local_names(code),
        cells and cells.__code__.co_freevars,
        shift,
    )
    compilations = _by_source[key] = _by_source.pop(key, None) or Compilations(source, key)
    if len(_by_source) > MOST_LOOPS:
        _by_source.popitem(last=False)[1].codes.clear()
    return compilations
