"""The options of `%%dispatch` and of the command line, which reads them before it may import NumPy."""

import argparse
import keyword
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nbdispatch.ops.guesses import nearest
from nbdispatch.runtime.policy.names import NEVER_FALL_BACK, policies


class OptionError(Exception):
    """No ValueError, so that argparse lets it pass."""


def _count(word: str) -> int:
    """As people write them: 100000, 100_000, 100,000 or 1e5."""
    number = float(word.replace(",", "") if re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", word) else word)
    if number < 0 or not number.is_integer():
        raise ValueError(word)
    return int(number)


def _variable(word: str) -> str:
    if not word.isidentifier() or keyword.iskeyword(word):
        raise ValueError(word)
    return unicodedata.normalize("NFKC", word)  # as Python does


class Option(NamedTuple):
    help: str
    metavar: str = ""
    """Empty for a switch."""
    takes: str = "no value"
    convert: Callable[[str], object] = str


_SHARED = {
    "--quiet": Option("show no summary"),
    "--min-size": Option(
        "leave arrays of under N elements to NumPy", "N", "a whole number of elements, such as 1e5", _count
    ),
    "--no-fuse": Option("run one op at a time, with no fused kernels"),
    "--no-compile": Option("leave Python loops to the interpreter"),
    "--strict": Option("fail if the policy's first backend is missing or cannot run an op"),
    "--simulate": Option("run the policy gpu on a simulated device: placement and copies, no GPU times"),
    "--verify": Option("run each accelerated op on NumPy too, and report the first mismatch"),
}
OF_A_CELL = _SHARED | {
    "--record": Option(
        "keep the cell's program in the variable NAME", "NAME", "the name of a variable", _variable
    ),
    "--compare": Option("time the cell's array work under every available policy"),
}
OF_A_SCRIPT = _SHARED | {
    "--policy": Option("one of {policies}; auto by default", "POLICY", "the name of a policy"),
    "--report": Option("write the full report there, even if the script fails", "FILE.html", "a file name"),
    "--threads": Option("the number of threads; one per CPU by default", "N", "a whole number", _count),
    "--largest-result": Option(
        "under dask, a larger result stays a Dask array", "BYTES", "a whole number, such as 1e9", _count
    ),
    "--info": Option("list the backends, and why any is missing"),
    "--version": Option("print the version"),
    "-m": Option("run a module, as python -m does"),
}


class Options(argparse.Namespace):
    """An attribute for each option of the table that was parsed."""

    policy: str | None = None
    threads: int | None = None

    @property
    def overrides(self) -> dict[str, Any]:
        """The settings that were given."""
        policy = "gpu" if self.simulate and self.policy is None else self.policy
        values = {"policy": policy, "threads": self.threads, "min_size": self.min_size}
        given = {name: value for name, value in values.items() if value is not None}
        given |= {name: True for name in ("strict", "simulate", "verify") if getattr(self, name)}
        return given | {name: False for name in ("fuse", "compile") if getattr(self, f"no_{name}")}


class Parser(argparse.ArgumentParser):
    def __init__(self, table: dict[str, Option], **details: Any) -> None:
        super().__init__(allow_abbrev=False, exit_on_error=False, **details)
        self.table = table
        for name, option in table.items():
            if option.metavar:
                convert = partial(self._convert, name)
                self.add_argument(name, help=option.help, metavar=option.metavar, type=convert)
            else:
                self.add_argument(name, help=option.help, action="store_true")

    def format_help(self) -> str:
        """Plugins are searched for only now."""
        for action in self._actions:
            action.help = action.help and action.help.replace("{policies}", ", ".join(policies()))
        return super().format_help()

    def _convert(self, name: str, word: str) -> object:
        try:
            return self.table[name].convert(word)
        except ValueError:
            raise OptionError(f"{name} takes {self.table[name].takes}, not {word[:40]!r}") from None

    def read(self, words: list[str]) -> tuple[Options, list[str]]:
        """The options, and the words that belong to none."""
        try:
            options, others = self.parse_known_args(words, Options())
        except argparse.ArgumentError as error:  # a value is missing, or a switch has one
            option = self.table.get(error.argument_name or "")
            raise OptionError(f"{error.argument_name} takes {option.takes}" if option else error) from None
        if unknown := next((word for word in others if word.startswith("-")), ""):
            raise OptionError(f"unknown option {unknown[:40]!r}{self._hint(unknown)}")
        return options, others

    def _hint(self, word: str) -> str:
        spellings = {name.lstrip("-"): name for name in (*self.table, "--help")} | {"q": "--quiet"}
        spellings |= {name: f"--policy {name}" if "--policy" in self.table else name for name in policies()}
        guess = spellings.get(nearest(word.lstrip("-"), spellings))
        hint = f"; did you mean {guess!r}?" if guess else "."
        return f"{hint} The options are {', '.join(self.table)}"


def check_combination(policy: str, strict: bool, simulate: bool) -> None:
    if strict and policy in NEVER_FALL_BACK:
        raise OptionError(f"--strict needs the policy fused, gpu or dask, and the policy is {policy}")
    if simulate and not policy.startswith("gpu"):
        raise OptionError(f"--simulate needs the policy gpu, and the policy is {policy}")
