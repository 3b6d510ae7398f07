"""The engine's C extension, which may not have been built."""

from typing import Any

from nbdispatch import reasons
from nbdispatch.backends.base import Launch
from nbdispatch.backends.fused.schedule import Schedule
from nbdispatch.reasons import Refusal

try:
    import nbdispatch.backends.fused._engine as _engine
except ImportError as error:
    MISSING: str | None = (
        f"its C extension did not load ({error}). Install a C compiler and Python's headers, "
        "then install nbdispatch again"
    )
else:
    MISSING = None


def engine() -> Any:
    if MISSING:
        raise Refusal(reasons.MISSING("the fused engine"))
    return _engine


def launch_of(schedule: Schedule) -> Launch:
    launch: Launch = engine().FusedLaunch(schedule)
    return launch
