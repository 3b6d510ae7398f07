"""The words after `%%dispatch` and `%dispatch on`."""

import re
from dataclasses import replace
from itertools import pairwise

from nbdispatch.api.options import OF_A_CELL, OptionError, Options, Parser, check_combination
from nbdispatch.runtime.policy.names import NEVER_FALL_BACK
from nbdispatch.runtime.policy.policies import find_policy
from nbdispatch.runtime.policy.settings import Settings

HELP_OPTIONS = {"--help", "-h"}
_OVERRULING = {"fuse": "--no-fuse", "compile": "--no-compile", "min_size": "--min-size"}
_parser = Parser(OF_A_CELL, prog="%%dispatch", add_help=False)


class HelpWanted(OptionError):
    """Like a wrong word, a request for help keeps the cell from running."""


def words_of(line: str) -> list[str]:
    """Without any comment, and with options in lower case. A word processor's dashes count as typed ones."""
    text = re.sub("[\u2013\u2014]", "--", line.partition("#")[0])
    words = re.sub(r"(--[\w-]+)\s*=", r"\1 ", text).split()
    return [word.lower() if word.startswith("-") else word for word in words]


def policy_named(word: str) -> str:
    try:
        return find_policy(word.strip("\"'")).name
    except ValueError as error:
        if f"--{word.lower()}" in OF_A_CELL:
            raise OptionError(f"unknown policy {word!r}; did you mean '--{word.lower()}'?") from None
        raise OptionError(error) from None


def parse(line: str) -> Options:
    words = words_of(line)
    if HELP_OPTIONS.intersection(words):
        raise HelpWanted
    options, others = _parser.read(words)
    if "help" in map(str.lower, others):
        raise HelpWanted
    for policy in map(policy_named, others):
        if options.policy not in (None, policy):
            raise OptionError(f"two policies are given, {options.policy!r} and {policy!r}; keep one")
        options.policy = policy
    return options


def giving_way(line: str, setting: str, policy: str) -> str:
    """Without the options that overrule a setting, or that do not go with the policy."""
    unwanted = {_OVERRULING.get(setting)}
    if setting == "policy":
        unwanted = {"--strict"} if policy in NEVER_FALL_BACK else set()
        unwanted |= set() if policy.startswith("gpu") else {"--simulate"}
    return " ".join(
        word
        for before, word in pairwise(["", *words_of(line)])
        if word not in unwanted and not (before in unwanted and OF_A_CELL[before].metavar)
    )


def applied(options: Options, settings: Settings) -> Settings:
    """Some options are wrong only together with the policy, which may be the current one."""
    try:
        settings = replace(settings, **options.overrides)
    except ValueError as error:
        raise OptionError(error) from None
    check_combination(settings.policy, settings.strict, settings.simulate)
    return settings
