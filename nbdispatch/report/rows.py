"""Rows of stats in groups, and what a group adds up to."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeVar

from nbdispatch.reasons import Reason
from nbdispatch.report.units import clipped
from nbdispatch.runtime.stats.ledgers import Row

T = TypeVar("T")


def grouped(rows: Iterable[Row], key: Callable[[Row], T]) -> dict[T, list[Row]]:
    """In the order given."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def fallbacks(rows: Iterable[Row]) -> dict[tuple[str, Reason], list[Row]]:
    """The work that ran on a lesser backend than its policy asked for, by backend and reason."""
    return grouped([row for row in rows if row.reason.is_fallback], attrgetter("backend", "reason"))


def total(rows: Iterable[Row], field: str) -> Any:
    return sum(map(attrgetter(field), rows))


def ops_of(rows: Iterable[Row], most: int) -> str:
    return ", ".join(clipped(list({row.op: None for row in rows}), most))
