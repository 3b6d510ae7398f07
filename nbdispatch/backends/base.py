"""What a backend is: it prepares a piece of work and returns a launch, or refuses with a reason."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nbdispatch import reasons
from nbdispatch.backends.as_written import AsWritten
from nbdispatch.ops.op import Kind, Op
from nbdispatch.program.ir import Kernel
from nbdispatch.reasons import Reason, Refusal

Launch = Callable[..., Any]
"""Takes a kernel's inputs and then its target, or a call's arguments. Returns the result or the target."""
Names = tuple[str, ...]


@dataclass
class Call:
    """One op that is no kernel."""

    op: Op
    as_written: AsWritten
    arguments: tuple[tuple[Any, ...], dict[str, Any]] | None
    """For `op.function`. None where the user's spelling has no such equivalent."""
    reason: Reason
    """Why it is no kernel. A backend that has nothing to add refuses with this."""
    min_size: int = 0
    suits_decomposition: bool = False
    implementations: Mapping[str, Launch] = field(default_factory=dict)
    """Of a user's op, by backend."""

    @property
    def written(self) -> Any:
        """The array that an augmented assignment or an `out` writes to, or None."""
        return self.as_written.written

    @property
    def target(self) -> Any:
        """The first of `arguments`, if the op is one that writes to that."""
        return self.arguments[0][0] if self.op.writes_first and self.arguments and self.arguments[0] else None


class Backend:
    """Cheap to make: what it needs is imported when it is first asked."""

    name: str
    options: Names = ("threads",)
    """Which of `name`, `threads` and `index`, a device's number, its constructor takes."""
    is_exact = False
    """Whether its results have NumPy's bits."""
    shape_generic = False
    """Whether a kernel's launch also serves other lengths and strides, where all arrays are in C order."""
    takes_calls = True
    """Whether it is asked about every op that is no kernel, besides large calls of `decomposed()`."""
    slow_import = ""
    """A package of its that takes seconds to import, so that the panel does not ask for it."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads

    def prepare(self, work: Kernel | Call) -> Launch | None:
        """A kernel is prepared once for many launches. Both this and the launch may raise Refusal.

        None has the work run as it is written: by NumPy, or for a user's op, by its body.
        """
        if isinstance(work, Kernel):
            return self.prepare_kernel(work)
        if work.op.kind is Kind.COMPOSITE:
            function = work.implementations.get(self.name)
            return function and self.prepare_implementation(function)
        return self.prepare_call(work)

    def prepare_kernel(self, kernel: Kernel) -> Launch:
        raise NotImplementedError

    def prepare_call(self, call: Call) -> Launch:
        raise Refusal(reasons.OP_NOT_TAKEN(self.name, call.op.name))

    def prepare_implementation(self, function: Launch) -> Launch:
        return function

    def parameters(self, op: Op, names: Names) -> Names | None:
        """Which of the op's parameters it supports, whether or not it is missing. None for no op of its."""
        return tuple(op.kernel_parameters.split()) or None

    def missing(self) -> str | None:
        """Why it cannot be used on this machine and how to mend that, or None."""
        return None

    def absence(self) -> Reason:
        """The reason for work that it would have had."""
        return reasons.MISSING(self.name)

    def describe(self) -> str:
        """What it runs on here, in a few words."""
        return ""

    def dashboard(self) -> str | None:
        """The address of a page that shows its work."""
        return None

    def set_in_cell(self, in_cell: bool) -> None:
        """A cell whose policy has it starts, or ends."""

    def decomposed(self) -> Mapping[Op, int]:
        """The ops that it runs as several kernels or parts, each with the size from which that pays."""
        return {}

    # For a backend that works out of core

    def chunked_types(self) -> tuple[type, ...]:
        """Classes of array besides ndarray that it takes. They have `shape` and `dtype`."""
        return ()

    def owns(self, call: Call) -> bool:
        """Whether the call is on arrays of its own, so that it must be asked whatever the policy says."""
        return False

    def note_on(self, result: Any) -> Reason | None:
        """What the summary should say of a launch's result."""
        return None


class NumpyBackend(Backend):
    """The last of every policy. The hooks call NumPy themselves, so that it sees the user's frame."""

    name = "numpy"
    is_exact = shape_generic = True
    takes_calls = False

    def prepare(self, work: Kernel | Call) -> Launch | None:
        return work.implementations.get(self.name) if isinstance(work, Call) else None

    def parameters(self, op: Op, names: Names) -> Names:
        return names
