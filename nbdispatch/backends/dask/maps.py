"""Arrays whose memory is a file."""

import mmap
import os
import shutil
import socket
import tempfile
from contextlib import suppress
from typing import Any, NamedTuple

import dask
import numpy as np
from numpy.typing import NDArray

from nbdispatch.program.ir import DType, Shape
from nbdispatch.program.views import address, base_of, checksum


def map_of(array: NDArray[Any]) -> "np.memmap[Any, Any] | None":
    """The whole memory map that `array` is a view of. Its class does not tell: copies of a map keep it."""
    whole = base_of(array)
    return whole if isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) else None


def shared_file(array: NDArray[Any]) -> str | None:
    """The file in which another process finds the array's present contents."""
    whole = map_of(array)
    if whole is None or whole.mode == "c" or not whole.filename or not os.path.isfile(whole.filename):
        return None
    return os.path.realpath(whole.filename)


def may_share_storage(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Two maps count as one file's, unless their names show otherwise."""
    if np.may_share_memory(first, second):
        return True
    maps = map_of(first), map_of(second)
    if maps[0] is maps[1] or any(whole is None for whole in maps):
        return False
    files = [file for file in map(shared_file, (first, second)) if file]
    return len(files) < 2 or os.path.samefile(*files)


def identity(array: NDArray[Any]) -> tuple[Any, ...]:
    """Equal for views that have the same elements in the same places."""
    return address(array), array.dtype, array.shape, array.strides


class _Region(NamedTuple):
    file: str
    offset: int
    dtype: DType
    shape: Shape
    strides: Shape
    checksum: int

    def __call__(self) -> NDArray[Any]:
        with suppress(OSError, ValueError, TypeError):  # the file is missing, empty or too short
            file = np.memmap(self.file, mode="r")
            view = np.ndarray(self.shape, self.dtype, file, self.offset, self.strides)
            if checksum(piece := view.copy()) == self.checksum:
                return piece
        raise OSError(
            f"the file {self.file} on {socket.gethostname()} is missing, or differs from the memory map. "
            "Flush the map, and keep it where every worker finds it under the same path"
        )


class Window:
    """A task that gives a view of a memory map. It travels as the file's name, if that still has the data."""

    def __init__(self, view: NDArray[Any]) -> None:
        self.view = view

    def __call__(self) -> NDArray[Any]:
        return np.asarray(self.view)

    def __reduce__(self) -> tuple[Any, ...]:
        view, whole, file = self.view, map_of(self.view), shared_file(self.view)
        if whole is not None and file is not None:
            offset = whole.offset + address(view) - address(whole)
            region = _Region(file, offset, view.dtype, view.shape, view.strides, checksum(view))
            with suppress(OSError):
                region()
                return _Region, tuple(region)
        return Window, (np.array(view),)


def unchanged(file: str, expected: int, piece: NDArray[Any]) -> NDArray[Any]:
    """A copy of a piece of a memory map, which must be as it was when a large result was made from it."""
    piece = piece.copy()
    if checksum(piece) != expected:
        raise RuntimeError(
            f"the memory map {file} was written to after a large result was made from it. Make the result "
            "again, or call its persist() or store it into another file before you write to the map"
        )
    return piece


def scratch(shape: Shape, dtype: DType, nbytes: int) -> NDArray[Any]:
    """An array in a nameless temporary file, which goes when the array does."""
    folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    if shutil.disk_usage(folder).free < nbytes:  # a full disk would end the process at a write to the map
        raise OSError(
            f"{folder} has no room for an intermediate result of {nbytes:,} bytes. "
            "Name another folder with dask.config.set({'temporary-directory': ...})"
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, dtype, "w+", shape=shape)
