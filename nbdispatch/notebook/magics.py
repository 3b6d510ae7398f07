"""`%dispatch`, `%%dispatch` and their configuration."""

import ast
import sys
from itertools import pairwise
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from IPython.display import display
from traitlets import Bool, Int, TraitError, Unicode, observe, validate

from nbdispatch.api.options import OF_A_CELL, OptionError
from nbdispatch.api.stats import reset_stats, stats
from nbdispatch.backends.dask.memory import set_largest_result
from nbdispatch.notebook import options
from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.cells import Cells
from nbdispatch.ops.guesses import did_you_mean, nearest
from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy.names import NAMES, policies
from nbdispatch.runtime.policy.settings import Settings

COMMANDS = {
    "on": ("[POLICY] [options]", "dispatch every cell, with no header"),
    "off": ("", "only cells with a header again"),
    "info": ("", "the settings, the backends, and why any is missing"),
    "stats": ("", "calls, time and bytes per op and backend"),
    "report": ("FILE", "write the cells' summaries as FILE.html or FILE.json"),
    "reset": ("", "forget the stats"),
    "ops": ("[PATTERN]", "the ops, and what each backend takes of them"),
    "program": ("[NAME]", "a recorded program; with no NAME, the latest"),
    "panel": ("", "settings, live charts, ops, programs and rules"),
    "help": ("", "this text"),
}
_CONFIGURABLE = ("policy", "threads", "min_size", "fuse", "compile")


def _help() -> str:
    lines = [
        "Run NumPy code on every core or on a GPU, with NumPy's answers.",
        "\nAs the first line of a cell::\n\n    %%dispatch [POLICY] [options]\n",
        *(f"    {f'{name} {option.metavar}':15}{option.help}" for name, option in OF_A_CELL.items()),
        "\nPolicies. With none named, the cell uses the current one, at first auto. gpu:N names a device::\n",
        *(f"    {name:15}{purpose}" for name, purpose in policies().items()),
        f"\nOn a line of its own::\n\n    %dispatch {'POLICY':24}set the current policy",
        *(f"    %dispatch {f'{name} {words}':24}{effect}" for name, (words, effect) in COMMANDS.items()),
        "\n`%config DispatchMagics` lists the settings.",
    ]
    return "\n".join(lines)


def _limit(meaning: str) -> Any:
    return Int(None, allow_none=True, help=meaning).tag(config=True)


