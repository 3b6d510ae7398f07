"""One dispatched cell, from when its code is compiled until its reports are shown."""

import time
from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle, display

from nbdispatch.api.options import Options
from nbdispatch.backends import dask
from nbdispatch.backends.dask import events
from nbdispatch.notebook import options, snippets
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.progress import show_progress
from nbdispatch.report.gpu_outlook import GpuOutlook
from nbdispatch.report.summary import Summary, first_notices, is_alarming
from nbdispatch.report.units import shortened
from nbdispatch.runtime import scopes
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policy.names import NAMES
from nbdispatch.runtime.stats import ledgers
from nbdispatch.runtime.stats.ledgers import COMPILED

if TYPE_CHECKING:
    from nbdispatch.api.programs import Recording


class CellRun:
    def __init__(self, shell: Any, chosen: Options, cell: str, depth: int, has_header: bool) -> None:
        self.settings = options.applied(chosen, scopes.in_force())
        self.notices = first_notices(self.settings, "cell")
        self.shell, self.chosen, self.depth, self.has_header = shell, chosen, depth, has_header
        self.source = snippets.lines_of(cell)
        self.is_compiled = False
        self.progress_line: DisplayHandle | None = None
        events.progress_observers.append(self._show_progress)
        activity.cell_starts(self.settings.policy)
        self.leave = scopes.enter_cell(chosen.overrides)
        self.recording = self._record()
        self.ledger, self.gpu_outlook = ledgers.open_ledger(), GpuOutlook(self.settings)
        self.started = time.perf_counter()

    def _record(self) -> "Recording | None":
        if MISSING or not (self.chosen.record or self.chosen.compare or activity.records):
            return None
        from nbdispatch.api.programs import Recording

        recording = Recording(keep_inputs=self.chosen.compare)
        recording.start()
        return recording

    def _show_progress(self, progress: events.Progress) -> None:
        activity.progress = progress
        if not self.chosen.quiet:
            self.progress_line = show_progress(progress, self.progress_line)

    def _title(self) -> str:
        code = (text.strip() for text in self.source if text.strip()[:1] not in ("", "#", "%"))
        return self.chosen.record or shortened(next(code, "a cell"), 32)

    def _keep(self, recording: "Recording", error: BaseException | None) -> None:
        recording.stop(self.shell.user_ns)
        if name := self.chosen.record:
            self.shell.user_ns[name] = recording.program
            self.notices += [f"The cell did not finish, so {name} holds only part of it."] * bool(error)
        if name or len(recording.program):
            activity.keep(self._title(), recording.program)

    def end(self, error: BaseException | None) -> None:
        seconds, policy = time.perf_counter() - self.started, self.settings.policy
        ledgers.close_ledger(self.ledger)
        try:
            if self.recording:
                self._keep(self.recording, error)
        finally:
            self.leave()
            events.progress_observers.remove(self._show_progress)
            activity.cell_ends(policy)
        self.notices += dask.hints(type(error) if error else None, policy)
        backends = {key.backend for key in self.ledger.rows if key.op}
        is_wanted = self.has_header or backends
        if is_alarming(self.ledger) or (is_wanted and not self.chosen.quiet):
            self._show(seconds, backends)
        if is_wanted and self.recording and self.chosen.compare and not error:
            self._compare(self.recording)

    def _show(self, seconds: float, backends: set[str]) -> None:
        dashboards = (self.settings.backend(name).dashboard() for name in backends - {COMPILED})
        dashboard = next(filter(None, dashboards), None)
        title = self.settings.policy + " (simulated)" * self.settings.simulate
        history = self.shell.history_manager.input_hist_parsed + self.shell.history_manager.input_hist_raw
        summary = Summary(
            title,
            seconds,
            self.ledger,
            self.notices,
            self.source,
            dashboard,
            bool(self.recording),
            history,
            self.gpu_outlook,
        )
        # As `display(summary)`, without the time that IPython takes to ask each of its formatters.
        forms = {"text/plain": summary.__repr__, "text/html": summary._repr_html_}
        active = self.shell.display_formatter.active_types
        display({kind: form() for kind, form in forms.items() if kind in active}, raw=True)

    def _unrecorded(self, recording: "Recording", named: list[str]) -> list[str]:
        """Such as random draws, whose results the program takes as inputs."""
        recorded = {"", *ledgers.COPIES, *(instruction.op for instruction in recording.program)}
        places = {key.op: key.place for key in self.ledger.rows if key.op not in recorded}
        return [
            f"{op}, at line {place.line}" if place else op
            for op, place in places.items()
            if not any(op in text for text in named)
        ]

    def _compare(self, recording: "Recording") -> None:
        from nbdispatch.api.comparison import compare
        from nbdispatch.notebook.comparison import ComparisonReport

        limits = {name: getattr(self.settings, name) for name in ("min_size", "fuse")}
        try:
            with scopes.scoped(limits):
                comparison = compare(recording, [*NAMES, self.settings.policy])
            comparison.left_out += self._unrecorded(recording, comparison.left_out)
            display(ComparisonReport(comparison))
        except KeyboardInterrupt:
            print("The comparison was interrupted. The cell itself had finished.")
        finally:
            recording.copies = None
