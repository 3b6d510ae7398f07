"""How much faster a cell would be on a GPU. `docs/gpu.md` has the method."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nbdispatch import costs
from nbdispatch.backends.cupy.cards import Card
from nbdispatch.backends.device import Demand


@dataclass
class Tally:
    """What a cell asks of a device."""

    demands: Counter[Demand] = field(default_factory=Counter)
    moved_seconds: float = 0
    """What that work took on the CPU."""
    uploads: int = 0
    uploaded: float = 0
    downloads: int = 0
    downloaded: float = 0
    peak: int = 0
    """Of memory, in bytes."""

    def add(self, demand: Demand, seconds: float, times: int = 1) -> None:
        self.demands[demand] += times
        self.moved_seconds += seconds

    def total(self, name: str) -> float:
        """Of one member of the demands."""
        return float(sum(getattr(demand, name) * times for demand, times in self.demands.items()))

    @property
    def waits(self) -> int:
        return int(self.total("waits")) + self.downloads


class Outlook(NamedTuple):
    """The shares of a card's published figures that real code reaches."""

    bandwidth: float
    arithmetic: float
    link: float
    overhead: float
    """Times the host's usual cost of a launch, a call, a wait and a copy."""
    overlaps: bool
    """Whether the card works while the host does."""


POOR, GOOD = Outlook(0.5, 0.35, 0.25, 2.5, False), Outlook(0.85, 0.8, 0.6, 1.0, True)


def seconds_on(card: Card, outlook: Outlook, tally: Tally, host_seconds: float) -> float:
    """The cell's time, of which `host_seconds` stay on the CPU."""
    on_card = sum(
        times
        * max(
            demand.nbytes / (card.bandwidth * outlook.bandwidth),
            (demand.single / card.single + demand.double / card.double) / outlook.arithmetic,
        )
        for demand, times in tally.demands.items()
    )
    on_host = host_seconds + outlook.overhead * (
        tally.total("launches") * costs.DEVICE_LAUNCH_SECONDS
        + tally.total("calls") * costs.DEVICE_CALL_SECONDS
        + tally.waits * costs.DEVICE_WAIT_SECONDS
        + (tally.uploads + tally.downloads) * costs.COPY_SECONDS
    )
    copies = (tally.uploaded + tally.downloaded) / (card.link * outlook.link)
    return copies + (max(on_card, on_host) if outlook.overlaps else on_card + on_host)


def speed_ups(card: Card, tally: Tally, host_seconds: float) -> tuple[float, float]:
    """From a poor outlook to a good one."""
    now = host_seconds + tally.moved_seconds
    return now / seconds_on(card, POOR, tally, host_seconds), now / seconds_on(
        card, GOOD, tally, host_seconds
    )


def in_single_precision(tally: Tally) -> Tally:
    """The same work with float32 for float64."""
    demands = Counter[Demand]()
    for demand, times in tally.demands.items():
        nbytes = demand.nbytes / 2 if demand.double else demand.nbytes
        demands[demand._replace(nbytes=nbytes, single=demand.single + demand.double, double=0)] += times
    return replace(tally, demands=demands)
