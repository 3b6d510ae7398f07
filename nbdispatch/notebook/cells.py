"""The life of a dispatched cell: its settings, its rewriting and its summary."""

import ast
import threading
import time
from dataclasses import replace
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from nbdispatch.notebook import header, options
from nbdispatch.report.summary import Summary
from nbdispatch.runtime import machine, scopes, stats
from nbdispatch.runtime.errors import FallbackError
from nbdispatch.runtime.native import MISSING


class Run:
    """One dispatched cell, from when its code is compiled until it has ended."""

    def __init__(self, chosen: options.Options, depth: int, has_header: bool) -> None:
        settings = replace(scopes.in_force(), **chosen.overrides)
        options.check(settings)
        shortfall = machine.shortfall(settings)
        if shortfall and settings.strict:
            raise FallbackError(shortfall)
        self.notices = [f"{shortfall} The cell ran on the CPU."] if shortfall else []
        if MISSING:
            self.notices = [f"Nothing was dispatched: {MISSING}."]
        self.policy, self.quiet, self.depth, self.has_header = (
            settings.policy,
            chosen.quiet,
            depth,
            has_header,
        )
        self.leave = scopes.enter_cell(chosen.overrides)
        self.ledger = stats.open_ledger()
        self.started = time.perf_counter()

    def end(self) -> Summary:
        self.leave()
        stats.close_ledger(self.ledger)
        return Summary(self.policy, time.perf_counter() - self.started, self.ledger, self.notices)


class Cells:
    """Follows IPython's events, and is the AST transformer."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.every_cell: str | None = None
        """The options of `%dispatch on`."""
        self.listeners: list[Any] = []
        """Called with no arguments when a dispatched cell has ended."""
        self.local = threading.local()  # a front end may run code on other threads meanwhile

    @property
    def runs(self) -> list[Run]:
        runs: list[Run] = vars(self.local).setdefault("runs", [])
        return runs

    @property
    def depth(self) -> int:
        """How many cells are running, one inside another, as under `%%capture`."""
        depth: int = getattr(self.local, "depth", 0)
        return depth

    def pre_execute(self) -> None:
        self.local.depth = self.depth + 1
        self.local.is_users = False

    def pre_run_cell(self, info: object) -> None:
        self.local.is_users = True  # not a front end's silent request

    def post_execute(self) -> None:
        while self.runs and self.runs[-1].depth >= self.depth:
            self.end()
        self.local.depth = max(0, self.depth - 1)
        self.local.is_users = False

    def begin(self, line: str, has_header: bool = True) -> None:
        chosen = options.parse(line)
        if self.runs and self.runs[-1].has_header:
            chosen.quiet = True  # the outer cell's summary has this one's work too
        self.runs.append(Run(chosen, self.depth, has_header))

    def end(self) -> None:
        run = self.runs.pop()
        if not MISSING:
            from nbdispatch.rewrite.cells import run_ends

            run.notices += run_ends(is_outermost=not self.runs)
        summary = run.end()
        if summary.is_alarming or (
            not run.quiet and (run.has_header or any(key.op for key in run.ledger.rows))
        ):
            display(summary)
        for listener in list(self.listeners):
            listener()

    def visit(self, tree: ast.AST) -> ast.AST:
        """Sees each cell, and the code that `%time` and `%timeit` are about to run."""
        if not isinstance(tree, ast.Module):
            return tree
        starts_cell, self.local.is_users = getattr(self.local, "is_users", False), False
        line = header.take_markers(tree.body)
        has_header = line is not None
        if not has_header and starts_cell and not self.runs and not _only_configures(tree.body):
            line = self.every_cell
        if line is not None:
            try:
                self.begin(line, has_header)
            except (UsageError, FallbackError):
                return ast.parse(header.magic_call(line))
        if self.runs and not MISSING:
            from nbdispatch.rewrite.cells import rewrite_cell

            tree.body = rewrite_cell(
                tree.body, self.shell.ast_node_interactivity if has_header or starts_cell else "last_expr"
            )
        return tree


def _only_configures(statements: list[ast.stmt]) -> bool:
    """So that `%dispatch off` works even where the options of `%dispatch on` no longer do."""
    match statements:
        case [
            ast.Expr(
                ast.Call(
                    ast.Attribute(attr="run_line_magic"),
                    [ast.Constant("dispatch" | "config" | "unload_ext" | "reload_ext"), _],
                )
            ),
            *_,
        ]:
            return all(
                isinstance(statement, ast.Expr) and _only_configures([statement])
                for statement in statements[1:]
            )
    return False
