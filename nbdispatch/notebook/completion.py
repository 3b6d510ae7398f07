"""Tab completion for the words after `%dispatch` and `%%dispatch`."""

import re
from typing import Any

from nbdispatch.notebook.magics import COMMANDS
from nbdispatch.notebook.options import OPTIONS
from nbdispatch.runtime.policies import NAMES

LINE = re.compile(r"\s*(%%?)dispatch\s+((?:\S+\s+)*)(\S*)$", re.IGNORECASE)


def complete(shell: object, event: Any) -> list[str]:
    """IPython's hook `complete_command`, for the lines that match `LINE`."""
    if not (match := LINE.match(event.text_until_cursor)):
        return []
    before, fragment = match[2].lower().split(), match[3]
    if match[1] == "%" and before[:1] != ["on"]:
        words: tuple[str, ...] = () if before else (*NAMES, *COMMANDS)
    elif before[-1:] in (["--record"], ["--min-size"]):
        words = ()
    else:
        words = (
            *(() if set(before) & set(NAMES) else NAMES),
            *(option for option in OPTIONS if option not in before),
        )
    # IPython replaces only the symbol, which may start after the last dash.
    kept = len(fragment) - len(event.symbol)
    return [word[kept:] for word in words if word.startswith(fragment.lower())]
