"""Tab completion for the words after `%dispatch` and `%%dispatch`."""

import re

from IPython.core.completer import CompletionContext, SimpleCompletion, SimpleMatcherResult, context_matcher

from nbdispatch.notebook.magics import COMMANDS
from nbdispatch.notebook.options import OPTIONS
from nbdispatch.runtime.policies import NAMES

_LINE = re.compile(r"\s*(%%?)dispatch\s+((?:\S+\s+)*)(\S*)", re.IGNORECASE)


@context_matcher(identifier="nbdispatch")  # type: ignore[untyped-decorator, unused-ignore]
def complete(context: CompletionContext) -> SimpleMatcherResult:
    if not (match := _LINE.fullmatch(context.text_until_cursor)):
        return {"completions": []}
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
    # IPython replaces only the token, which starts after the last dash.
    kept = len(fragment) - len(context.token)
    found = [
        SimpleCompletion(word[kept:], type="param") for word in words if word.startswith(fragment.lower())
    ]
    return {"completions": found, "suppress": True}
