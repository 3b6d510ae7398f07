"""The functions by which Dask takes an ndarray, made to take a large result as one.

They tell a Dask array by its class, and have no protocol. For any other argument they are unchanged.
"""

import uuid
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NoReturn

import dask.array as da
import numpy as np
from dask.array import core

from nbdispatch.backends.dask import large


class _Target:
    """What `da.store` writes to. Of a Dask array it would write to the chunks, and then drop them."""

    def __init__(self, array: large.LargeBase) -> None:
        self._array = array

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = value

    def __getitem__(self, index: Any) -> Any:
        return np.array(self._array[index])

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex

    def __reduce__(self) -> NoReturn:
        raise TypeError("another process cannot store into a large result. Write target[...] = source")


def _storing(store: Callable[..., Any]) -> Callable[..., Any]:
    def target(array: Any) -> Any:
        return _Target(array) if large.is_large(array) else array

    @wraps(store)
    def wrapper(sources: Any, targets: Any, *args: Any, **kwargs: Any) -> Any:
        targets = target(targets) if isinstance(sources, da.Array) else list(map(target, targets))
        return store(sources, targets, *args, **kwargs)

    return wrapper


def _mapping(map_blocks: Callable[..., Any]) -> Callable[..., Any]:
    """For a `store` that was imported earlier. An old Dask's raises, and a new one's comes through here."""

    @wraps(map_blocks)
    def wrapper(func: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(func, "__name__", "") == "load_store_chunk" and large.is_large(args[1]):
            args = (args[0], _Target(args[1]), *args[2:])
        return map_blocks(func, *args, **kwargs)

    return wrapper


def _chunking(from_array: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(from_array)
    def wrapper(x: Any, chunks: Any = "auto", *args: Any, **kwargs: Any) -> Any:
        if not large.is_large(x):
            return from_array(x, chunks, *args, **kwargs)
        return large.plain(x).rechunk(core.normalize_chunks(chunks, x.shape, dtype=x.dtype)).copy()

    return wrapper


def _converting(convert: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(convert)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = convert(*args, **kwargs)
        return da.from_array(result, kwargs.get("chunks", "auto")) if large.is_large(result) else result

    return wrapper


@cache
def install() -> None:
    """Only the first call does anything."""
    da.store = core.store = _storing(core.store)
    core.map_blocks = _mapping(core.map_blocks)
    da.from_array = _chunking(da.from_array)
    for name in ("array", "asanyarray", "asarray"):
        setattr(da, name, _converting(getattr(da, name)))
