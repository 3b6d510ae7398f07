"""The fused engine: NumPy's own inner loops, run block by block on a pool of threads."""

from nbdispatch.backends.base import Backend, Launch
from nbdispatch.backends.fused.cpus import cpu_count
from nbdispatch.backends.fused.lookups import with_lookup
from nbdispatch.backends.fused.native import MISSING, launch_of
from nbdispatch.backends.fused.schedule import make_schedule
from nbdispatch.backends.fused.self_check import check_loops
from nbdispatch.program.ir import Kernel


class FusedBackend(Backend):
    name = "fused"

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads

    def missing(self) -> str | None:
        return MISSING

    def describe(self) -> str:
        count = self.threads or cpu_count()
        return f"{count} thread{'s' * (count != 1)}"

    def prepare(self, kernel: Kernel) -> Launch:
        check_loops(kernel)
        return with_lookup(kernel, self.threads, launch_of(make_schedule(kernel, self.threads)))
