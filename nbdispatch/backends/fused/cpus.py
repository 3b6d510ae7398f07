"""How many CPUs the engine may keep busy."""

import os
import sys
from importlib import import_module


def cpu_count() -> int:
    """Within the process's affinity and its container's quota. Slow the first time, as joblib is imported."""
    try:
        # Not loky, whose import takes over the start method of joblib's own workers. And no waiting for
        # an import under way: after a fork, the thread that began it is gone.
        return int((sys.modules.get("joblib") or import_module("joblib")).cpu_count())
    except Exception:  # a quota that cannot be read must not fail the user's arithmetic
        return os.cpu_count() or 1
