"""Tab completion for the words after `%dispatch` and `%%dispatch`."""

import re
from collections.abc import Callable
from typing import Any

from IPython.core import completer

from nbdispatch.api.options import OF_A_CELL
from nbdispatch.notebook.magics import COMMANDS
from nbdispatch.runtime.policy.names import policies

_LINE = re.compile(r"\s*(%%?)dispatch\s+((?:\S+\s+)*)(\S*)", re.IGNORECASE)


def _completions(line: str, token: str) -> list[str] | None:
    """None on a line that is not ours."""
    if not (match := _LINE.fullmatch(line)):
        return None
    before, fragment = match[2].lower().split(), match[3]
    if match[1] == "%" and before[:1] != ["on"]:
        words: tuple[str, ...] = () if before else (*policies(), *COMMANDS)
    elif before and before[-1] in OF_A_CELL and OF_A_CELL[before[-1]].metavar:
        words = ()
    else:
        words = (
            *(() if set(before) & set(policies()) else policies()),
            *(option for option in OF_A_CELL if option not in before),
        )
    # IPython replaces only the token, which starts after the last dash.
    return [word[len(fragment) - len(token) :] for word in words if word.startswith(fragment.lower())]


def matcher_for(shell: Any) -> Callable[[Any], Any]:
    """For `magic_arg_matchers`, which alone can keep Python's names out of the list on every IPython."""

    def matcher(context: Any) -> Any:
        line = shell.Completer.text_until_cursor
        found = _completions(line, shell.Completer.splitter.split_line(line))
        if isinstance(context, str):  # before IPython 8.6
            return found or []
        completions = [completer.SimpleCompletion(word, type="param") for word in found or []]
        return {"completions": completions, "suppress": found is not None}

    vars(matcher).update(matcher_api_version=2, matcher_identifier="nbdispatch")
    return matcher
