"""Which work ran on a lesser backend than its policy asked for."""

from collections import defaultdict
from collections.abc import Iterable

from nbdispatch.runtime import policies, reasons
from nbdispatch.runtime.stats import Row


def reason_of(row: Row) -> str:
    return row.reason.removesuffix(reasons.SAMPLED)


def fell_back(row: Row) -> bool:
    reason = reason_of(row)
    if reason in reasons.NO_FALLBACK or reason in policies.CHOICES or reason.startswith("the policy is "):
        return False
    users = (rule.reason for policy in list(policies._users.values()) for rule in policy.rules)
    return row.backend in ("numpy", "fused") and reason not in users


def by_reason(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    """The rows of each backend and reason, in the order given."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.backend, reason_of(row)].append(row)
    return groups


def ops_of(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(row.op for row in rows))
