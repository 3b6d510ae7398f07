"""The command line: `nbdispatch [options] script.py [args]`.

Whatever needs NumPy is imported in `_ScriptRun.start` or later, so that the script can import it first.
"""

import argparse
import atexit
import os
import re
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbdispatch._version import __version__
from nbdispatch.api import scripts
from nbdispatch.api.imports import Imports
from nbdispatch.report import page

if TYPE_CHECKING:
    from nbdispatch.backends.dask.events import Progress
    from nbdispatch.report.summary import Summary
    from nbdispatch.runtime.policy.settings import Settings

POLICIES = ("numpy", "fused", "gpu", "auto", "dask")
_USAGE = """nbdispatch [options] script.py [args]
       nbdispatch [options] -m module [args]
       nbdispatch --info | --version"""


def _count(word: str) -> int:
    with suppress(ValueError):
        if float(word).is_integer() and float(word) >= 0:
            return int(float(word))
    raise argparse.ArgumentTypeError(f"takes a whole number, such as 0, 100000 or 1e6, not {word[:40]!r}")


_VALUED: dict[str, tuple[str, Any, str]] = {
    "--policy": ("POLICY", str, f"one of {', '.join(POLICIES)}; auto by default"),
    "--report": ("FILE.html", str, "write the full report there, even if the script fails"),
    "--min-size": ("N", _count, "leave arrays of under N elements to NumPy"),
    "--threads": ("N", _count, "the number of threads; one per CPU by default"),
    "--largest-result": ("BYTES", _count, "under dask, a larger result stays a Dask array"),
}
_SWITCHES = {
    "--quiet": "print no summary",
    "--no-fuse": "run one primitive at a time",
    "--strict": "fail if the policy's first backend is missing or cannot run an op",
    "--simulate": "run the policy gpu on a simulated device",
    "--verify": "run each accelerated op on NumPy too, and report the first mismatch",
    "--info": "list the backends, and why any is missing",
    "-m": "run a module, as python -m does",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nbdispatch",
        _USAGE,
        "Run an unchanged NumPy script on every core, a GPU or Dask.",
        allow_abbrev=False,
    )
    for option, (metavar, convert, text) in _VALUED.items():
        parser.add_argument(option, metavar=metavar, type=convert, help=text)
    for option, text in _SWITCHES.items():
        parser.add_argument(option, action="store_true", help=text)
    parser.add_argument("--version", action="version", version=f"nbdispatch {__version__}")
    return parser


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and the script with its own, which argparse must not see: it would drop a `--`."""
    end = 0
    while end < len(words) and words[end].startswith("-") and words[end] != "--":
        end += 2 if words[end] in _VALUED else 1
    return words[:end], words[end + (words[end : end + 1] == ["--"]) :]


def _overrides(options: argparse.Namespace) -> dict[str, Any]:
    chosen = {
        name: getattr(options, name) for name in ("min_size", "threads", "strict", "simulate", "verify")
    }
    chosen["fuse"] = not options.no_fuse
    if options.policy is not None or options.simulate:
        chosen["policy"] = "gpu" if options.policy is None else options.policy
    return chosen


def _settings(parser: argparse.ArgumentParser, options: argparse.Namespace) -> "Settings":
    from nbdispatch.runtime import scopes

    try:
        settings = replace(scopes.current(), **_overrides(options))
    except ValueError as error:
        parser.error(str(error))
    return settings


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    policy = _overrides(options).get("policy", "auto").strip().lower()
    if policy not in POLICIES and not re.fullmatch("gpu:[0-9]", policy):
        _settings(parser, options)  # a plug-in or a slip, which only the runtime can tell
    if options.strict and policy in ("auto", "numpy"):
        parser.error("--strict needs --policy fused, gpu or dask")
    if options.simulate and not policy.startswith("gpu"):
        parser.error("--simulate needs --policy gpu")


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
    if failure and issubclass(failure, MemoryError) and policy != "dask":
        notices.append(dask.OUT_OF_MEMORY_HINT)
    if not MISSING:
        from nbdispatch.rewrite.cells import run_ends

        notices += run_ends()
    return notices


class _ScriptRun:
    """Ends when the process does, so that it has the work of the script's threads and exit handlers too."""

    def __init__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, target: str) -> None:
        self.parser, self.options = parser, options
        # A report is passed on, so it holds neither the script's arguments nor its folder.
        self.title, self.process = os.path.basename(os.path.abspath(target)), os.getpid()
        # Absolute, since the script may change folder.
        self.report = None if options.report is None else Path(options.report).expanduser().absolute()
        self.script: scripts.Script | None = None
        self.summary: Summary | None = None
        self.has_started = False
        self.started = time.perf_counter()
        atexit.register(self.end)

    def start(self) -> None:
        if self.has_started:
            return
        self.has_started, before = True, time.perf_counter()
        from nbdispatch.backends.dask import events, memory
        from nbdispatch.report.summary import Summary
        from nbdispatch.runtime import machine, scopes
        from nbdispatch.runtime.native import MISSING
        from nbdispatch.runtime.stats import ledgers

        options, settings = self.options, _settings(self.parser, self.options)
        if (shortfall := machine.shortfall(settings)) and settings.strict:
            self.parser.exit(1, f"nbdispatch: {shortfall}\n")
        scopes.change_current(_overrides(options))
        memory.set_largest_result(options.largest_result)
        if not options.quiet and sys.__stderr__ and sys.__stderr__.isatty():
            events.progress_observers.append(_show_progress)
        notices = [f"{shortfall} The script ran on the CPU."] if shortfall else []
        if MISSING:
            notices = [f"Nothing was dispatched: {MISSING}."]
        self.summary = Summary(settings.policy, 0.0, ledgers.open_ledger(), notices)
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
            if self.summary:
                self.summary.notices += _last_notices(failure, self.summary.policy)

    def end(self) -> None:
        if not (self.script and self.summary) or os.getpid() != self.process:  # the script may have forked
            return
        from nbdispatch.runtime.stats import ledgers

        ledgers.close_ledger(self.summary.ledger)
        seconds, lines = time.perf_counter() - self.started, (self.script.source or "").split("\n")
        summary = replace(self.summary, seconds=seconds, source=lines)
        if summary.is_alarming or not self.options.quiet:
            with suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
            _tell(repr(summary))
        try:
            if self.report:
                page.write_page(self.report, self.title, summary._repr_html_())
        except OSError as error:
            _tell(_cannot_write(self.options.report, error))


def main(imports: Imports, path: list[str]) -> int:
    """`path` is the one that Python started with, less the folder that it put first."""
    parser = _parser()
    ours, command = _split(sys.argv[1:])
    options = parser.parse_args(ours)
    _check(parser, options)
    if options.info:
        from nbdispatch.report.machine import info_text

        print(info_text(_settings(parser, options), every_cell=False))
        return 0
    if not command:
        parser.error("name a module to run" if options.m else "name a script to run")
    run = _ScriptRun(parser, options, command[0])
    try:
        if run.report:
            page.check_path(run.report)
    except OSError as error:
        parser.exit(2, _cannot_write(options.report, error) + "\n")
    sys.path[:] = scripts.first_folders(command[0], options.m) + path
    imports.follow_path()
    imports.before_nbdispatch = run.start
    try:
        script = (scripts.find_module if options.m else scripts.find_script)(command[0], command[1:])
    except scripts.NotRunnable as error:
        parser.exit(1 if options.m else 2, f"nbdispatch: {error}\n")
    except (SyntaxError, RecursionError, MemoryError) as error:
        parser.exit(1, "".join(traceback.format_exception_only(error)))
    run.execute(script)
    return 0
