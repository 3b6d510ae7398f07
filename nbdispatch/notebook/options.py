"""The words after `%%dispatch` and `%dispatch on`."""

import re
from dataclasses import replace

from nbdispatch.api.options import OF_A_CELL, OptionError, Options, Parser, check_combination
from nbdispatch.runtime.policy.policies import find_policy
from nbdispatch.runtime.policy.settings import Settings

HELP_OPTIONS = {"--help", "-h"}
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


def applied(options: Options, settings: Settings) -> Settings:
    """Some options are wrong only together with the policy, which may be the current one."""
    try:
        settings = replace(settings, **options.overrides)
    except ValueError as error:
        raise OptionError(error) from None
    check_combination(settings.policy, settings.strict, settings.simulate)
    return settings
