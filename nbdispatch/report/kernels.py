"""What the backends make of a kernel, and the compiler of a loop."""

from collections.abc import Sequence

from nbdispatch.backends.cupy import codegen
from nbdispatch.backends.cupy.device import CupyDevice
from nbdispatch.backends.fused.chains import chain_of
from nbdispatch.backends.fused.steps import lower
from nbdispatch.compiler import listing
from nbdispatch.program.ir import Kernel
from nbdispatch.reasons import Refusal
from nbdispatch.report.redaction import redacted


def fused_steps(kernel: Kernel) -> str:
    """The engine compiles nothing: it takes these steps on one block of elements after another."""
    try:
        steps, buffers = lower(kernel)
    except Refusal as refusal:
        return f"The fused engine does not take this kernel: {refusal}."

    def slot(number: int) -> str:
        return f"b{number}" if number < buffers else f"in{number - buffers}"

    lines = []
    for step in steps:
        name = step.loop.ufunc.__name__ if step.loop else step.kind.lower()
        args = [f"in{arg}" for arg in step.args] if step.kind == "LOAD" else map(slot, step.args)
        lines.append(f"{slot(step.out)} = {name}({', '.join(args)})")
    lines.append(f"{kernel.root.op.name if kernel.reduces else 'store'} the block")
    if chain_of(kernel).moves:
        lines.append("# Where rows are long enough and have no gaps, this arithmetic stays in registers.")
    return "\n".join(lines)


def cuda_source(kernel: Kernel) -> str:
    """Without the prelude that all kernels share. It needs no GPU."""
    try:
        return CupyDevice().generate(kernel).source.removeprefix(codegen.prelude()).strip()
    except Refusal as refusal:
        return f"The GPU does not take this kernel: {refusal}."


def loop_text(lines: Sequence[listing.ListedLine]) -> str:
    """A compiled loop's statements with their types. Strings are left out, since a panel may be saved."""
    rows = list(listing.rows_of(lines))
    shown = redacted("\n".join(source for _, _, source, _ in rows))
    return "\n".join(
        f"{line:4}  {'    ' * depth}{source}" + f"  # {remarks}" * bool(remarks)
        for (line, depth, _, remarks), source in zip(rows, shown, strict=True)
    )
