"""What `%dispatch ops` shows: the registry as a table."""

from fnmatch import fnmatchcase

from nbdispatch.api.registry import registry
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.report.tables import Table

_HEADS = ("op", "gradient", "backends, with the parameters that each supports")
_LONGEST_PATTERN = 200


def ops_table(pattern: str = "") -> Table:
    """The ops whose names contain `pattern`, or match it if it has `*`, `?` or `[`."""
    pattern = pattern.strip().lower()[:_LONGEST_PATTERN]
    glob = pattern if set(pattern) & set("*?[") else f"*{pattern}*"
    ops = [registry[name] for name in registry if fnmatchcase(name.lower(), glob)]
    rows = [(op.name, "yes" if op.differentiable else "no", "; ".join(op._support())) for op in ops]
    return Table(_HEADS, rows, "" if rows else f"No op matches {pattern!r}{did_you_mean(pattern, registry)}")
