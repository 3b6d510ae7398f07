"""All that has been compiled for one loop's source, and when to compile more."""

import ast
import logging
import math
import pickle
import sys
import threading
import time
import traceback
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from nbdispatch import costs
from nbdispatch.compiler import listing, machine
from nbdispatch.compiler.context import LARGE, Unsupported
from nbdispatch.compiler.lessons import Lessons
from nbdispatch.compiler.machine import CompiledLoop
from nbdispatch.compiler.statements import TooLarge
from nbdispatch.compiler.translation import Request, translate
from nbdispatch.rewrite import resumes
from nbdispatch.rewrite.functions import source_of
from nbdispatch.rewrite.limits import CannotRewrite
from nbdispatch.rewrite.links import LoopSource, MakeHook
from nbdispatch.runtime.frames import local_names, why_no_root
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.numpy_state import raising_errstate
from nbdispatch.runtime.unbound import UNBOUND
from nbdispatch.runtime.user_code import is_users, is_users_file

MOST_LOOPS, MOST_VARIANTS, MOST_SOURCES = 64, 6, 64
_LITTLE_GAIN = "most of its time is in calls that compiling would not shorten"
_log = logging.getLogger("nbdispatch")
_by_source: dict[Any, "Compilations"] = {}
"""The latest last."""
_advancing = threading.Lock()
"""Other threads go on in the interpreter meanwhile."""


class NotCompiled(Exception):
    """Its arguments are what stood in the way, its line and its function. There are none for a loop that a
    backend serves."""


