"""The fused engine: NumPy's own inner loops, run block by block on a pool of threads."""

from typing import Any

from nbdispatch.backends.base import Backend, Launch, Refusal
from nbdispatch.backends.fused.lookups import with_lookup
from nbdispatch.backends.fused.plan import Plan, make_plan
from nbdispatch.backends.fused.self_check import check_loops
from nbdispatch.program.ir import Kernel

try:
    import nbdispatch.backends.fused._engine as _engine
except ImportError as error:
    _MISSING: str | None = (
        f"its C extension did not load ({error}). Install a C compiler and Python's headers, "
        "then install nbdispatch again"
    )
else:
    _MISSING = None


def engine() -> Any:
    if _MISSING:
        raise Refusal("the fused engine is not built")
    return _engine


def engine_launch(plan: Plan) -> Launch:
    launch: Launch = engine().FusedLaunch(plan)
    return launch


def keep_results(keep: bool) -> None:
    """While on, up to 256 MB of dead arrays' memory is kept for new arrays."""
    if not _MISSING:
        _engine.keep_results(keep)


class FusedBackend(Backend):
    name = "fused"

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads

    def missing(self) -> str | None:
        return _MISSING

    def thread_count(self) -> int:
        return self.threads or _engine.cpus()

    def describe(self) -> str:
        count = self.thread_count()
        return f"{count} thread{'s' * (count != 1)}"

    def prepare(self, kernel: Kernel) -> Launch:
        check_loops(engine_launch, kernel)
        return with_lookup(
            kernel, self.threads, engine_launch, engine_launch(make_plan(kernel, self.threads))
        )
