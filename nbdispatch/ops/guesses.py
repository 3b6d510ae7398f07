"""What a mistyped name may have meant."""

import difflib
from collections.abc import Iterable


def nearest(word: object, valid: Iterable[str]) -> str:
    """Empty if nothing is valid."""
    return "".join(difflib.get_close_matches(str(word)[:80], list(valid), n=1, cutoff=0))


def did_you_mean(word: object, valid: Iterable[str]) -> str:
    return f"; did you mean {guess!r}?" if (guess := nearest(word, valid)) else ""
