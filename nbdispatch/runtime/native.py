"""The C hooks, where they could be built. Without them nothing is rewritten, and code runs as written."""

from typing import TYPE_CHECKING

MISSING: str | None = None

if TYPE_CHECKING:
    from nbdispatch.runtime import _hooks as hooks
else:
    try:
        from nbdispatch.runtime import _hooks as hooks
    except ImportError:
        hooks = None
        MISSING = (
            "the C extension is not built, so the code ran as written; "
            "see `%dispatch info` or `nbdispatch --info`"
        )

__all__ = ["MISSING", "hooks"]
