"""Whether a run gets a forecast for a GPU. What makes one is imported only then."""

from typing import Any

from nbdispatch import costs
from nbdispatch.backends.cupy import cards
from nbdispatch.report.rows import total
from nbdispatch.report.runs import Run
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policy.settings import Settings
from nbdispatch.runtime.stats.ledgers import Row


def _seconds_simulating() -> float:
    from nbdispatch.runtime.device import residency

    return residency.of_thread().spent


class GpuOutlook:
    """Made when the run starts."""

    def __init__(self, settings: Settings) -> None:
        self._is_auto, self._tally = settings.chosen._adaptive, None
        if settings.simulate and not settings.verify and not MISSING:
            simulated: Any = settings.backend(settings.chosen.backends[0])
            self._tally, self._before = simulated.start_tally(), _seconds_simulating()

    def lines(self, run: Run, rows: list[Row]) -> list[str]:
        is_slow = self._is_auto and total(rows, "seconds") >= costs.WORTH_A_FORECAST
        if not self._tally and not (is_slow and cards.installed()):
            return []
        from nbdispatch.report import forecast

        if not self._tally:
            return forecast.tip_for_cpu_run(rows, run.seconds, cards.installed()[0])
        host_seconds = run.seconds - (_seconds_simulating() - self._before)
        return forecast.of_simulation(run, self._tally, max(host_seconds, 1e-6))
