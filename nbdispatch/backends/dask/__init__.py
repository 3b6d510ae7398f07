"""The Dask backend. Importing this package, `events` or `memory` does not import Dask."""

import sys

from nbdispatch.backends.base import Backend, Missing
from nbdispatch.backends.dask.as_written import AsWritten
from nbdispatch.ops.op import Op

OUT_OF_MEMORY_HINT = (
    "The arrays did not fit in memory. The policy dask works on them in chunks, "
    "on this machine or on your cluster."
)


def load(threads: int | None) -> Backend:
    try:
        from nbdispatch.backends.dask.backend import DaskBackend
    except ImportError as error:
        return Missing("dask", f"{error}. Install it with: pip install 'dask[array,distributed]'")
    return DaskBackend(threads)


def writes_to_view(op: Op, as_written: AsWritten) -> bool:
    """Whether a call on ndarrays alone stores into a view of a large result."""
    from nbdispatch.backends.dask import calls

    return calls.mirror_written_to(op, as_written) is not None


def dashboard_link() -> str | None:
    """Of the current cluster, if there is one and it serves a dashboard."""
    if "distributed" not in sys.modules:
        return None
    from nbdispatch.backends.dask import cluster

    return cluster.dashboard_link()
