"""Find writes to a program's arrays that none of its instructions made.

Where plain code runs seldom, the arrays get checksums before it, which are compared after it. Where it
may run between any two ops, each array's memory has a shadow copy, and an op compares only what it reads.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.program.ir import NOWHERE
from nbdispatch.program.views import as_bits, checksum, mirrored, outermost
from nbdispatch.runtime.device import residency

_MOST_CHECKSUM_ROUNDS = 4


def came_home(array: NDArray[Any]) -> bool:
    """Make the host's memory current. Gives whether it was stale, and so out of plain code's reach."""
    table = residency.of_thread()
    if is_stale := bool(table.is_active and (entry := table.find(array)) and entry.stale):
        table.bring_home([array], NOWHERE, reasons.TO_RECORD)
    return is_stale


class Watch:
    def __init__(
        self, watched: Callable[[], list[NDArray[Any]]], on_write: Callable[[NDArray[Any]], None]
    ) -> None:
        self.watched, self.on_write = watched, on_write
        self.checksums: list[tuple[Callable[[], NDArray[Any] | None], int]] | None = None
        self.rounds = 0
        self.shadows: dict[int, tuple[object, int, NDArray[Any]]] | None = None
        """By the id of the memory's owner: a weak reference to it, the memory's address and its copy."""

    def keep_shadows(self) -> None:
        self.shadows = {}
        for array in self.watched():
            self.note(array)

    def stop(self) -> None:
        if self.shadows:
            self.shadows.clear()  # its callbacks refer to it
        self.checksums = self.shadows = None

    def look_away(self) -> None:
        """Plain code is about to run."""
        if self.shadows is not None or self.checksums is not None or not (arrays := self.watched()):
            return
        self.rounds += 1
        if self.rounds > _MOST_CHECKSUM_ROUNDS:
            return self.keep_shadows()
        for array in arrays:
            came_home(array)
        self.checksums = [(weakref.ref(array), checksum(array.ravel("K"))) for array in arrays]

    def look_back(self) -> None:
        checksums, self.checksums = self.checksums, None
        for held, before in checksums or ():
            if (array := held()) is not None and checksum(array.ravel("K")) != before:
                return self.on_write(array)

    def check_all(self) -> None:
        self.look_back()
        for array in self.watched() if self.shadows else ():
            self.check(array)

    def has_shadow(self, array: NDArray[Any]) -> bool:
        return id(outermost(array)) in (self.shadows or ())

    def _shadow(self, array: NDArray[Any]) -> NDArray[Any] | None:
        if (shadows := self.shadows) is None or not array.nbytes:
            return None
        key = id(owner := outermost(array))
        if key not in shadows:  # its pages take no memory until they are written
            low, high = byte_bounds(owner)
            held = weakref.ref(owner, lambda _: shadows.pop(key, None))
            shadows[key] = held, low, np.empty(high - low, np.uint8)
        shadow = mirrored(array, *shadows[key][1:])
        return None if shadow is None else as_bits(shadow)

    def note(self, array: NDArray[Any], index: Any = ...) -> None:
        """The program accounts for what is in `array[index]` now."""
        if (shadow := self._shadow(array)) is not None:
            came_home(array)
            shadow[index] = as_bits(array)[index]

    def check(self, array: NDArray[Any], index: Any = ...) -> None:
        if (shadow := self._shadow(array)) is None:
            return
        if came_home(array):
            return self.refreshed(array)
        with suppress(IndexError, TypeError, ValueError):  # the op will raise for a bad index
            if not np.all(shadow[index] == as_bits(array)[index]):
                self.on_write(array)

    def refreshed(self, array: NDArray[Any]) -> None:
        """Its memory has just come from a device."""
        self.note(owner := outermost(array))
        if self.checksums:
            self.checksums = [
                (held, before)
                for held, before in self.checksums
                if (other := held()) is not None and outermost(other) is not owner
            ]
