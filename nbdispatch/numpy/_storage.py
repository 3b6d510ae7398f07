"""The memory behind an `nd.Array` and its views, and its copy on a device.

Nobody else can see a private storage's host array, so it may stay stale between calls with no barrier
to guard it. For the length of a call its device buffer is lent to the thread's residency table.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.device import Device
from nbdispatch.program.ir import NOWHERE
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.errors import DataLostError
from nbdispatch.runtime.scopes import recording


class ArrayStorage:
    is_private = True
    device: Device | None = None
    entry: residency.Allocation
    """Set while there is a `device`."""
    lost = ""
    """The error for any use, once the device has failed with the only copy."""


PUBLIC = ArrayStorage()
"""For memory that came from NumPy or another library."""
PUBLIC.is_private = False

Held = tuple[ArrayStorage, NDArray[Any]]
"""A storage with any array in it."""


def lend(held: Iterable[Held]) -> None:
    table = residency.of_thread()
    for storage, array in held:
        if storage.lost:
            raise DataLostError(storage.lost)
        if storage.device is not None and (owner := residency.owner_of(array)) is not None:
            table.use(storage.device, NOWHERE)
            if not table.holds(owner):
                entry = table._add(owner, storage.entry.buffer)
                vars(entry).update(vars(storage.entry), owner=entry.owner)


def take_back(held: Iterable[Held]) -> None:
    """Keep what the table has of the private storages, and bring everything else home."""
    table = residency.of_thread()
    if not table.is_active:
        return
    arrays, kept = dict(held), []
    try:
        for storage, array in arrays.items():
            owner = residency.owner_of(array)
            if storage.is_private and owner is not None and (entry := table.find(owner)):
                storage.entry, storage.device = replace(entry, owner=None), table.device
                kept.append(entry)
        while table.timers:  # waits for the work, so that a failure shows at this call
            table._count_oldest()
        for entry in kept:
            table._forget(entry.start)
        table.barrier(NOWHERE)
    except DataLostError as error:
        for storage in arrays:
            if storage.device and storage.entry.stale:
                storage.lost = str(error)
        table.finish()  # the arrays concerned remember it, so later work need not fail
        raise
    starts = {entry.start for entry in kept}
    for storage in arrays:
        if storage.device and not storage.lost and storage.entry.start not in starts:
            storage.device = None
            del storage.entry


def bring_home(storage: ArrayStorage, array: NDArray[Any]) -> None:
    """Make the host's copy current."""
    if storage.device is not None:
        was_stale = storage.entry.stale
        try:
            lend([(storage, array)])
            residency.of_thread().bring_home([array], NOWHERE, reasons.HOST_READS)
        finally:
            take_back([(storage, array)])
        if was_stale and (recorder := recording.get()) is not None:
            recorder.refreshed(None, array)
