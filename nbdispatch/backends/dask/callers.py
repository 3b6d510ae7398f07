"""What the code that converts a large result to an ndarray would have done with an ndarray.

`__array__` is not told, so for the callers that are known to differ it is read from their frames.
"""

import dis
import sys
from types import FrameType

from nbdispatch.backends.dask.storage import View

_COPYING_CONSTRUCTORS = ("Series.__init__", "Index.__new__", "array")
_NOT_OWNED = (
    "a large result cannot be an ndarray that owns its data. Drop the requirement 'O', or pass np.array(x)"
)
_MIRRORED = (
    "a view of this large result is in memory, and would not see writes to the required array. "
    "Store into the large result itself, or .copy() that view"
)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _passes_copy(frame: FrameType) -> bool:
    """In the call that it is making. The keywords are its last constant, or else in the key of its hook."""
    *before, call = (each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti)
    last = next(each for each in reversed(before) if each.opname not in ("PRECALL", "EXTENDED_ARG"))
    names = frame.f_code.co_consts[last.arg or 0] if last.opcode in dis.hasconst else ()
    keys = [each.argval for each in before if each.positions == call.positions and type(each.argval) is str]
    return (type(names) is tuple and "copy" in names) or any("'copy'" in key for key in keys)


def would_copy(frame: FrameType) -> bool:
    """From version 3 pandas copies an ndarray unless told not to, but keeps what `__array__` gives."""
    while _package(frame) == "pandas" and frame.f_back:
        if frame.f_code.co_qualname in _COPYING_CONSTRUCTORS:
            is_default = not _passes_copy(frame.f_back)  # pandas itself honours a true `copy`
            return is_default and int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3
        frame = frame.f_back
    return False


def would_write(frame: FrameType, view: View) -> bool:
    """Whether it asks for an array to write to, and would copy a read-only one without a word."""
    while _package(frame) in ("numpy", "sklearn") and frame.f_back:
        if frame.f_code.co_name == "check_array":
            return bool(frame.f_locals.get("force_writeable") and not frame.f_locals.get("copy"))
        if frame.f_code.co_name == "require":
            wanted = {*(frame.f_locals.get("requirements") or ())}
            if "O" in wanted and not view.path:
                raise ValueError(_NOT_OWNED)
            if "W" in wanted and view.storage.is_mirrored(view.path):
                raise ValueError(_MIRRORED)
            return "W" in wanted
        frame = frame.f_back
    return False


def iterates_in_memory_order(frame: FrameType) -> bool:
    """`np.nditer` has no frame of its own, so this is whether the line names it."""
    code = frame.f_code
    names = {x for x in (*code.co_names, *code.co_consts) if type(x) is str and "nditer" in x.split("'")}
    return bool(names) and any(
        type(each.argval) is str and each.argval in names
        for each in dis.get_instructions(code)
        if each.positions and each.positions.lineno == frame.f_lineno
    )
