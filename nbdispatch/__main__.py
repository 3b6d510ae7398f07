"""The command line: `nbdispatch [options] script.py [args]`."""

import argparse
import atexit
import os
import shlex
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nbdispatch import __version__
from nbdispatch.api import scripts
from nbdispatch.backends import dask
from nbdispatch.backends.dask import events, memory
from nbdispatch.report.machine import info_text
from nbdispatch.report.page import page
from nbdispatch.report.summary import Summary
from nbdispatch.runtime import machine, scopes, stats
from nbdispatch.runtime.native import MISSING
from nbdispatch.runtime.policies import NAMES
from nbdispatch.runtime.settings import Settings

_USAGE = """nbdispatch [options] script.py [args]
       nbdispatch [options] -m module [args]
       nbdispatch --info | --version"""


def _count(word: str) -> int:
    with suppress(ValueError):
        if float(word).is_integer() and float(word) >= 0:
            return int(float(word))
    raise argparse.ArgumentTypeError(f"takes a whole number, such as 0, 100000 or 1e6, not {word[:40]!r}")


_VALUED: dict[str, tuple[str, Any, str]] = {
    "--policy": ("POLICY", str, f"one of {', '.join(NAMES)}; auto by default"),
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


def _settings(options: argparse.Namespace) -> Settings:
    settings = replace(scopes.current(), **_overrides(options))
    if settings.strict and settings.policy in ("auto", "numpy"):
        raise ValueError("--strict needs --policy fused, gpu or dask")
    if settings.simulate and not settings.policy.startswith("gpu"):
        raise ValueError("--simulate needs --policy gpu")
    return settings


def _report_path(given: str, script: scripts.Script) -> Path:
    """Absolute, since the script may change folder. An older report is left as it is until the end."""
    path = Path(given).expanduser().absolute()
    with suppress(OSError):
        if path.suffix == ".py" or path.samefile(script.code.co_filename):
            raise ValueError(f"--report would overwrite the Python file {given!r}; name an .html file")
    try:
        path.open("a").close()
    except OSError as error:
        raise ValueError(f"cannot write the report {given!r}: {error.strerror}") from None
    return path


def _tell(text: str, end: str = "\n") -> None:
    """On the real stderr, whatever the script has put in its place."""
    with suppress(OSError, ValueError):
        if sys.__stderr__:
            print(text, end=end, file=sys.__stderr__, flush=True)


def _show_progress(progress: events.Progress) -> None:
    filled = 30 * progress.done // max(1, progress.total)
    line = f"dask [{'#' * filled:<30}] {progress.done:,} of {progress.total:,} tasks"
    _tell("\r\033[K" + ("" if progress.ended else line), end="")


class _Run:
    """Ends when the process does, so that it has the work of the script's threads and exit handlers too."""

    def __init__(self, script: scripts.Script, settings: Settings, report: Path | None, quiet: bool) -> None:
        self.script, self.policy, self.report, self.quiet = script, settings.policy, report, quiet
        self.title, self.process = shlex.join(sys.argv), os.getpid()
        shortfall = machine.shortfall(settings)
        self.notices = [f"{shortfall} The script ran on the CPU."] if shortfall else []
        if MISSING:
            self.notices = [f"Nothing was dispatched: {MISSING}."]
        self.ledger = stats.open_ledger()
        self.started = time.perf_counter()

    def execute(self) -> None:
        atexit.register(self.end)
        try:
            scripts.run(self.script)
        except Exception as error:
            self.notices.append(f"The script failed with {type(error).__name__}.")
            if isinstance(error, MemoryError) and self.policy != "dask":
                self.notices.append(dask.OUT_OF_MEMORY_HINT)
            raise
        finally:
            if not MISSING:
                from nbdispatch.rewrite.cells import run_ends

                self.notices += run_ends()

    def end(self) -> None:
        if os.getpid() != self.process:  # the script has forked
            return
        stats.close_ledger(self.ledger)
        seconds, lines = time.perf_counter() - self.started, (self.script.source or "").split("\n")
        summary = Summary(self.policy, seconds, self.ledger, self.notices, lines)
        if summary.is_alarming or not self.quiet:
            with suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
            _tell(repr(summary))
        try:
            if self.report:
                self.report.write_text(page(self.title, summary), "utf-8", errors="replace")
        except OSError as error:
            _tell(f"nbdispatch: cannot write the report {str(self.report)!r}: {error.strerror}")


def main() -> int:
    parser = _parser()
    ours, command = _split(sys.argv[1:])
    options = parser.parse_args(ours)
    try:
        settings = _settings(options)
    except ValueError as error:
        parser.error(str(error))
    if options.info:
        print(info_text(settings, every_cell=False))
        return 0
    if not command:
        parser.error("name a module to run" if options.m else "name a script to run")
    if settings.strict and (shortfall := machine.shortfall(settings)):
        parser.exit(1, f"nbdispatch: {shortfall}\n")
    # First, so that our own imports are done before the script's folder can hide a module.
    scopes.change_current(_overrides(options))
    memory.set_largest_result(options.largest_result)
    try:
        script = (scripts.find_module if options.m else scripts.find_script)(command[0], command[1:])
    except scripts.NotRunnable as error:
        parser.exit(1 if options.m else 2, f"nbdispatch: {error}\n")
    except (SyntaxError, RecursionError, MemoryError) as error:
        parser.exit(1, "".join(traceback.format_exception_only(error)))
    try:
        report = None if options.report is None else _report_path(options.report, script)
    except ValueError as error:
        parser.exit(2, f"nbdispatch: {error}\n")
    if not options.quiet and sys.stderr and sys.stderr.isatty():
        events.progress_observers.append(_show_progress)
    _Run(script, settings, report, options.quiet).execute()
    return 0


if __name__ == "__main__":
    sys.exit(main())
