"""Pickle a decorated function as a plain one is pickled."""

import sys
from typing import Any


def goes_by_name(decorated: Any) -> bool:
    """For `__reduce__`. `pickle` sends a name, and cloudpickle too unless nothing can be imported by it."""
    if "cloudpickle" not in str(sys._getframe(2).f_globals.get("__name__")):
        return True
    found: Any = None if decorated.__module__ == "__main__" else sys.modules.get(decorated.__module__)
    for name in getattr(decorated, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is decorated
