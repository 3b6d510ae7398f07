"""NumPy's functions that write to their first argument, as stores into a traced array."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from nbdispatch.autodiff.indexing import scattered
from nbdispatch.autodiff.rules import Decompositions, NoGradient, is_traced
from nbdispatch.numpy._function import named


def _repeated(values: Any, count: int) -> Any:
    flat = np.ravel(named("asarray")(values))
    return flat[np.arange(count) % flat.size]


def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError("the array must have two dimensions, or more of equal length")
    a[(np.arange(min(a.shape)),) * a.ndim] = _repeated(val, min(a.shape))


def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    if np.iscomplexobj(src) and dst.dtype.kind != "c":
        raise TypeError(f"Cannot cast complex values to {dst.dtype}")
    dst[...] = src if where is True else np.where(where, src, dst)


def _put(a: Any, ind: Any, v: Any) -> None:
    positions = np.arange(a.size)[np.ravel(ind)]
    a[np.unravel_index(positions, a.shape)] = _repeated(v, positions.size)


def _add_at(a: Any, indices: Any, b: Any, /) -> None:
    b = named("asarray")(b)
    a[...] = a + scattered(np.broadcast_to(b, a[indices].shape), indices, a.shape)


def _to_traced(name: str, write: Callable[..., None]) -> Callable[..., None]:
    @wraps(write)
    def checked(*args: Any, **kwargs: Any) -> None:
        if not args or not is_traced(args[0]):
            raise NoGradient(name, "when it writes to an array that is not traced")
        write(*args, **kwargs)

    return checked


_WRITES: dict[str, Callable[..., None]] = {
    "fill_diagonal": _fill_diagonal,
    "fill": lambda a, value: a.__setitem__(..., value),
    "copyto": _copyto,
    "put": _put,
    "add.at": _add_at,
    "subtract.at": lambda a, indices, b, /: _add_at(a, indices, np.negative(b)),
}
DECOMPOSED: Decompositions = {name: _to_traced(name, write) for name, write in _WRITES.items()}
