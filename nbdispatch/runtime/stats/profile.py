"""The sampled time and the peak of array memory of each of the user's lines, over one run."""

import _thread
import builtins
import inspect
import itertools
import linecache
import os
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from nbdispatch import costs
from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.runtime.native import MISSING, hooks
from nbdispatch.runtime.user_code import TIMED, is_users_file, library_folders

PYTHON, OURS = "Python", "nbdispatch"
"""What a line's time is spent in, besides the names of libraries."""
_AS_GOOD_AS_PYTHON = ("builtins", "math", "cmath", "operator", "itertools", "collections", "main")
_CALLED = re.compile(rb"([A-Za-z_][\w.]*)\(")
_running: list["hooks.Profile"] = []


def _stop_in_child() -> None:
    while _running:
        _running.pop().stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)


def _package(module: object) -> str:
    name = module.partition(".")[0].strip("_") if isinstance(module, str) else ""
    return name if name and name not in _AS_GOOD_AS_PYTHON else PYTHON


def _compiled_callee(code: CodeType, offset: int, variables: dict[str, Any]) -> str:
    """A function that is not written in Python has no frame, so it is found by its name in the source."""
    line, _, column, _ = next(itertools.islice(code.co_positions(), offset // 2, None), (None,) * 4)
    text = linecache.getline(code.co_filename, line or 0).encode()
    if column is None or not (called := _CALLED.match(text, column)):
        return PYTHON
    first, *attributes = called[1].decode().split(".")
    found = None if first in code.co_varnames else variables.get(first, vars(builtins).get(first))
    for name in attributes:
        if type(found) is not ModuleType:  # a method, which is its class's library's
            break
        found = vars(found).get(name)
    module = found.__module__ if inspect.isbuiltin(found) else None
    kind: Any = found if type(found) is type else type(found)
    return _package(module or kind.__module__)


class Profile:
    """It starts when it is made. While one runs, any other stays empty."""

    def __init__(self) -> None:
        self.seconds: dict[Place, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        """By what they were spent in."""
        self.peaks: dict[Place, int] = defaultdict(int)
        self.line_of_timed: Callable[[int], int] = lambda line: 0
        """The cell's line for one of the code that `%time` or `%timeit` runs."""
        self._native = None if MISSING else self._started()

    @property
    def is_running(self) -> bool:
        return self._native is not None

    def _started(self) -> "hooks.Profile | None":
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        homes = (os.path.dirname(costs.__file__), os.path.dirname(os.__file__))  # as named, and not as linked
        native = hooks.Profile(
            folders=(*library_folders(), *(home + os.sep for home in homes)),
            cells=("<ipython-input", *TIMED),
            outer=next((frame for frame in frames if is_users_file(frame.f_code.co_filename, False)), None),
            seconds={},
            peaks={},
            namespaces={},
            blocks={},
        )
        if not native.start():
            return None
        _running.append(native)
        with suppress(RuntimeError):  # where no thread can be had, only array ops have their times
            _thread.start_new_thread(native.sample, ())
        return native

    def _place(self, code: CodeType, offset: int) -> Place:
        line = next((line for start, end, line in code.co_lines() if start <= offset < end), 0) or 0
        if code.co_filename.startswith(TIMED):
            return Place("", self.line_of_timed(line))
        return Place(code.co_filename, line) if line else NOWHERE

    def stop(self) -> None:
        if not (native := self._native):
            return
        native.stop()
        _running.clear()
        for (number, offset, module), seconds in native.seconds.items():
            if number:
                code, variables = native.namespaces[number]
                spent_in = _package(module) if module else _compiled_callee(code, offset, variables)
                self.seconds[self._place(code, offset)][spent_in] += seconds
            else:
                self.seconds[NOWHERE][OURS] += seconds
        for (number, offset, _), nbytes in native.peaks.items():
            place = self._place(native.namespaces[number][0], offset) if number else NOWHERE
            self.peaks[place] = max(self.peaks[place], int(nbytes))
        native.namespaces.clear()
        self._native = native.outer = None
