"""One thread redraws every open panel, and slows down sooner than slow the running cell."""

import threading
import time
from collections.abc import Callable

from nbdispatch.runtime.stats import ledgers


class _Job:
    def __init__(self, work: Callable[[], None], period: float, share: float) -> None:
        """`share` is the most that it may take of the time, since it holds the GIL."""
        self.work, self.period, self.share = work, period, share
        self.due = self.cost = 0.0

    def run_if_due(self) -> None:
        if time.monotonic() >= self.due:
            started = time.thread_time()
            self.work()
            # One slow turn, as with a garbage collection, is no reason to stall.
            before, self.cost = self.cost, time.thread_time() - started
            self.due = time.monotonic() + max(self.period, min(before, self.cost) / self.share)


class Clock:
    def __init__(self) -> None:
        self._frames: list[Callable[[], None]] = []
        self._stop = threading.Event()

    def join(self, frame: Callable[[], None]) -> None:
        self._frames.append(frame)
        if len(self._frames) == 1:
            self._stop = threading.Event()
            threading.Thread(
                target=self._run, args=[self._stop], name="nbdispatch panel", daemon=True
            ).start()

    def leave(self, frame: Callable[[], None]) -> None:
        self._frames.remove(frame)
        if not self._frames:
            self._stop.set()

    def _draw(self) -> None:
        for frame in list(self._frames):
            frame()

    def _run(self, stop: threading.Event) -> None:
        # The timeline's steps are the collections.
        jobs = _Job(ledgers.collect, period=0.1, share=0.005), _Job(self._draw, period=0.5, share=0.015)
        while not stop.wait(max(0, min(job.due for job in jobs) - time.monotonic())):
            for job in jobs:
                job.run_if_due()


clock = Clock()
