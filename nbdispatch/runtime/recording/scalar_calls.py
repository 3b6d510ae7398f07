"""Python's own functions of scalars, such as `min` and `math.sqrt`, as ops while a recording is open.

The hooks report the result only of a callee that has a spelling.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.op import Kind, Op
from nbdispatch.program.listing import BUILTINS, CHOOSERS
from nbdispatch.runtime import spellings
from nbdispatch.runtime._hooks import OpSpelling


def distinct(value: Any) -> Any:
    """A scalar is known by its identity, so one that stands for a new value must be a new object."""
    if isinstance(value, np.number) and type(value).__module__ == "numpy":
        return value.copy()
    return value * 1.0 if type(value) is float else value


def _choose(chooser: Callable[..., Any], first: Any, second: Any) -> Any:
    __tracebackhide__ = True
    return distinct(chooser(first, second))


def _spelling(name: str) -> OpSpelling:
    function = BUILTINS[name]
    op = Op(name=f"python.{name}", function=function, kind=Kind.OTHER)
    spelling = spellings.spelling_of(op, partial(_choose, function) if name in CHOOSERS else function)
    spelling.arity, spelling.reason = 1 + (name in CHOOSERS), reasons.PYTHONS_OWN
    return spelling


NAMES = {_spelling(name): name for name in BUILTINS}
_lock = threading.Lock()
_open = 0


def count_recordings(change: int) -> None:
    global _open
    with _lock:
        _open += change
        for spelling, name in NAMES.items():
            if _open:
                spellings.by_callee[BUILTINS[name]] = spelling
            else:
                spellings.by_callee.pop(BUILTINS[name], None)
