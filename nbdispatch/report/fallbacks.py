"""Which work ran on a lesser backend than its policy asked for."""

from collections import defaultdict
from collections.abc import Iterable

from nbdispatch.reasons import Reason
from nbdispatch.runtime.stats.ledgers import Row


def fell_back(row: Row) -> bool:
    return row.reason.is_fallback


def by_reason(rows: Iterable[Row]) -> dict[tuple[str, Reason], list[Row]]:
    """The rows of each backend and reason, in the order given."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.backend, row.reason].append(row)
    return groups


def ops_of(rows: Iterable[Row]) -> list[str]:
    return list({row.op: None for row in rows})
