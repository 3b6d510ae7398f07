"""The words after `%%dispatch` and `%dispatch on`."""

import keyword
import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from IPython.core.error import UsageError

from nbdispatch.ops.guesses import nearest
from nbdispatch.runtime.policy.policies import NAMES, find_policy
from nbdispatch.runtime.policy.settings import Settings

_SWITCHES = {
    "--no-fuse": ("fuse", False),
    "--strict": ("strict", True),
    "--simulate": ("simulate", True),
    "--verify": ("verify", True),
}
OPTIONS = ("--quiet", "--min-size", *_SWITCHES, "--record", "--compare")
HELP = ("help", "--help", "-h")


class HelpWanted(UsageError):
    """Like a wrong word, a request for help keeps the cell from running."""


@dataclass
class Options:
    overrides: dict[str, Any] = field(default_factory=dict)
    quiet: bool = False
    record: str | None = None
    compare: bool = False


def words_of(line: str) -> list[str]:
    """Without any comment. A word processor's dashes count as typed ones."""
    text = re.sub("[\u2013\u2014]", "--", line.partition("#")[0])
    return re.sub(r"(--[\w-]+)\s*=", r"\1 ", text).split()


def policy_named(word: str) -> str:
    try:
        return find_policy(word.strip("\"'")).name
    except ValueError as error:
        if f"--{word.lower()}" in OPTIONS:
            raise UsageError(f"unknown policy {word!r}; did you mean '--{word.lower()}'?") from None
        raise UsageError(str(error)) from None


def _size(word: str) -> int:
    """As people write sizes: 100000, 100_000, 100,000 or 1e5."""
    if re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", word):
        word = word.replace(",", "")
    try:
        if float(word).is_integer():
            return Settings(min_size=int(float(word))).min_size or 0
    except ValueError:
        pass
    raise UsageError(f"--min-size takes a number of elements, such as 0 or 100000, not {word[:40]!r}")


def _variable(word: str) -> str:
    if not word.isidentifier() or keyword.iskeyword(word):
        given = f", not {word[:40]!r}" * bool(word)
        raise UsageError(f"--record takes the name of a variable, as in `--record program`{given}")
    return unicodedata.normalize("NFKC", word)  # as Python does


def _unknown_option(word: str) -> UsageError:
    spellings = {name.lstrip("-"): name for name in (*NAMES, *OPTIONS, "--help")} | {"q": "--quiet"}
    guess = spellings.get(nearest(word.lstrip("-"), spellings))
    hint = f"; did you mean {guess!r}?" if guess else "."
    return UsageError(f"unknown option {word[:40]!r}{hint} The options are {', '.join(OPTIONS)}")


def parse(line: str) -> Options:
    options = Options()
    words = iter(words_of(line))
    for word in words:
        lowered = word.lower()
        if lowered == "--quiet":
            options.quiet = True
        elif lowered == "--min-size":
            options.overrides["min_size"] = _size(next(words, ""))
        elif lowered == "--record":
            options.record = _variable(next(words, ""))
        elif lowered == "--compare":
            options.compare = True
        elif lowered in _SWITCHES:
            options.overrides.update([_SWITCHES[lowered]])
        elif lowered in HELP:
            raise HelpWanted
        elif word.startswith("-"):
            raise _unknown_option(word)
        elif (policy := policy_named(word)) != options.overrides.setdefault("policy", policy):
            raise UsageError(
                f"two policies are given, {options.overrides['policy']!r} and {policy!r}; keep one"
            )
    if options.overrides.get("simulate"):
        options.overrides.setdefault("policy", "gpu")
    return options


def check(settings: Settings) -> None:
    """For what is wrong only together with the policy, which may be the current one."""
    if settings.strict and settings.policy in ("auto", "numpy"):
        raise UsageError(f"--strict needs the policy fused, gpu or dask, and the policy is {settings.policy}")
    if settings.simulate and not settings.policy.startswith("gpu"):
        raise UsageError(f"--simulate needs the policy gpu, and the policy is {settings.policy}")
