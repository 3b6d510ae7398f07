"""The Dask backend. Importing this package, `events`, `memory` or `tables` does not import Dask."""

import sys
from functools import cache
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Backend, Call, Launch, Names
from nbdispatch.backends.dask import memory, tables
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel
from nbdispatch.reasons import Reason


def hints(error: type[BaseException] | None, policy: str) -> list[str]:
    """For a cell or a script that has ended in this error."""
    if not error or not issubclass(error, MemoryError) or policy == DaskBackend.name:
        return []
    return [
        "The arrays did not fit in memory. The policy dask works on them in chunks, "
        "on this machine or on your cluster."
    ]


@cache
def _problem() -> str | None:
    try:
        from nbdispatch.backends.dask import entries
    except ImportError as error:
        return f"{error}. Install it with: pip install 'dask[array,distributed]'"
    entries.install()
    return None


class DaskBackend(Backend):
    name = slow_import = "dask"

    def missing(self) -> str | None:
        return _problem()

    def describe(self) -> str:
        from dask import __version__ as version

        from nbdispatch.backends.dask import cluster, schedulers

        if client := cluster.current_client():
            return f"Dask {version}, the cluster at {client.scheduler.address}"
        count = schedulers.find(self.threads).threads
        return f"Dask {version}, {count} local thread{'s' * (count != 1)}"

    def dashboard(self) -> str | None:
        if "distributed" not in sys.modules:
            return None
        from nbdispatch.backends.dask import cluster

        return cluster.dashboard_link()

    def parameters(self, op: Op, names: Names) -> Names | None:
        """Empty for an op that it takes only on its own large results."""
        taken = super().parameters(op, names) or tables.parameters(op, names)
        return taken or (() if op.name in tables.OF_LARGE_RESULTS else None)

    def prepare_kernel(self, kernel: Kernel) -> Launch:
        from nbdispatch.backends.dask import kernels

        return kernels.prepare(self.threads, kernel)

    def prepare_call(self, call: Call) -> Launch:
        from nbdispatch.backends.dask import calls

        return lambda *args, **kwargs: calls.run(self.threads, call)

    def chunked_types(self) -> tuple[type, ...]:
        from nbdispatch.backends.dask import protocols

        return protocols.LargeResult, np.memmap

    def owns(self, call: Call) -> bool:
        from nbdispatch.backends.dask import calls, large

        has_large = any(map(large.is_large, call.as_written.operands))
        return has_large or calls.mirror_written_to(call.op, call.as_written) is not None

    def note_on(self, result: Any) -> Reason | None:
        from nbdispatch.backends.dask import large

        return reasons.LARGE_RESULT(memory.largest_result()) if large.is_large(result) else None
