"""Let `%autoreload` update the objects that our decorators put in a function's place."""

import sys
from collections.abc import Callable
from typing import Any


def follow(kind: type, update: Callable[[Any, Any], None]) -> None:
    """Have `update(old, new)` called for each `kind` in a module that is reloaded.

    By itself autoreload knows only functions and classes. It may be loaded at any time, so this is called
    whenever a function is decorated, as it is again in a reload.
    """
    for name in ("IPython.extensions.autoreload", "autoreload"):  # the second in IPython 7
        rules = getattr(sys.modules.get(name), "UPDATE_RULES", None)
        if rules is not None and all(known is not update for _, known in rules):
            rules.append((lambda old, new: isinstance(old, kind) and callable(new), update))
