"""The engine's C extension, which may not have been built."""

from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from nbdispatch import reasons
from nbdispatch.backends.base import Launch
from nbdispatch.backends.fused.schedule import Schedule
from nbdispatch.reasons import Refusal

_WIDE = "nbdispatch.backends.fused._engine_avx2"
"""Built only where one engine cannot hold loops for both kinds of CPU."""

try:
    _engine = import_module("nbdispatch.backends.fused._engine")
    if _engine.HAS_AVX2 and find_spec(_WIDE):
        _engine = import_module(_WIDE)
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


def launch_of(schedule: Schedule, **changes: Any) -> Launch:
    """C borrows the members, so it gets a copy that nothing else can change."""
    launch: Launch = engine().FusedLaunch(SimpleNamespace(**vars(schedule) | changes))
    return launch
