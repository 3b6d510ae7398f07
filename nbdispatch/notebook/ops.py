"""What `%dispatch ops` shows: the registry as a table, in text and in HTML."""

from fnmatch import fnmatchcase
from html import escape

from nbdispatch.api.registry import registry
from nbdispatch.ops.guesses import did_you_mean
from nbdispatch.report.tables import html_table, text_table

_HEADS = ("op", "gradient", "backends, with the parameters that each supports")
_LONGEST_PATTERN = 200


class OpsTable:
    def __init__(self, rows: list[tuple[str, str, str]], if_empty: str) -> None:
        self.rows, self._if_empty = rows, if_empty

    def __repr__(self) -> str:
        return text_table(_HEADS, self.rows) if self.rows else self._if_empty

    def _repr_html_(self) -> str:
        return html_table(_HEADS, self.rows) if self.rows else f"<p>{escape(self._if_empty)}</p>"


def ops_table(pattern: str = "") -> OpsTable:
    """The ops whose names contain `pattern`, or match it if it has `*`, `?` or `[`."""
    pattern = pattern.strip().lower()[:_LONGEST_PATTERN]
    glob = pattern if set(pattern) & set("*?[") else f"*{pattern}*"
    ops = [registry[name] for name in registry if fnmatchcase(name.lower(), glob)]
    rows = [(op.name, "yes" if op.differentiable else "no", "; ".join(op._support())) for op in ops]
    return OpsTable(rows, "" if rows else f"No op matches {pattern!r}{did_you_mean(pattern, registry)}")
