"""The memory behind an `nd.Array` and its views, and its copy on a device.

Nobody else can see a private storage's host array, so it may stay stale between calls with no barrier
to guard it. For the length of a call its device buffer is lent to the thread's residency table.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.device import Buffer, Device
from nbdispatch.program.ir import NOWHERE
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.device.table import owner_of
from nbdispatch.runtime.errors import DataLostError
from nbdispatch.runtime.scopes import recording


class _OnDevice(NamedTuple):
    """What the table's entry had."""

    buffer: Buffer
    stale: bool
    writers: tuple[Any, ...]
    touches: int


class ArrayStorage:
    is_private = True
    device: Device | None = None
    entry: _OnDevice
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
        if storage.device is not None and (owner := owner_of(array)) is not None:
            table.use(storage.device, NOWHERE)
            if not table.holds(owner):
                entry = table.add(owner, storage.entry.buffer)
                _, entry.stale, entry.writers, entry.touches = storage.entry


def take_back(held: Iterable[Held]) -> None:
    """Keep what the table has of the private storages, and bring everything else home."""
    table = residency.of_thread()
    if not table.is_active:
        return
    arrays, kept = dict(held), {}
    try:
        for storage, array in arrays.items():
            owner = owner_of(array)
            if (
                storage.is_private
                and owner is not None
                and (entry := table.find(owner))
                and table.starts_on_device(entry)
            ):
                storage.entry = _OnDevice(entry.buffer, entry.stale, entry.writers, entry.touches)
                storage.device, kept[storage] = table.device, entry
        table.count_all()  # waits for the work, so that a failure shows at this call
        for entry in kept.values():
            entry.forget()
        table.barrier(NOWHERE)
    except DataLostError as error:
        for storage in arrays:
            if storage.device and storage.entry.stale:
                storage.lost = str(error)
        table.finish()  # the arrays concerned remember it, so later work need not fail
        raise
    for storage in arrays:
        if storage.device and not storage.lost and storage not in kept:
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
