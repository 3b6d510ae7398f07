"""Would a GPU pay? In full after a run on the simulated device, and as a tip after one under `auto`."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from nbdispatch import costs
from nbdispatch.backends import catalogue
from nbdispatch.backends.cupy import cards, demand, forecast
from nbdispatch.backends.cupy.allowed import ROWS
from nbdispatch.backends.cupy.forecast import Tally
from nbdispatch.ops.op import Kind
from nbdispatch.ops.registry import registry
from nbdispatch.program.ir import Value
from nbdispatch.report.lines import spent_in
from nbdispatch.report.runs import Run
from nbdispatch.report.timings import ARRAY_WORK
from nbdispatch.report.units import counted, volume
from nbdispatch.runtime.stats.ledgers import COMPILED, COPIES, Row

_WORTH_NAMING = 0.05
_WORTH_FLOAT32 = 2


def _times(low: float, high: float) -> str:
    def rounded(ratio: float) -> str:
        return f"{ratio:.1f}" if ratio < 10 else f"{float(f'{ratio:.2g}'):.0f}"

    return f"{rounded(low)}x" if rounded(low) == rounded(high) else f"{rounded(low)} to {rounded(high)}x"


def _holdups(run: Run, whole: float) -> Iterator[str]:
    """What would be left of the cell once its array work is fast."""
    for place, line in list(run.lines.items())[:3]:
        if line.seconds < _WORTH_NAMING * whole or not place.line:
            continue
        what = spent_in(line.kind)
        if line.kind == COMPILED:
            what = "a compiled loop"
        elif line.kind == ARRAY_WORK:
            rows = sorted(run.sources.work[place], key=lambda row: -row.seconds)
            what = f"{rows[0].op}: {rows[0].reason}"
        yield f"{run.sources.name(place)} keeps {min(line.seconds / whole, 1):.0%} on the CPU, in {what}."


def of_simulation(run: Run, tally: Tally, host_seconds: float) -> list[str]:
    """`host_seconds` is the cell's time outside the simulated device."""
    if not tally.demands:
        return ["None of this cell's work would run on a GPU."]
    launches = int(tally.total("launches"))
    share = tally.moved_seconds / (tally.moved_seconds + host_seconds)
    lines = [
        f"A GPU would take over {share:.0%} of this cell's CPU time, with "
        f"{launches:,} launch{'es' * (launches != 1)}, {counted(tally.waits, 'wait')}, "
        f"{counted(tally.uploads, 'upload')} ({volume(tally.uploaded)}), "
        f"{counted(tally.downloads, 'download')} ({volume(tally.downloaded)}) "
        f"and a peak of {volume(tally.peak)} on the device.",
        *_holdups(run, tally.moved_seconds + host_seconds),
    ]
    consumer = cards.COMMON[1]
    as_it_is, in_single = (
        forecast.seconds_on(consumer, forecast.GOOD, each, 0.0)
        for each in (tally, forecast.in_single_precision(tally))
    )
    if as_it_is >= _WORTH_FLOAT32 * in_single and as_it_is >= _WORTH_NAMING * host_seconds:
        lines.append(
            f"Consumer cards are slow at float64. If float32 is precise enough, an {consumer.name} "
            f"would do its part about {as_it_is / in_single:.0f} times as fast."
        )
    estimates = (
        f"{card.name} "
        + (
            _times(*forecast.speed_ups(card, tally, host_seconds))
            if tally.peak < card.memory
            else "too small"
        )
        for card in cards.COMMON
    )
    return [*lines, f"Estimated speed-up over this CPU, not measured: {', '.join(estimates)}."]


def _tally_of(rows: Sequence[Row]) -> Tally:
    """From the stats alone, which have no shapes: every array counts as a square matrix of float64."""
    tally, on_host = Tally(), 0.0
    for row in rows:
        if (op := registry.get(row.op)) is None or op.kind is Kind.VIEW:
            continue
        each = row.bytes / row.calls
        count = 3 if op.name in ROWS and (demand.is_product(op.name) or op.arity == 2) else 2
        side = max(1, math.isqrt(int(each / count / 8)))
        if op.name not in ROWS or side * side < costs.GPU_MIN_SIZE or row.reason.numpy_only:
            on_host += row.bytes * (side * side >= costs.GPU_MIN_SIZE)
            continue
        matrix = Value(np.dtype(np.float64), (side, side), (8 * side, 8))
        asked = demand.of_call(op, [matrix] * (count - 1), [matrix])
        tally.add(asked._replace(calls=0) if ROWS[op.name].lower else asked, row.seconds, row.calls)
        tally.peak = max(tally.peak, int(each))
    # The largest op's arrays cross both ways, and so does all that the CPU keeps of large arrays.
    tally.uploaded = tally.downloaded = tally.peak + on_host / 2
    return tally


def tip_for_cpu_run(rows: Sequence[Row], seconds: float, name: str) -> list[str]:
    """If this machine's GPU, which has that name, would pay even at a poor outlook."""
    tally = _tally_of([row for row in rows if row.op not in COPIES and catalogue.exists(row.backend)])
    host_seconds = max(seconds - tally.moved_seconds, 0.0)
    ranges = {card: forecast.speed_ups(card, tally, host_seconds) for card in cards.COMMON}
    known = next((card for card in cards.COMMON if re.search(rf"\b{card.name}\b", name)), None)
    low, high = ranges[known] if known else min(ranges.values())
    if low < costs.LEAST_FORECAST_GAIN:
        return []
    return [f"%%dispatch gpu may be faster on this machine's {name}: an estimated {_times(low, high)}."]