def _is_from_a_signal(error: Exception) -> bool:
    """A handler of the user's, as for a time limit, may raise in the midst of our work."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(
        is_users_file(frame.f_code.co_filename, frame.f_globals.get("__name__") == "__main__")
        for frame in frames
    )


class Compilations:
    def __init__(self, source: LoopSource, shift: int) -> None:
        self.loop, self.class_name, self.shift = source.node, source.class_name, shift
        self.lines = (
            self.loop.lineno + shift,
            max(node.end_lineno for node in (self.loop, *self.loop.body)) + shift,
        )
        self.codes: list[CompiledLoop] = []
        self.unspent = 0.0
        """The seconds that the loop has taken and that compiling has not."""
        self.is_learning = False
        """Whether an exit has shown how to make better code."""
        self._least = costs.SECONDS_BEFORE_TRANSLATING
        self._runs_to_skip = 0
        self._lessons = Lessons()
        self._unlinked: CompiledLoop | None = None
        self._sources: dict[CodeType, tuple[Any, str]] = {}

    def _find_source(self, function: FunctionType) -> tuple[Any, str] | None:
        if (
            function.__code__ not in self._sources
            and len(self._sources) < MOST_SOURCES
            and is_users(function)
        ):
            with suppress(CannotRewrite):
                self._sources[function.__code__] = source_of(function)[:2]
        return self._sources.get(function.__code__)

    def _translate(self, visit: hooks.Visit) -> CompiledLoop | None:
        if why := why_no_root(self.loop):
            raise NotCompiled(*why)
        request = Request(self.loop, self.class_name, visit, self._find_source, raising_errstate()[0])
        translation = translate(request, self._lessons, math.inf if visit.is_eager else self.unspent)
        if translation and not translation.goes_round and (last := translation.last_obstacle):
            if last.obstacle == LARGE:
                raise NotCompiled
            is_enough = (
                translation.statements if visit.is_eager else translation.nodes >= costs.NODES_WORTH_AN_EXIT
            )
            if not is_enough and not last.lesson:
                raise NotCompiled(last.obstacle, last.line, last.function)
        return CompiledLoop(translation) if translation else None

    def _link(self, code: CompiledLoop, function: str) -> None:
        try:
            machine.llvm()
        except (ImportError, OSError) as error:
            raise NotCompiled(f"llvmlite cannot be used here ({error})") from None
        started, self._unlinked = time.perf_counter(), None
        code.link()
        code.seconds += time.perf_counter() - started
        self.codes[:] = [code, *self.codes][:MOST_VARIANTS]
        self.unspent, self._least, self.is_learning = 0.0, code.seconds * 2 ** len(self.codes), False
        listing.keep(f"Loop at line {self.lines[0]}" + f" in {function}" * (function[0] != "<"), code.lines)

    def _advance(self, visit: hooks.Visit, seconds_left: float) -> float:
        if self._runs_to_skip and not visit.is_eager:
            self._runs_to_skip -= 1
            raise NotCompiled(_LITTLE_GAIN)
        if not self._unlinked:
            if not visit.is_eager and self.unspent < self._least:
                return self._least - self.unspent
            if not visit.is_eager and seconds_left < costs.SECONDS_FOR_PASSES:
                return self.unspent
            started = time.perf_counter()
            self._least *= 2
            self._unlinked = self._translate(visit)
            self.unspent -= (seconds := time.perf_counter() - started)
            if not self._unlinked:
                self._least = max(self._least, 2 * seconds)
                return self._least - self.unspent
            self._unlinked.seconds = seconds
        code = self._unlinked
        if not visit.is_eager:
            if code.gain < costs.LEAST_GAIN:
                self._unlinked, self._runs_to_skip = None, costs.RUNS_AFTER_LITTLE_GAIN
                raise NotCompiled(_LITTLE_GAIN)
            cost = code.instructions * costs.SECONDS_PER_INSTRUCTION
            cost += costs.SECONDS_TO_LOAD_LLVM * ("llvmlite.binding" not in sys.modules)
            wanted = cost * min(costs.MOST_PATIENCE, max(1, costs.SURE_GAIN / code.gain) ** 2)
            if self.unspent < wanted and not self.is_learning:  # or else its exits have paid
                return wanted - self.unspent
            if seconds_left * (1 - 1 / code.gain) < cost:
                return self.unspent
        self._link(code, visit.frame.f_code.co_name)
        return self._least

    def advance(self, visit: hooks.Visit, seconds_left: float) -> float:
        """Compile as far as the loop's time has paid for. Gives the seconds after which to ask again."""
        if not _advancing.acquire(blocking=False):
            return costs.SECONDS_BEFORE_TRANSLATING
        try:
            return self._advance(visit, seconds_left)
        except Unsupported as obstacle:
            raise NotCompiled(obstacle.args[0], self.loop.lineno) from None
        except (TooLarge, RecursionError):
            raise NotCompiled("it is too large to compile quickly") from None
        except Exception as error:
            if isinstance(error, NotCompiled) or _is_from_a_signal(error):
                raise
            _log.info("compiling the loop at line %s failed", self.lines[0], exc_info=error)
            raise NotCompiled(f"the compiler failed with {type(error).__name__}") from None
        finally:
            _advancing.release()

    def learn(self, stop: hooks.Stop, seconds: float) -> bool:
        """From an exit that has cost so many seconds. Gives whether the code is to be replaced."""
        code, culprit = stop.code, stop.culprit
        lesson = code.exits[stop.exit].lesson
        if not lesson or (culprit is not UNBOUND and code.mend(code.layouts, culprit)):
            return False
        if not self._lessons.is_new(lesson, culprit) or code not in self.codes:
            return False
        self.is_learning, self.unspent = True, min(self.unspent + seconds, code.seconds)
        if self.unspent < code.seconds / 2:
            return False
        self._lessons.learn(lesson, culprit)
        self.codes.remove(code)
        self._unlinked, self._least = None, 0.0
        return True

    def forget_examples(self) -> None:
        """A lesson keeps an object of the user's for the next compilation, which may never come."""
        self._lessons.forget_examples()

    def resumption(
        self, visit: hooks.Visit, stop: hooks.Stop, make_hook: MakeHook
    ) -> hooks.Resumption | None:
        snapshot = stop.code.exits[stop.exit].snapshot
        return (
            resumes.resumption(snapshot, visit, stop, self.loop, self.shift, make_hook) if snapshot else None
        )


def compilations_of(source: LoopSource, visit: hooks.Visit, shift: int) -> Compilations:
    loop, code = source.node, visit.frame.f_code
    text = pickle.dumps((loop.target if isinstance(loop, ast.For) else loop.test, loop.body))
    cells = visit.cells and visit.cells.__code__.co_freevars
    key = text, source.class_name, code.co_name, local_names(code), cells, shift
    found = _by_source.pop(key) if key in _by_source else Compilations(source, shift)
    _by_source[key] = found
    if len(_by_source) > MOST_LOOPS:
        _by_source.pop(next(iter(_by_source))).codes.clear()
    return found
