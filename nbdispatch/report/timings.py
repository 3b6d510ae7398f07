"""Each line's share of a run: its ops' measured time, and the rest of the run shared out by the samples."""

from dataclasses import dataclass, field

from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.report.bars import Bar, bar_of
from nbdispatch.report.sources import Sources
from nbdispatch.runtime.stats.ledgers import COMPILED
from nbdispatch.runtime.stats.profile import OURS, PYTHON

ARRAY_WORK = "array work"
_RUN_OPS = ("numpy", OURS, "pandas", "xarray", "dask", "distributed", PYTHON)
"""Where a sample that is taken during an op lands, likeliest first."""


@dataclass
class LineTime:
    ops: Bar = field(default_factory=dict)
    sampled: dict[str, float] = field(default_factory=dict)
    """By what they were spent in."""
    peak: int = 0

    @property
    def seconds(self) -> float:
        return sum(self.ops.values()) + sum(self.sampled.values())

    @property
    def bar(self) -> Bar:
        return self.ops | {"": sum(self.sampled.values())}

    @property
    def kind(self) -> str:
        """What most of the time was."""
        compiled = self.ops.get(COMPILED, 0.0)
        kinds = {ARRAY_WORK: sum(self.ops.values()) - compiled, COMPILED: compiled} if self.ops else {}
        kinds |= self.sampled
        return max(kinds, key=kinds.__getitem__, default=ARRAY_WORK)


def _beyond_ops(samples: dict[str, float], op_seconds: float) -> dict[str, float]:
    left = dict(samples)
    for name in [*(name for name in _RUN_OPS if name in left), *left]:
        taken = min(left[name], op_seconds)
        left[name], op_seconds = left[name] - taken, op_seconds - taken
    return {name: seconds for name, seconds in left.items() if seconds > 0}


def line_times(sources: Sources, seconds: float) -> dict[Place, LineTime]:
    """The costliest first. They add up to `seconds`, unless ops overlapped or a device was simulated."""
    lines = {place: LineTime() for place in (*sources.work, *sources.samples, *sources.peaks)}
    is_simulated = sources.is_simulated
    for place, line in lines.items():
        line.ops, line.peak = bar_of(sources.work.get(place, ())), sources.peaks.get(place, 0)
        line.sampled = _beyond_ops(sources.samples.get(place, {}), line.seconds - line.ops.get(COMPILED, 0))
        if is_simulated:
            line.sampled.pop(OURS, None)
    rest = max(0.0, seconds - sum(sum(line.ops.values()) for line in lines.values()))
    sampled = sum(sum(line.sampled.values()) for line in lines.values())
    # Samples a few milliseconds apart say nothing of what is left after them.
    scale = 1.0 if is_simulated or not sampled else min(rest / sampled, 1.5)
    for line in lines.values():
        line.sampled = {name: part * scale for name, part in line.sampled.items() if scale}
    if not is_simulated and (unplaced := rest - sampled * scale) > 1e-9:
        nowhere = lines.setdefault(NOWHERE, LineTime()).sampled
        nowhere[""] = unplaced
    ranked = sorted(lines.items(), key=lambda item: (item[1].seconds, item[1].peak), reverse=True)
    return {place: line for place, line in ranked if line.seconds or line.peak or place in sources.work}
