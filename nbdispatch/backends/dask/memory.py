"""How large a result may be, and still come back as an ndarray."""

import operator
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_MOST_BYTES = 4_000_000_000
_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")

_chosen: int | None = None


def group_limits(membership: Path, root: Path) -> list[int]:
    """Of this process's control groups and their parents, as containers and batch schedulers set them."""
    groups = [Path("/")]
    with suppress(OSError):
        groups += [Path(line.split(":", 2)[2]) for line in membership.read_text().splitlines()]
    limits = []
    for folder in {folder for group in groups for folder in (group, *group.parents)}:
        for file in map(Path, _LIMIT_FILES):
            with suppress(OSError, ValueError):
                limits.append(int((root / file.parent / folder.relative_to("/") / file.name).read_text()))
    return limits


@cache
def room() -> int:
    """A quarter of the memory that the process may use."""
    import resource  # Windows lacks it, and imports this module though it dispatches nothing

    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        *(resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)),
        *group_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")),
    ]
    return min(limit // 4 for limit in limits if limit > 0)


def allowance() -> int:
    return min(_MOST_BYTES, room())


def largest_result() -> int:
    return allowance() if _chosen is None else _chosen


def set_largest_result(nbytes: Any) -> None:
    """None restores the default."""
    global _chosen
    if nbytes is not None and (isinstance(nbytes, bool) or not hasattr(nbytes, "__index__")):
        raise TypeError(f"largest_result must be a whole number of bytes or None, not {nbytes!r}")
    if nbytes is not None and nbytes < 0:
        raise ValueError(f"largest_result must not be negative, and is {nbytes}")
    _chosen = None if nbytes is None else operator.index(nbytes)
