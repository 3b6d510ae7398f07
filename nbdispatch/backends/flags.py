"""Give NumPy's floating-point warnings for the flags that a kernel raised."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType

import numpy as np

from nbdispatch import reasons
from nbdispatch.program.ir import NOWHERE, Instruction, Kernel, Place
from nbdispatch.reasons import Refusal

_ERRORS = (
    (1, "divide", "divide by zero"),
    (2, "over", "overflow"),
    (4, "under", "underflow"),
    (8, "invalid", "invalid value"),
)
_CALL_UFUNCS = ("numpy.", "pandas.", "xarray.")

Give = Callable[[Place], None]
holder: ContextVar[Callable[[Give], None] | None] = ContextVar("nbdispatch warnings", default=None)
"""Takes the warnings of a kernel that runs out of its turn, to give them later."""


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("nbdispatch.", "contextlib"))


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame):
        frame = frame.f_back
    return frame


def warning(text: str, place: Place | None = None, category: type[Warning] = RuntimeWarning) -> Give:
    """What gives a warning of the running op, at `place` or else at the one that it is given."""
    frame = user_frame()
    file, line, names = frame.f_code.co_filename, frame.f_lineno, frame.f_globals
    module = str(names.get("__name__", "<string>"))

    def give(default: Place) -> None:
        own = 0 if module.startswith(_CALL_UFUNCS) else (place or default).line
        registry = names.setdefault("__warningregistry__", {})
        warnings.warn_explicit(text, category, file, own or line, module, registry)

    return give


def warn_here(text: str) -> None:
    """As a function of NumPy's warns its caller."""
    warning(text)(NOWHERE)


def refuse_flags(flags_by_step: bytes) -> None:
    """In place of a reporter, for work that NumPy must do again if it is to warn."""
    modes: dict[str, object] = dict(np.geterr())
    if any(raised & bit and modes[key] != "ignore" for raised in flags_by_step for bit, key, _ in _ERRORS):
        raise Refusal(reasons.FLOAT_ERROR("op"))


def _warning_of(instruction: Instruction, text: str) -> Give:
    origin = instruction.origin
    return (lambda place: origin.warn(text)) if origin else warning(text, instruction.place)


def flag_reporter(kernel: Kernel, owners: Sequence[Sequence[int]]) -> Callable[[bytes], None]:
    """The reporter takes NumPy's flags for each step; `owners` has each step's instructions."""

    def report(flags_by_step: bytes) -> None:
        flags = [0] * len(kernel.instructions)
        for numbers, raised in zip(owners, flags_by_step, strict=True):
            for number in numbers:
                flags[number] |= raised
        modes: dict[str, object] = dict(np.geterr())
        errors = [
            [text for bit, key, text in _ERRORS if raised & bit and modes[key] == "warn"] for raised in flags
        ]
        if kernel.reduces and errors[-1]:  # NumPy's warning for this points into NumPy's own source
            raise Refusal(reasons.FLOAT_ERROR("reduction"))
        hold = holder.get()
        for instruction, texts in zip(kernel.instructions, errors, strict=True):
            name = instruction.ufunc.__name__ if instruction.ufunc else "cast"
            for give in (_warning_of(instruction, f"{text} encountered in {name}") for text in texts):
                hold(give) if hold else give(instruction.place)

    return report