@magics_class
class DispatchMagics(Magics):
    """Run unchanged NumPy cells on every core or on a GPU."""

    policy = Unicode("auto", help=f"The current policy: {', '.join(NAMES)} or gpu:N.").tag(config=True)
    threads = _limit("The fused engine's threads. None for one per CPU.")
    min_size = _limit("Sites with fewer elements stay on NumPy. None for the policy's own limit.")
    fuse = Bool(True, help="Whether the ops of a site run as one kernel.").tag(config=True)
    compile = Bool(True, help="Whether hot Python loops are compiled.").tag(config=True)
    largest_result = _limit(
        "Under dask, a result of more bytes stays a Dask array. None for a quarter of the memory."
    )

    def __init__(self, shell: InteractiveShell, cells: Cells) -> None:
        self.cells = cells
        super().__init__(shell)
        self.follow_settings()

    @validate(*_CONFIGURABLE)
    def _check(self, proposal: Any) -> Any:
        name = proposal["trait"].name
        try:
            return getattr(Settings(**{name: proposal["value"]}), name)
        except (TypeError, ValueError) as error:
            raise TraitError(str(error)) from None

    @observe(*_CONFIGURABLE)
    def _apply(self, change: Any) -> None:
        scopes.change_current({change["name"]: change["new"]})

    @validate("largest_result")
    def _set_largest_result(self, proposal: Any) -> Any:
        try:
            set_largest_result(proposal["value"])
        except ValueError as error:
            raise TraitError(str(error)) from None
        return proposal["value"]

    def follow_settings(self) -> None:
        for name in _CONFIGURABLE:
            if (value := getattr(scopes.current(), name)) != getattr(self, name):
                setattr(self, name, value)

    def forget_config(self) -> None:
        """Or loading again would bring back values that later choices have replaced."""
        for name in _CONFIGURABLE:
            self.cells.shell.config.get(type(self).__name__, {}).pop(name, None)

    @no_var_expand
    @line_cell_magic
    def dispatch(self, line: str, cell: str | None = None) -> Any:
        __tracebackhide__ = True
        try:
            return self._command(line) if cell is None else self._run(line, cell)
        except options.HelpWanted:
            print(_help())
            if cell is not None:
                print("\nThe cell did not run.")
            return None
        except OptionError as error:
            raise UsageError(str(error)) from None

    dispatch.__doc__ = _help()

    def _command(self, line: str) -> None:
        command, *rest = options.words_of(line) or ["info"]
        command = command.lower()
        if command == "help" or options.HELP_OPTIONS & {command, *rest}:
            raise options.HelpWanted
        if command == "on":
            self._switch_on(" ".join(rest))
        elif command not in COMMANDS:
            self._set_policy(command, rest)
        elif command == "report":
            from nbdispatch.notebook.reports import write_report

            print(write_report(line.strip()[len(command) :].strip().strip("\"'")))
        elif command in ("ops", "program"):
            if rest[1:]:
                raise UsageError(f"%dispatch {command} takes one word after it, and got {len(rest)}")
            (self._show_ops if command == "ops" else self._show_program)("".join(rest).strip("\"'"))
        elif rest:
            raise UsageError(f"%dispatch {command} takes nothing after it, and got {rest[0][:40]!r}")
        elif command == "off":
            self.cells.every_cell = None
            scopes.notify()
        elif command == "info":
            from nbdispatch.report.machine import info_text

            print(info_text(scopes.current(), self.cells.every_cell))
        elif command == "stats":
            display(stats())
        elif command == "reset":
            reset_stats()
            scopes.notify()
        else:
            from nbdispatch.notebook.panel import shared_panel

            display(shared_panel())

    def _show_ops(self, pattern: str) -> None:
        from nbdispatch.notebook.ops import ops_table

        display(ops_table(pattern))

    def _show_program(self, name: str) -> None:
        from nbdispatch.api.programs import Program

        variables = {key: value for key, value in self.cells.shell.user_ns.items() if type(value) is Program}
        if not (programs := activity.programs | variables if name else activity.programs):
            raise UsageError("no program has been recorded; run a cell with `%%dispatch --record NAME`")
        if name and name not in programs:
            raise UsageError(f"{name[:40]!r} is no program{did_you_mean(name, programs)}")
        display(programs[name or next(reversed(programs))])

    def _set_policy(self, word: str, rest: list[str]) -> None:
        try:
            options.policy_named(word)
        except OptionError:
            guess = nearest(word, (*policies(), *COMMANDS))
            if guess not in policies() and not word.startswith("-") and f"--{word}" not in OF_A_CELL:
                hint = did_you_mean(word, COMMANDS, ". `%dispatch help` lists them")
                raise UsageError(f"unknown command or policy {word[:40]!r}{hint}") from None
        if rest or word.startswith("-"):
            words = " ".join([word, *rest])
            options.parse(words)
            raise UsageError(
                f"options go with a cell, as `%%dispatch {words}`, or with all, as `%dispatch on {words}`"
            )
        scopes.change_current({"policy": options.policy_named(word)})
        if why := scopes.current().shortfall():
            print(f"{why} Cells will run on the CPU.")
        if self.cells.leaves_code_out:
            print(f"This cell was not dispatched. For that, begin it with two % signs: `%%dispatch {word}`.")

    def _switch_on(self, line: str) -> None:
        """The policy becomes the current one, so that the panel can change it."""
        settings = options.applied(options.parse(line), scopes.current())
        scopes.change_current({"policy": settings.policy})
        if why := settings.shortfall():
            print(f"{why} Cells will run on the CPU.")
        self.cells.every_cell = " ".join(
            word
            for before, word in pairwise(["", *options.words_of(line)])
            if before == "--record" or word.lower().strip("\"'") != settings.policy.lower()
        )
        if self.cells.leaves_code_out:
            print("This cell was not dispatched: `%dispatch on` starts with the next one.")
        scopes.notify()

    def _run(self, line: str, cell: str) -> Any:
        """For `run_cell_magic`. A cell that starts with the header never gets here, unless it is wrong."""
        __tracebackhide__ = True
        shell: Any = self.cells.shell
        self.cells.begin(line, cell)
        outer = sys.exception()
        try:
            source = shell.transform_cell(cell)
            name = shell.compile.cache(source, shell.execution_count, raw_code=cell)
            body = shell.transform_ast(shell.compile.ast_parse(source, filename=name)).body
            last = body.pop().value if body and isinstance(body[-1], ast.Expr) else None
            namespaces = shell.user_global_ns, shell.user_ns
            for statement in body:
                exec(shell.compile(ast.Module([statement], []), name, "exec"), *namespaces)
            return last and eval(shell.compile(ast.Expression(last), name, "eval"), *namespaces)
        finally:
            self.cells.end(None if sys.exception() is outer else sys.exception())
