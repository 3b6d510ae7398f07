"""The threads that serve every open panel. They slow down sooner than slow the running cell."""

import time
from collections.abc import Callable
from threading import Event

from nbdispatch.notebook.threads import start_thread
from nbdispatch.runtime.stats import ledgers


def _repeat(stop: Event, work: Callable[[], None], period: float, share: float) -> None:
    """`share` is the most that it may take of the time, since it holds the GIL."""
    pause = cost = 0.0
    while not stop.wait(pause):
        started = time.thread_time()
        work()
        # One slow turn, as with a garbage collection, is no reason to stall.
        before, cost = cost, time.thread_time() - started
        pause = max(period, min(before, cost) / share)


class Clock:
    def __init__(self) -> None:
        self._frames: list[Callable[[], None]] = []
        self._stop = Event()

    def join(self, frame: Callable[[], None]) -> None:
        self._frames.append(frame)
        if len(self._frames) == 1:
            self._stop = Event()
            # The timeline's steps are the collections.
            for work, period, share in (ledgers.collect, 0.1, 0.005), (self._draw, 0.5, 0.015):
                start_thread("nbdispatch panel", _repeat, self._stop, work, period, share)

    def leave(self, frame: Callable[[], None]) -> None:
        self._frames.remove(frame)
        if not self._frames:
            self._stop.set()

    def _draw(self) -> None:
        for frame in list(self._frames):
            frame()


clock = Clock()
