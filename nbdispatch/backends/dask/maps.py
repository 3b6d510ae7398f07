"""Arrays whose memory is a file."""

import mmap
import os
import shutil
import socket
import tempfile
from typing import Any, NamedTuple

import dask
import numpy as np
from numpy.typing import NDArray

from nbdispatch.program.ir import DType, Shape
from nbdispatch.program.views import address


def map_of(array: NDArray[Any]) -> "np.memmap[Any, Any] | None":
    """The whole memory map that `array` is a view of. Its class does not tell: copies of a map keep it."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) else None


def shared_file(array: NDArray[Any]) -> str | None:
    """The file in which another process finds the array's present contents."""
    whole = map_of(array)
    if whole is None or whole.mode == "c" or not whole.filename or not os.path.isfile(whole.filename):
        return None
    return os.path.realpath(whole.filename)


def may_share_storage(first: NDArray[Any], second: NDArray[Any]) -> bool:
    files = shared_file(first), shared_file(second)
    return np.may_share_memory(first, second) or bool(files[0] and files[1] and os.path.samefile(*files))  # type: ignore[arg-type]


def identity(array: NDArray[Any]) -> tuple[Any, ...]:
    """Equal for views that have the same elements in the same places."""
    return address(array), array.dtype, array.shape, array.strides


class _Region(NamedTuple):
    file: str
    offset: int
    dtype: DType
    shape: Shape
    strides: Shape

    def __call__(self) -> NDArray[Any]:
        try:
            contents = np.memmap(self.file, mode="r")
        except FileNotFoundError:
            raise FileNotFoundError(
                f"the Dask worker on {socket.gethostname()} has no file {self.file}. "
                "Keep a memory map where every worker finds it under the same path"
            ) from None
        return np.ndarray(self.shape, self.dtype, contents, self.offset, self.strides)


class Window:
    """A task that gives a view of a memory map. It travels as the file's name, not as the data."""

    def __init__(self, view: NDArray[Any]) -> None:
        self.view = view

    def __call__(self) -> NDArray[Any]:
        return self.view

    def __reduce__(self) -> tuple[Any, ...]:
        view, whole, file = self.view, map_of(self.view), shared_file(self.view)
        if whole is None or file is None:
            return Window, (np.asarray(view),)
        offset = whole.offset + address(view) - address(whole)
        return _Region, (file, offset, view.dtype, view.shape, view.strides)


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
