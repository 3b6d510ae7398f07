"""Rows of stats added up into bars, for the charts and the reports."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from nbdispatch.report.colours import in_order, look_of
from nbdispatch.report.rows import grouped, total
from nbdispatch.report.units import duration, volume
from nbdispatch.runtime.stats.ledgers import Row, lane_of

Bar = dict[str, float]
"""An amount for each lane."""

MOST_BARS = 10


class Measure(NamedTuple):
    field: str
    text: Callable[[float], str]


MEASURES = {
    "time": Measure("seconds", duration),
    "calls": Measure("calls", "{:,.0f}".format),
    "bytes": Measure("bytes", volume),
}


def bar_of(rows: Iterable[Row], measure: str = "time") -> Bar:
    bar: Bar = defaultdict(float)
    amount_of = attrgetter(MEASURES[measure].field)
    for row in rows:
        bar[lane_of(row)] += amount_of(row)
    return {lane: bar[lane] for lane in in_order(set(bar))} if len(bar) > 1 else dict(bar)


def bars_by_op(rows: Iterable[Row], measure: str) -> dict[str, Bar]:
    """The longest first. The last stands for all that do not fit."""
    by_op = grouped(rows, attrgetter("op"))
    ops = sorted(by_op, key=lambda op: -total(by_op[op], MEASURES[measure].field))
    if len(ops) > MOST_BARS:
        rest = ops[MOST_BARS - 1 :]
        ops[MOST_BARS - 1 :] = [f"{len(rest)} others"]
        by_op[ops[-1]] = [row for op in rest for row in by_op[op]]
    return {op: bar_of(by_op[op], measure) for op in ops}


def amount(bar: Bar, measure: str = "time") -> str:
    """Neither the simulated device nor a single element's read or write is timed."""
    whole = sum(bar.values())
    return "not timed" if measure == "time" and not whole else MEASURES[measure].text(whole)


def meter(bar: Mapping[str, float], whole: float, is_wide: bool = False) -> str:
    """A small bar in plain HTML."""
    parts = ""
    for lane, part in bar.items():
        if whole and part > whole / 200:
            parts += f'<span style="width:{part / whole:.1%};background-color:{look_of(lane).colour}"></span>'
    return f'<span class="meter{" wide" * is_wide}" aria-hidden="true">{parts}</span>'
