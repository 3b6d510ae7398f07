"""An IPython shell to run cells in, and what the stats say about them."""

import atexit
import sys
from dataclasses import dataclass
from unittest import mock

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import nbdispatch as nd


@dataclass
class Ran:
    result: object
    error: BaseException | None
    printed: str
    displayed: list[dict]

    @property
    def summaries(self):
        return [data for data in self.displayed if "nbdispatch-summary" in data.get("text/html", "")]

    @property
    def summary(self):
        [summary] = self.summaries
        return summary["text/plain"]


class Notebook:
    def __init__(self, load=True, config=None):
        self.main = sys.modules["__main__"]
        self.shell = InteractiveShell.instance(
            config=Config({"HistoryManager": {"enabled": False}, **(config or {})})
        )
        self.shell.showtraceback = lambda *args, **kwargs: None
        self.shell.enable_gui = lambda gui=None: None
        self.shell.display_formatter.active_types = ["text/plain", "text/html"]
        self.names = self.shell.user_ns
        if load:
            self.shell.run_line_magic("load_ext", "nbdispatch")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        nd.unload_ipython_extension(self.shell)
        # A reset, and another at exit, would each collect all garbage, which outlasts most tests.
        atexit.unregister(self.shell.atexit_operations)
        with mock.patch("gc.collect"):
            self.shell.reset(new_session=False)
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = self.main

    def attempt(self, source):
        with capture_output() as output:
            ran = self.shell.run_cell(source, store_history=True)
        error = ran.error_before_exec or ran.error_in_exec
        return Ran(ran.result, error, output.stdout, [item.data for item in output.outputs])

    def run(self, source):
        ran = self.attempt(source)
        if ran.error:
            raise ran.error
        return ran


def rows(**wanted):
    return [row for row in nd.stats().to_records() if all(str(row[k]) == str(v) for k, v in wanted.items())]


def calls(**wanted):
    return sum(row["calls"] for row in rows(**wanted))


def ops_on(backend):
    return {row["op"] for row in rows(backend=backend)}
