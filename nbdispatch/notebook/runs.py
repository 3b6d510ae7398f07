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
from nbdispatch.report import runs
from nbdispatch.report.gpu_outlook import GpuOutlook
from nbdispatch.report.summary import Summary, first_notices, is_alarming
from nbdispatch.report.units import shortened
from nbdispatch.runtime import scopes
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policy.names import policies
from nbdispatch.runtime.stats import ledgers
from nbdispatch.runtime.stats.ledgers import COMPILED
from nbdispatch.runtime.stats.profile import Profile

if TYPE_CHECKING:
    from nbdispatch.api.programs import Recording


_WORTH_A_SUMMARY = 1.0
"""Seconds, for a cell with no header and no array work."""


def _identity(shell: Any) -> str | None:
    """The front end's name for the running cell, from the request's metadata."""
    metadata = (getattr(shell, "parent_header", None) or {}).get("metadata", {})
    identity = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return str(identity) if identity else None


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
        self.number, self.identity = len(shell.history_manager.input_hist_raw) - 1, _identity(shell)
        self.started, self.profile = time.perf_counter(), Profile()
        self.is_outermost = self.profile.is_running or bool(MISSING)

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
        self.profile.stop()
        ran_under = dict.fromkeys([policy, scopes.in_force().policy])  # the cell may have changed it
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
        history = self.shell.history_manager
        run = runs.Run(
            ", then ".join(ran_under) + " (simulated)" * self.settings.simulate,
            seconds,
            self.ledger,
            self.source,
            (history.input_hist_raw, history.input_hist_parsed),
            self.profile,
            identity=self.identity,
            number=self.number,
            has_failed=bool(error),
            notices=self.notices,
        )
        is_notable = is_wanted or seconds >= _WORTH_A_SUMMARY
        if is_alarming(self.ledger) or (is_notable and not self.chosen.quiet):
            self._show(run, backends)
        if is_notable and self.is_outermost:
            runs.kept.append(run)
        if is_wanted and self.recording and self.chosen.compare and not error:
            self._compare(self.recording)

    def _show(self, run: runs.Run, backends: set[str]) -> None:
        dashboards = (self.settings.backend(name).dashboard() for name in backends - {COMPILED})
        dashboard = next(filter(None, dashboards), None)
        summary = Summary(run, dashboard, bool(self.recording), self.gpu_outlook, runs.last_run_of(run))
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
                comparison = compare(recording, [*policies(), self.settings.policy])
            comparison.left_out += self._unrecorded(recording, comparison.left_out)
            display(ComparisonReport(comparison))
        except KeyboardInterrupt:
            print("The comparison was interrupted. The cell itself had finished.")
        finally:
            recording.copies = None
