"""Whether a user's function has kept an array that it was given or that it returned.

Such an array must stay on the host, where the function can reach it. Reference counts tell.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbdispatch.numpy._calls import DEEPEST, Invocation
from nbdispatch.numpy._hooks import Run


def _references(things: list[Any]) -> list[int]:
    """Beyond the list's own."""
    control, *counts = map(sys.getrefcount, [object(), *things])
    return [count - control - 1 for count in counts]


def _parts(thing: Any, seen: set[int], depth: int = 0) -> Iterator[Any]:
    """Once for each reference to an array or a container that `thing` accounts for, its own included."""
    if isinstance(thing, np.ndarray | list | tuple) and depth < DEEPEST:
        yield thing
        if id(thing) not in seen:
            seen.add(id(thing))
            for inner in [thing.base] if isinstance(thing, np.ndarray) else thing:
                yield from _parts(inner, seen, depth + 1)


def _distinct(things: Any) -> list[Any]:
    return list({id(thing): thing for thing in things}.values())


def watched(call: Invocation, run: Run, /, *args: Any, **kwargs: Any) -> Any:
    """Run the function, and make public the storages that it has kept a way to."""
    __tracebackhide__ = True
    operands = _distinct(part for _, array in call.held() for part in _parts(array, set()))
    before = _references(operands)
    try:
        result = run(*args, **kwargs)
    except BaseException:
        call.expose()
        raise
    given = set(map(id, operands))
    returned = Counter(map(id, _parts(result, set(given))))
    for number, count in enumerate(_references(operands)):
        if count - returned[id(operands[number])] > before[number]:
            for storage, array in call.held():
                storage.is_private &= not (array is operands[number] or array.base is operands[number])
    made = _distinct(part for part in _parts(result, set(given)) if id(part) not in given)
    call.is_exposed |= any(count > returned[id(made[n])] for n, count in enumerate(_references(made)))
    return result
