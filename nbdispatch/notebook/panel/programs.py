"""The Programs tab: what recorded cells did, as kernels, as a picture and as source; and compiled loops."""

from functools import partial
from typing import Any

import ipywidgets

from nbdispatch.api.programs import Program
from nbdispatch.compiler import listing
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.panel.files import ProgramFiles
from nbdispatch.notebook.panel.parts import (
    Control,
    Page,
    choice,
    code,
    dropdown,
    row,
    show,
    switch,
)
from nbdispatch.program.text import inputs_text
from nbdispatch.report import dataflow, kernels
from nbdispatch.report.blocks import MOST_BLOCKS, Block, blocks_html, blocks_of
from nbdispatch.report.style import hint, tip
from nbdispatch.report.units import clipped, counted, shortened

_VIEWS = ("instructions", "dataflow", "kernel", "Python")
_EMPTY = 'Tick "Record cells", then run a %%dispatch cell. Or record one with %%dispatch --record NAME.'
_WAITING = "Recording is on. Run a %%dispatch cell that does array work."
_MOST_PYTHON_LINES = 400


def _the_rest(statement: str) -> str:
    return hint(
        f"Only the start is shown. For all, run the cell with %%dispatch --record p, then: {statement}"
    )


def _record_cells(is_on: bool) -> None:
    activity.change("recording", "", partial(setattr, activity, "records", is_on), waits=False)


def _heading(program: Program) -> str:
    listing = program._listing
    inputs = shortened(inputs_text(listing), 300)
    notes = clipped(list(dict.fromkeys(filter(None, [listing.refusal, *listing.omitted]))), 4)
    tips = "".join(tip(shortened(note, 400)) for note in notes)
    return hint(counted(len(program), "instruction") + f" on {inputs}" * bool(inputs)) + tips


def _dataflow(program: Program, blocks: list[Block]) -> str:
    boxes, edges = dataflow.graph(program._listing, blocks)
    if not boxes:
        return hint("The program only takes views.")
    key = hint("A dashed arrow leads into the loop's next turn.") * any(a > b for a, b in edges)
    rest = hint(f"The first {len(boxes)} steps are shown.") * (len(boxes) >= dataflow.MOST_BOXES)
    return f'<div class="tall">{dataflow.picture(boxes, edges)}</div>{key}{rest}'


def _kernel(program: Program, number: int | None) -> str:
    if number is None:
        return hint("No ops were fused into a kernel. Try the policy fused, with larger arrays.")
    kernel = program.kernels[number]
    return (
        f"<b>On the fused engine,</b> for each block of elements{code(kernels.fused_steps(kernel))}"
        f"<b>On a GPU,</b> this CUDA is generated{code(kernels.cuda_source(kernel))}"
    )


def _python(program: Program, library: str) -> str:
    try:
        lines = program.to_python(library).splitlines()
    except ValueError as error:
        return hint(f"It cannot be exported: {error}")
    rest = _the_rest(f"print(p.to_python({library!r}))") * (len(lines) > _MOST_PYTHON_LINES)
    return code("\n".join(shortened(line, 2000) for line in lines[:_MOST_PYTHON_LINES])) + rest


class ProgramsPage(Page):
    title = "Programs"

    def __init__(self) -> None:
        self._records = Control(
            "recording",
            switch("Record cells", "Keep the program of each dispatched cell. Cells run slower meanwhile"),
            lambda: activity.records,
            _record_cells,
        )
        self._programs, self._view = dropdown("Program"), choice(_VIEWS)
        self._kernel, self._library = dropdown("Kernel"), dropdown("For", options=("numpy", "cupy"))
        self._heading, self._body, self._files = ipywidgets.HTML(), ipywidgets.HTML(), ProgramFiles()
        self._loops, self._typed = dropdown("Compiled"), ipywidgets.HTML()
        self._explorer = ipywidgets.VBox(
            [row(self._view, self._kernel, self._library), self._body.add_class("program")]
        )
        self.widget = ipywidgets.VBox(
            [
                row(self._records.widget, self._programs),
                self._heading,
                self._explorer,
                self._files.widget,
                self._loops,
                self._typed,
            ]
        )
        self._listed_loops: dict[str, list[listing.ListedLine]] = {}
        self._listed: dict[str, Program] = {}
        self._program: Program | None = None
        self._blocks: list[Block] = []
        super().__init__(self._programs, self._view, self._kernel, self._library, self._loops)

    def state(self) -> Any:
        return activity.programs, activity.records, listing.latest

    def draw(self, state: Any) -> None:
        self._records.refresh()
        self._draw_loops(state[2])
        if state[0] is not self._listed:
            self._listed = state[0]
            self._programs.options = list(reversed(self._listed))
            self._programs.index = 0 if self._listed else None
        program, view = self._listed.get(self._programs.value), self._view.value
        self._files.offer(program)
        show(self._programs, program is not None)
        show(self._explorer, program is not None)
        if program is None:
            self._heading.value = hint(_WAITING if activity.records else _EMPTY)
            return
        if program is not self._program:
            self._open(program)
        show(self._kernel, view == "kernel" and self._kernel.options)
        show(self._library, view == "Python")
        self._body.value = self._render(program, view)

    def _draw_loops(self, loops: dict[str, list[listing.ListedLine]]) -> None:
        if loops is not self._listed_loops:
            self._listed_loops = loops
            self._loops.options = list(reversed(loops))
            self._loops.index = 0 if loops else None
        lines = loops.get(self._loops.value)
        show(self._loops, lines is not None)
        self._typed.value = code(kernels.loop_text(lines)) if lines else ""

    def _open(self, program: Program) -> None:
        self._program, self._blocks = program, blocks_of(program._listing)
        self._heading.value = _heading(program)
        fused = {
            block.root.kernel: block.ops for block in self._blocks if block.root.kernel in program.kernels
        }
        self._kernel.options = [(shortened(f"{number}: {ops}", 40), number) for number, ops in fused.items()]
        self._kernel.index = 0 if fused else None

    def _render(self, program: Program, view: str) -> str:
        if view == "kernel":
            return _kernel(program, self._kernel.value)
        if view == "Python":
            return _python(program, self._library.value)
        rest = _the_rest("p.instructions") * (len(self._blocks) > MOST_BLOCKS)
        if view == "dataflow":
            return _dataflow(program, self._blocks) + rest
        return f'<div class="tall">{blocks_html(program._listing, self._blocks)}</div>{rest}'
