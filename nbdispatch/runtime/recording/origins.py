"""Whether plain code has derived an op's operands from the arrays of the program."""

import inspect
import linecache
import weakref
from collections import ChainMap
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from nbdispatch.backends.flags import is_ours, user_frame
from nbdispatch.runtime.recording.flows import Flows, Source
from nbdispatch.runtime.recording.values import Values, scopes_of
from nbdispatch.runtime.relay import caller

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


@lru_cache(maxsize=8)
def _parsed(text: str) -> Source | None:
    try:
        return Source(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


class Origins:
    """`is_plain` tells code that no hook sees, and `is_seen` a value or a callee that may report its ops."""

    def __init__(
        self, values: Values, is_plain: Callable[[CodeType], bool], is_seen: Callable[[Any], bool]
    ) -> None:
        self.values, self.is_plain, self.is_seen = values, is_plain, is_seen
        start = user_frame()
        self.file, self.first_line = start.f_code.co_filename, start.f_lineno
        self.sites = {(id(start.f_code), start.f_lasti): start.f_code}
        """Those that have been looked at. Each keeps its code, so that the id stays its own."""
        self.suspects: list[tuple[Callable[[], Any], str]] = []
        """Arrays that plain code has read. It matters if the program has them, now or later."""

    def look(self) -> str | None:
        """At the callers of the op that has begun. Gives the reason, if the program cannot be replayed."""
        frame: FrameType | None = caller(user_frame())
        count = len(self.suspects)
        while frame:
            code, is_origin = frame.f_code, id(frame) == self.values.origin
            if (site := (id(code), frame.f_lasti)) not in self.sites and not is_ours(frame):
                self.sites[site] = code
                if self.is_plain(code):
                    is_inline = code.co_name in _COMPREHENSIONS and code.co_filename == self.file
                    is_inline = is_inline and frame.f_lineno >= self.first_line
                    self._look_at(frame, self.first_line if is_origin or is_inline else 0)
            frame = None if is_origin or code.co_name == "<module>" else frame.f_back
        return self.verdict(count)

    def _look_at(self, frame: FrameType, first_line: int) -> None:
        source = _parsed("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
        positions = inspect.getframeinfo(frame, 0).positions
        if not source or not positions or (node := source.node_at(positions)) is None:
            return
        names = ChainMap(*scopes_of(frame), frame.f_globals)
        try:
            arrays = Flows(source, names, first_line, self.is_seen).read_for(node)
        except RecursionError:
            return
        for array in {id(array): array for array in arrays}.values():
            name = next((name for name, value in names.items() if value is array), "an array")
            reason = (
                f"Line {frame.f_lineno} depends on what plain code computed from {name}, "
                "which the recording cannot see."
            )
            self.suspects.append((weakref.ref(array), reason))

    def verdict(self, first: int = 0) -> str | None:
        values = self.values
        for held, reason in self.suspects[first:]:
            if (array := held()) is not None and any(
                not values.memory[ref.number].is_constant
                and np.may_share_memory(array, other)
                and np.shares_memory(array, other)
                for other, ref in values.alive()
            ):
                return reason
        return None
