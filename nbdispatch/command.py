"""The command line: `nbdispatch [options] script.py [args]`.

Whatever needs NumPy is imported in `_ScriptRun.start` or later, so that the script can import it first.
"""

import atexit
import os
import re
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nbdispatch._version import __version__
from nbdispatch.api import scripts
from nbdispatch.api.imports import Imports
from nbdispatch.api.options import OF_A_SCRIPT, OptionError, Options, Parser, check_combination
from nbdispatch.report import page
from nbdispatch.runtime.policy.names import NAMES

if TYPE_CHECKING:
    from nbdispatch.backends.dask.events import Progress
    from nbdispatch.runtime.policy.settings import Settings
    from nbdispatch.runtime.stats.ledgers import Ledger

_USAGE = """nbdispatch [options] script.py [args]
       nbdispatch [options] -m module [args]
       nbdispatch --info | --version"""
_parser = Parser(
    OF_A_SCRIPT,
    prog="nbdispatch",
    usage=_USAGE,
    description="Run an unchanged NumPy script on every core, a GPU or Dask.",
)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and the script with its own, which argparse must not see: it would drop a `--`."""
    end = 0
    while end < len(words) and words[end].startswith("-") and words[end] != "--":
        end += 2 if words[end] in OF_A_SCRIPT and OF_A_SCRIPT[words[end]].metavar else 1
    return words[:end], words[end + (words[end : end + 1] == ["--"]) :]


def _settings(options: Options) -> "Settings":
    from nbdispatch.runtime import scopes

    try:
        return replace(scopes.current(), **options.overrides)
    except ValueError as error:
        _parser.error(str(error))


def _read(words: list[str]) -> Options:
    try:
        options, _ = _parser.read(words)
        policy = options.overrides.get("policy", "auto").strip().lower()
        if policy not in NAMES and not re.fullmatch("gpu:[0-9]", policy):
            _settings(options)  # a plug-in or a slip, which only the runtime can tell
        check_combination(policy, options.strict, options.simulate)
    except OptionError as error:
        _parser.error(str(error))
    return options


def _cannot_write(report: str, error: OSError) -> str:
    return f"nbdispatch: cannot write the report {report!r}: {error.strerror}"


def _tell(text: str, end: str = "\n") -> None:
    """On the real stderr, whatever the script has put in its place."""
    with suppress(OSError, ValueError):
        if sys.__stderr__:
            print(text, end=end, file=sys.__stderr__, flush=True)


def _show_progress(progress: "Progress") -> None:
    filled = 30 * progress.done // max(1, progress.total)
    line = f"dask [{'#' * filled:<30}] {progress.done:,} of {progress.total:,} tasks"
    _tell("\r\033[K" + ("" if progress.ended else line), end="")


def _last_notices(failure: type[Exception] | None, policy: str) -> list[str]:
    from nbdispatch.backends import dask
    from nbdispatch.runtime.native import MISSING

    notices = [f"The script failed with {failure.__name__}."] if failure else []
    if not MISSING:
        from nbdispatch.rewrite.cells import run_ends

        run_ends()
    return notices + dask.hints(failure, policy)


class _ScriptRun:
    """Ends when the process does, so that it has the work of the script's threads and exit handlers too."""

    def __init__(self, options: Options, target: str) -> None:
        self.options = options
        # A report is passed on, so it holds neither the script's arguments nor its folder.
        self.title, self.process = os.path.basename(os.path.abspath(target)), os.getpid()
        # Absolute, since the script may change folder.
        self.report = None if options.report is None else Path(options.report).expanduser().absolute()
        self.script: scripts.Script | None = None
        self.ledger: Ledger | None = None
        self.has_started = False
        self.started = time.perf_counter()
        atexit.register(self.end)

    def start(self) -> None:
        if self.has_started:
            return
        self.has_started, before = True, time.perf_counter()
        from nbdispatch.backends.dask import events, memory
        from nbdispatch.report.gpu_outlook import GpuOutlook
        from nbdispatch.report.machine import facts
        from nbdispatch.report.summary import first_notices
        from nbdispatch.runtime import scopes
        from nbdispatch.runtime.errors import FallbackError
        from nbdispatch.runtime.stats import ledgers
        from nbdispatch.runtime.stats.profile import Profile

        options, settings = self.options, _settings(self.options)
        try:
            self.notices = first_notices(settings, "script")
        except FallbackError as error:
            _parser.exit(1, f"nbdispatch: {error}\n")
        scopes.change_current(options.overrides)
        memory.set_largest_result(options.largest_result)
        if not options.quiet and sys.__stderr__ and sys.__stderr__.isatty():
            events.progress_observers.append(_show_progress)
        self.policy, self.ledger = settings.policy, ledgers.open_ledger()
        self.facts = facts(settings) if self.report else {}
        self.gpu_outlook, self.profile = GpuOutlook(settings), Profile()
        self.started += time.perf_counter() - before

    def execute(self, script: scripts.Script) -> None:
        self.script, failure = script, None
        try:
            scripts.run(script, self.start)
        except Exception as error:
            failure = type(error)
            raise
        finally:
            self.start()  # the script may have ended in its set-up
            if self.ledger:
                self.notices += _last_notices(failure, self.policy)

    def end(self) -> None:
        if not (self.script and self.ledger) or os.getpid() != self.process:  # the script may have forked
            return
        from nbdispatch.report.runs import Run
        from nbdispatch.report.summary import Summary, is_alarming
        from nbdispatch.runtime.stats import ledgers

        self.profile.stop()
        ledgers.close_ledger(self.ledger)
        seconds, lines = time.perf_counter() - self.started, (self.script.source or "").split("\n")
        is_shown = is_alarming(self.ledger) or not self.options.quiet
        if not (is_shown or self.report):
            return
        # A forecast imports modules, after which Python forgets that the script was interrupted.
        has_failed = hasattr(sys, "last_value")
        run = Run(self.policy, seconds, self.ledger, lines, (), self.profile, "script", notices=self.notices)
        summary = Summary(run, gpu_outlook=None if has_failed else self.gpu_outlook)
        if is_shown:
            with suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
            _tell(repr(summary))
        try:
            if self.report:
                page.write_report(self.report, self.title, [summary], self.facts)
        except OSError as error:
            _tell(_cannot_write(self.options.report, error))


def main(imports: Imports, path: list[str]) -> int:
    """`path` is the one that Python started with, less the folder that it put first."""
    ours, command = _split(sys.argv[1:])
    options = _read(ours)
    if options.version:
        print(f"nbdispatch {__version__}")
        return 0
    if options.info:
        from nbdispatch.report.machine import info_text

        print(info_text(_settings(options), every_cell=None))
        return 0
    if not command:
        _parser.error("name a module to run" if options.m else "name a script to run")
    run = _ScriptRun(options, command[0])
    try:
        if run.report:
            page.check_path(run.report)
    except OSError as error:
        _parser.exit(2, _cannot_write(options.report, error) + "\n")
    sys.path[:] = scripts.first_folders(command[0], options.m) + path
    imports.follow_path()
    imports.before_nbdispatch = run.start
    try:
        script = (scripts.find_module if options.m else scripts.find_script)(command[0], command[1:])
    except scripts.NotRunnable as error:
        _parser.exit(1 if options.m else 2, f"nbdispatch: {error}\n")
    except (SyntaxError, RecursionError, MemoryError) as error:
        _parser.exit(1, "".join(traceback.format_exception_only(error)))
    run.execute(script)
    return 0
