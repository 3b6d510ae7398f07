"""Where a graph runs: on the current `distributed.Client`, or else on Dask's threaded scheduler."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

import dask.array as da
import dask.threaded
import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from nbdispatch.backends.dask import cluster, graphs, maps
from nbdispatch.backends.dask.events import ProgressReporter
from nbdispatch.backends.dask.formulas import Snapshot

Receiver = Callable[[tuple[slice, ...], Any], None]


class Scheduler(NamedTuple):
    threads: int
    client: Any = None

    def write(self, array: Any, target: NDArray[Any]) -> None:
        """Computes a Dask array into `target`, with no more of it in memory than Dask is working on."""
        receive = partial(_receive, target)
        if self.client is None:
            _deliver_locally(self.threads, array, receive)
        else:
            cluster.deliver(self.client, array, receive)

    def keep(self, array: Any) -> Any:
        """Computes an array too large for memory: into a Dask array on the workers, or into a file."""
        if self.client is not None:
            return cluster.keep(self.client, array)
        kept = maps.scratch(array.shape, array.dtype, array.nbytes)
        self.write(array, kept)
        return kept.view(Snapshot)


_of_op: ContextVar[Callable[[], Scheduler] | None] = ContextVar("nbdispatch.scheduler", default=None)


def find(threads: int | None) -> Scheduler:
    if (client := cluster.current_client()) is None:
        return Scheduler(threads or CPU_COUNT)
    return Scheduler(cluster.check_workers(client), client)


@contextmanager
def for_op(threads: int | None) -> Iterator[None]:
    """An op seeks its scheduler once, and only when it needs one, since that asks the cluster."""
    token = _of_op.set(cache(partial(find, threads)))
    try:
        yield
    finally:
        _of_op.reset(token)


def is_in_op() -> bool:
    return _of_op.get() is not None


def current() -> Scheduler:
    found = _of_op.get()
    return found() if found else find(None)


def _receive(target: NDArray[Any], slices: tuple[slice, ...], block: Any) -> None:
    with np.errstate(all="ignore"):
        target[slices] = block


def _deliver_locally(threads: int, array: Any, receive: Receiver) -> None:
    regions = graphs.regions_by_key(array)
    writes = {(f"write-{key[0]}", *key[1:]): (partial(receive, cut), key) for key, cut in regions.items()}
    graph = {**da.optimize(array.dask, list(regions)), **writes}

    # A pool of its own, so that nothing still writes after an interrupt, and a forked process has threads.
    pool = ThreadPoolExecutor(threads, "nbdispatch-dask", partial(np.seterr, all="ignore"))
    with ProgressReporter() as reporter, pool:

        def after_task(key: Any, result: Any, tasks: Any, state: dict[str, Any], worker: Any) -> None:
            counts = [len(state[stage]) for stage in ("finished", "ready", "waiting", "running")]
            reporter.tick(lambda: (counts[0], sum(counts)))

        dask.threaded.get(graph, list(writes), pool=pool, callbacks=[(None, None, None, after_task, None)])
