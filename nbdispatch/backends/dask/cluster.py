"""Running a graph on the user's `distributed.Client`."""

import hashlib
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any
from weakref import WeakKeyDictionary

import dask
import dask.array as da
import distributed
import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.dask import graphs, maps, memory
from nbdispatch.backends.dask.events import ProgressReporter

_SECONDS_BETWEEN_LOOKS = 0.1


class _Session:
    """What we know of one client's cluster."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.checked: set[str] = set()
        self.sent: OrderedDict[object, tuple[str, Any, int]] = OrderedDict()
        """For each piece of an input, by where it lies: its digest, its future and its bytes."""


_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def current_client() -> Any:
    try:
        client = distributed.Client.current()
    except ValueError:
        return None
    return None if client.status in ("closed", "closing") else client


def dashboard_link() -> str | None:
    client = current_client()
    if client is None or client.asynchronous:
        return None
    # Without Bokeh, a scheduler in this process serves only a page that says so.
    if isinstance(client.cluster, distributed.LocalCluster) and not find_spec("bokeh"):
        return None
    return client.dashboard_link or None


def check_workers(client: Any) -> int:
    """Raises unless every worker can run our tasks. Gives their number of threads."""

    package = __name__.partition(".")[0]

    def installed_version() -> str:  # local, so that it travels whole to a worker that lacks the package
        try:
            return str(__import__(package).__version__)
        except ImportError:
            return ""

    if client.asynchronous:
        raise RuntimeError("the policy dask needs a Client that is not asynchronous")
    session, threads = _sessions.setdefault(client, _Session()), client.nthreads()
    if new := sorted(threads.keys() - session.checked):
        for worker, version in client.run(installed_version, workers=new, on_error="ignore").items():
            if version != (ours := installed_version()):
                found = f"has nbdispatch {version}" if version else "cannot import nbdispatch"
                raise RuntimeError(
                    f"the Dask worker at {worker} {found}. Install nbdispatch {ours} on every worker, "
                    "from the same clone or wheel, and restart them; "
                    "or close the Client to compute on this machine"
                )
            session.checked.add(worker)
    return max(1, sum(threads.values()))


def _send(client: Any, session: _Session, piece: NDArray[Any]) -> Any:
    """Unless the cluster has it. Only the contents tell whether the user has written to it since."""
    dense, place = np.ascontiguousarray(piece), maps.identity(piece)
    contents = hashlib.sha256(f"{piece.dtype}{piece.shape}".encode())
    contents.update(dense.reshape(-1).view(np.uint8).data)
    digest = contents.hexdigest()
    known = session.sent.pop(place, None)
    if known is None or known[0] != digest or known[1].cancelled():
        # A copy, since workers in this process would share the user's memory.
        future = client.submit(np.asarray, dense.copy(), key=graphs.new_name("nbdispatch-input"))
        known = digest, future, piece.nbytes
    session.sent[place] = known
    return known[1]


def _with_inputs_sent(client: Any, array: Any, keys: list[Any]) -> dict[Any, Any]:
    with dask.config.set({"optimization.fuse.active": False}):  # which would merge inputs into other tasks
        graph = dict(da.optimize(array.dask, keys))
    session = _sessions[client]
    with session.lock:
        graph |= {key: _send(client, session, piece) for key, piece in graphs.inputs(array) if key in graph}
        excess = sum(nbytes for *_, nbytes in session.sent.values()) - memory.allowance()
        while excess > 0:
            excess -= session.sent.popitem(last=False)[1][2]
    return graph


def _progress(client: Any, graph: dict[Any, Any]) -> tuple[int, int]:
    def unfinished(names: set[str], dask_scheduler: Any) -> int:  # local: the scheduler may lack nbdispatch
        groups = [dask_scheduler.task_groups[name] for name in names if name in dask_scheduler.task_groups]
        states = ("waiting", "queued", "no-worker", "processing")
        return sum(group.states[state] for group in groups for state in states) if groups else -1

    left = client.run_on_scheduler(unfinished, {key[0] for key in graph if isinstance(key, tuple)})
    return 0 if left < 0 else max(0, len(graph) - left), len(graph)


def _next(finished: "queue.SimpleQueue[Any]", meanwhile: Callable[[], None]) -> Any:
    while True:
        meanwhile()
        with suppress(queue.Empty):
            return finished.get(timeout=_SECONDS_BETWEEN_LOOKS)


def _compute(client: Any, array: Any, keys: list[Any], finish: Callable[[Any], None]) -> list[Any]:
    """Gives the keys' futures. `finish` gets each as soon as it has a result."""
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    futures: list[Any] = []
    try:
        # Inputs go inside tasks, not by `scatter`, so that the scheduler can replace what a lost worker held.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            graph = _with_inputs_sent(client, array, keys)
            futures += client.get(graph, keys, sync=False)
        for future in futures:
            future.add_done_callback(finished.put)
        with ProgressReporter() as reporter:
            for _ in futures:
                future = _next(finished, partial(reporter.tick, partial(_progress, client, graph)))
                if future.status in ("error", "cancelled"):
                    future.result()
                finish(future)
    except BaseException:
        client.cancel(futures)
        raise
    return futures


def _under_new_keys(array: Any) -> Any:
    """To cancel a key is to cancel it for everyone, so we ask for none that a persisted array may have."""
    return graphs.map_blocks(np.asarray, [array], array.dtype)


def deliver(client: Any, array: Any, receive: Callable[[tuple[slice, ...], Any], None]) -> None:
    array = _under_new_keys(array)
    regions = graphs.regions_by_key(array)

    def finish(future: Any) -> None:
        receive(regions[future.key], future.result())
        future.release()

    _compute(client, array, list(regions), finish)


def keep(client: Any, array: Any) -> Any:
    """The array, computed and held by the workers."""
    array = _under_new_keys(array)
    futures = _compute(client, array, list(graphs.regions_by_key(array)), lambda future: None)
    return da.Array({future.key: future for future in futures}, array.name, array.chunks, meta=array)
