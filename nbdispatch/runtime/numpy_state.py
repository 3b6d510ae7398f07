"""What the installed NumPy does that the hooks must mirror, found by trying it."""

from contextvars import Context, ContextVar, copy_context
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.flags import warning
from nbdispatch.ops.loops import BUFFER_SIZE
from nbdispatch.runtime.native import hooks


def _set_by_errstate() -> ContextVar[Any]:
    with np.errstate(all="ignore"):
        return next(iter(copy_context()), _UNKNOWN)


_UNKNOWN = ContextVar("this NumPy keeps its errstate elsewhere", default=None)
ERRSTATE = Context().run(_set_by_errstate)
_FLAGS = {
    "divide": "FLAG_DIVIDE",
    "over": "FLAG_OVERFLOW",
    "under": "FLAG_UNDERFLOW",
    "invalid": "FLAG_INVALID",
}


class _Log:
    """NumPy's log for an op that runs out of its turn."""

    def write(self, text: str) -> None:
        hooks.hold_warning(warning(text.removeprefix("Warning: ").rstrip()))


def check_errstate() -> object:
    """Why ops must be left to NumPy. Or else a state that logs where this one warns; None if none does."""
    modes = np.geterr()
    if ERRSTATE is _UNKNOWN or not set(modes.values()) <= {"ignore", "warn"}:
        return reasons.ERRSTATE
    if np.getbufsize() != BUFFER_SIZE:
        return reasons.BUFFER_SIZE
    logged: dict[str, Any] = {kind: "log" for kind, mode in modes.items() if mode == "warn"}
    with np.errstate(call=_Log(), **logged):
        return ERRSTATE.get() if logged else None


def raising_errstate() -> tuple[int, object]:
    """The processor's flags that NumPy now reports, and a state that raises for them."""
    reported = {kind for kind, mode in np.geterr().items() if mode != "ignore"}
    with np.errstate(**dict.fromkeys(reported, "raise")):  # type: ignore[arg-type]
        return sum(hooks.FACTS[_FLAGS[kind]] for kind in reported), ERRSTATE.get()


def silent_errstate() -> object:
    with np.errstate(all="ignore"):
        return ERRSTATE.get()


def reuse_of_temporaries() -> dict[str, bool]:
    """Whether NumPy computes into a large temporary: at all, to the right of a NumPy scalar, in `x ** 2`."""
    made: list[int] = []

    def temporary() -> "np.ndarray[tuple[int], np.dtype[np.float64]]":
        array = np.zeros(1 << 15)
        made.append(id(array))
        return array

    return {
        "elides": id(temporary() + 1.0) == made[-1],
        "numpy_scalars_elide": id(np.float64(1) * temporary()) == made[-1],
        "squares_elide": id(temporary() ** 2) == made[-1],
    }


def dot_is_matmul() -> bool:
    """Whether both add up the products of two vectors in one order, with and without gaps."""
    rows = np.sin(np.arange(4 * 134.0)).reshape(4, -1)
    pairs = [(a[::step][:67], b[:67]) for a in rows for b in rows for step in (1, 2)]
    return all(np.dot(a, b) == a @ b for a, b in pairs)
