"""What the support for each library has in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.origins import Origin
from nbdispatch.ops.tables import OPERATORS
from nbdispatch.reasons import Refusal
from nbdispatch.runtime import spellings
from nbdispatch.runtime.frames import filtered
from nbdispatch.runtime.native import hooks

SCALARS = frozenset({bool, int, float, *(np.dtype(char).type for char in "?bBhHiIlLfd")})


def function_of(spelling: hooks.OpSpelling) -> Callable[..., Any]:
    return spelling.function or OPERATORS[spelling.op.name].function


@lru_cache(maxsize=1024)
def with_origin(spelling: hooks.OpSpelling, origin: Origin) -> hooks.OpSpelling:
    """The op on bare arrays, as the library runs it."""
    relayed = spellings.spelling_of(
        spelling.op, partial(origin.run, function_of(spelling)), spelling.operator
    )
    relayed.origin = origin
    return relayed


def warning_ufunc(count: int) -> np.ufunc:
    """One with so many operands that warns of zeros."""
    return np.log if count == 1 else np.fmod


@contextmanager
def trial(library: str) -> Iterator[None]:
    """Of the library on stand-ins. After an error or a warning it gets the real operands."""
    try:
        with np.errstate(all="ignore"), filtered("error", None):
            yield
    except Refusal:
        raise
    except Exception:
        raise Refusal(reasons.LIBRARYS_OWN(library)) from None


def check_dtype(dtype: Any, library: str) -> None:
    if not isinstance(dtype, np.dtype) or dtype.char not in "?bBhHiIlLqQfdFD" or not dtype.isnative:
        raise Refusal(reasons.LIBRARYS_DTYPE(library))
