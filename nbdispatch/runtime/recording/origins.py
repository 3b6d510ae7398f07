"""Whether plain code has derived an op's operands from the arrays of the program."""

import inspect
import weakref
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import numpy as np

from nbdispatch.backends.flags import is_ours, user_frame
from nbdispatch.program.ir import Place
from nbdispatch.runtime.recording.flows import Findings, Flow
from nbdispatch.runtime.recording.reader import FlowReader
from nbdispatch.runtime.recording.sources import source_of
from nbdispatch.runtime.recording.values import Values, scopes_of
from nbdispatch.runtime.relay import caller

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_LOOKS_PER_SITE = 2
"""Only the second turn of a loop sees what the first has assigned."""


class Origins:
    """`is_plain` tells code that no hook sees."""

    def __init__(
        self, values: Values, is_plain: Callable[[CodeType], bool], check_shape: Callable[[Any, Place], None]
    ) -> None:
        self.values, self.is_plain, self.check_shape = values, is_plain, check_shape
        start = user_frame()
        self.file, self.first_line = start.f_code.co_filename, start.f_lineno
        self.codes = {id(start.f_code): start.f_code}
        """Kept, so that each id stays its code's."""
        self.looks = Counter({(id(start.f_code), start.f_lasti): _LOOKS_PER_SITE})
        self.held: dict[tuple[int, int], dict[str, tuple[Any, bool]]] = defaultdict(dict)
        """For each frame and variable: its first array, weakly, and whether that was the program's."""
        self.held[id(start), id(start.f_code)] = {
            name: (weakref.ref(value), False)
            for name, value in ChainMap(*scopes_of(start)).items()
            if type(value) is np.ndarray
        }
        self.suspects: list[tuple[Callable[[], Any] | None, str]] = []
        """Arrays that plain code has read, which matters if the program ever has them. None is one it has."""

    def look(self) -> str | None:
        """At the callers of the op that has begun. Gives the reason, if the program cannot be replayed."""
        frame: FrameType | None = caller(user_frame())
        count = len(self.suspects)
        while frame:
            code, is_origin = frame.f_code, id(frame) == self.values.origin
            if self.looks[site := (id(code), frame.f_lasti)] < _LOOKS_PER_SITE and not is_ours(frame):
                self.looks[site] += 1
                self.codes[id(code)] = code
                is_inline = code.co_name in _COMPREHENSIONS and code.co_filename == self.file
                is_inline = is_inline and frame.f_lineno >= self.first_line
                self._look_at(frame, self.first_line if is_origin or is_inline else 0)
            is_top_level = code.co_name.startswith(("<module>", "<cell line"))  # the second is IPython 7's
            frame = None if is_origin or is_top_level else frame.f_back
        return self.verdict(count)

    def last_look(self) -> str | None:
        """For ops that did not run, or not again."""
        if id(frame := user_frame()) == self.values.origin:
            self._look_at(frame, self.first_line, is_at_op=False)
        return self.verdict()

    def _look_at(self, frame: FrameType, first_line: int, is_at_op: bool = True) -> None:
        if not self.is_plain(frame.f_code) or not (source := source_of(frame.f_code, frame.f_globals)):
            return
        positions = inspect.getframeinfo(frame, 0).positions
        node = source.node_at(positions) if positions and is_at_op else None
        if is_at_op and not node:
            return
        scopes, outer = scopes_of(frame)[:1], frame
        while outer.f_code.co_name in _COMPREHENSIONS[:-1] and outer.f_back:
            scopes += scopes_of(outer := outer.f_back)[:1]
        findings, names = Findings(node, self.values.known), ChainMap(*scopes, frame.f_globals)
        reader, statements = FlowReader(names, findings), source.recorded(node, first_line)
        self._rebound(frame, reader, source.assigned(statements))
        if node and first_line and frame.f_code.co_name not in _COMPREHENSIONS:  # the last look has the rest
            statements = [statement for statement in statements if statement.lineno <= node.end_lineno]
        try:
            reader.run(statements)
        except RecursionError:
            self.suspects.append((None, f"The plain code at line {frame.f_lineno} is too deep to follow."))
        for key in findings.measured & findings.arrays.keys():
            self.check_shape(findings.arrays[key], Place("", frame.f_lineno))

        def order(read: tuple[int, int | str]) -> tuple[Any, ...]:
            ref = self.values.known(findings.arrays.get(read[1]))
            return read[0], not ref, ref.number if ref else str(read[1])

        earlier = self.held[id(frame), id(frame.f_code)].items()
        named = [*names.items(), *((name, held()) for name, (held, _) in earlier)] if findings.reads else []
        for line, key in sorted(findings.reads, key=order):
            array = findings.arrays.get(key)
            name = key if array is None else next((n for n, value in named if value is array), "")
            reason = (
                f"Line {line} depends on what plain code computed from {name or 'an array'}, "
                "which the recording cannot see."
            )
            self.suspects.append((None if array is None else weakref.ref(array), reason))

    def _rebound(self, frame: FrameType, reader: FlowReader, assigned: set[str]) -> None:
        """A variable may have held another array when the statements began."""
        held = self.held[id(frame), id(frame.f_code)]
        for name in assigned:
            value, (earlier, was_known) = reader.names.get(name), held.get(name, (None, False))
            array = earlier() if earlier else value
            if type(array) is np.ndarray:
                held[name] = weakref.ref(array), bool(self.values.known(array))
            if array is not value and array is not None:
                reader.stored[name,] = reader.held(name, array)
            elif array is None and was_known:
                reader.stored[name,] = Flow(frozenset({name}))

    def verdict(self, first: int = 0) -> str | None:
        for held, reason in self.suspects[first:]:
            if held is None:
                return reason
            shared = [] if (array := held()) is None else self.values.sharing(array)
            if not all(self.values.is_constant(ref) for _, ref in shared):
                return reason
        return None
