"""Which work ran on a lesser backend than its policy asked for."""

from collections import defaultdict
from collections.abc import Iterable

from nbdispatch import reasons
from nbdispatch.runtime.policy import policies
from nbdispatch.runtime.stats.ledgers import Row


def reason_of(row: Row) -> str:
    return row.reason.removesuffix(reasons.SAMPLED)


def is_fallback(reason: str) -> bool:
    """For work on the CPU."""
    reason = reason.removesuffix(reasons.SAMPLED)
    return reason not in reasons.NO_FALLBACK and not policies.is_choice(reason)


def fell_back(row: Row) -> bool:
    return row.backend in ("numpy", "fused") and is_fallback(row.reason)


def by_reason(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    """The rows of each backend and reason, in the order given."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.backend, reason_of(row)].append(row)
    return groups


def ops_of(rows: Iterable[Row]) -> list[str]:
    return list({row.op: None for row in rows})
