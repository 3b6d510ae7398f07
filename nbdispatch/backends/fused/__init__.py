"""The fused engine: NumPy's own inner loops, run block by block on a pool of threads."""

from functools import partial

from nbdispatch import reasons
from nbdispatch.backends.base import Backend, Call, Launch, Names
from nbdispatch.backends.fused import calls
from nbdispatch.backends.fused.cpus import cpu_count
from nbdispatch.backends.fused.lookups import with_lookup
from nbdispatch.backends.fused.native import MISSING, engine, launch_of
from nbdispatch.backends.fused.schedule import Schedule
from nbdispatch.backends.fused.self_check import check_loops
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel
from nbdispatch.reasons import Refusal


class FusedBackend(Backend):
    name = "fused"
    is_exact = shape_generic = True
    takes_calls = False

    def missing(self) -> str | None:
        return MISSING

    def describe(self) -> str:
        count = self.threads or cpu_count()
        return f"{count} thread{'s' * (count != 1)}"

    def set_in_cell(self, in_cell: bool) -> None:
        """Meanwhile up to 256 MB of dead arrays' memory is kept for new arrays."""
        if not MISSING:
            engine().keep_results(in_cell)

    def decomposed(self) -> dict[Op, int]:
        return calls.sizes()

    def parameters(self, op: Op, names: Names) -> Names | None:
        return calls.parameters(op, names) or super().parameters(op, names)

    def prepare_call(self, call: Call) -> Launch:
        if not call.suits_decomposition or call.arguments is None:
            raise Refusal(call.reason)
        return partial(calls.run, call.op, self.threads or 0)

    def prepare_kernel(self, kernel: Kernel) -> Launch:
        if kernel.is_plain_store:
            raise Refusal(reasons.PLAIN_COPY)
        check_loops(kernel)
        return with_lookup(kernel, self.threads, launch_of(Schedule(kernel, self.threads)))
