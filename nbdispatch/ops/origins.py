"""Where the floating-point warnings of an op come from, when a library would have run it."""

import sys
import warnings
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any

import numpy as np

_CALL = (lambda function, *operands: function(*operands)).__code__


class Origin:
    """A line of the library's. Without a frame, the library silences the op."""

    def __init__(self, frame: FrameType | None = None) -> None:
        self.call: Callable[..., Any] | None = None
        if frame:
            code = _CALL.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno)
            self.call = FunctionType(code, frame.f_globals)

    @classmethod
    def of(cls, trial: Callable[[], object]) -> "Origin":
        """Of the floating-point error that the trial makes."""
        found = [SILENT]
        with np.errstate(all="call", call=lambda *_: found.append(cls(sys._getframe(1)))):
            trial()
        return found[-1]

    def run(self, function: Callable[..., Any], *operands: Any) -> Any:
        __tracebackhide__ = True
        if self.call:
            return self.call(function, *operands)
        with np.errstate(all="ignore"):
            return function(*operands)

    def warn(self, text: str) -> None:
        if self.call:
            self.call(warnings.warn, text, RuntimeWarning)


SILENT = Origin()
