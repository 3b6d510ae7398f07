"""An argument of a user's op that is no array, such as a dict, a sparse matrix or the op's `self`."""

import io
import pickle
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from nbdispatch.autodiff.snapshots import Snapshots, is_unchanged
from nbdispatch.numpy._calls import INERT, Handle, Primitive

_BY_REFERENCE = (Handle, Primitive, type, FunctionType, ModuleType)


def _is_left_out(part: Any) -> bool:
    if type(part) in INERT or type(part) in (list, tuple, dict):
        return False
    if type(part) in (np.ndarray, object) or isinstance(part, _BY_REFERENCE):
        return True
    try:
        part.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except Exception:  # a file or a lock, say
        return True
    return False


class _Pickler(pickle.Pickler):
    parts: list[Any]

    def persistent_id(self, part: Any) -> int | None:
        if not _is_left_out(part):
            return None
        self.parts.append(part)
        return len(self.parts) - 1


class _Unpickler(pickle.Unpickler):
    parts: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.parts[number]


def _taken_apart(thing: Any) -> tuple[bytes, list[Any]]:
    """Its pickle, and what that leaves out: arrays, code and whatever cannot be pickled."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.parts = []
    pickler.dump(thing)
    return file.getvalue(), pickler.parts


def _is_array(part: Any) -> bool:
    return isinstance(part, Handle | np.ndarray)


class Remembered:
    """The vjp gets the object itself, unless the function has changed it since the op ran."""

    def __init__(self, thing: Any, snapshots: Snapshots) -> None:
        self.thing = thing
        self.pickled, parts = _taken_apart(thing)
        self.copies = [snapshots.of(part) if _is_array(part) else part for part in parts]

    def settle(self) -> None:
        """When the function has returned, and before any vjp runs."""
        pickled, parts = _taken_apart(self.thing)
        if (pickled, len(parts)) == (self.pickled, len(self.copies)) and all(
            is_unchanged(now, copy) if _is_array(copy) else now is copy
            for now, copy in zip(parts, self.copies, strict=True)
        ):
            return
        unpickler = _Unpickler(io.BytesIO(self.pickled))
        unpickler.parts = self.copies
        self.thing = unpickler.load()
