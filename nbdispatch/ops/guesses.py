"""What a mistyped name may have meant."""

import difflib
from collections.abc import Iterable

_OTHER_NAMES = {"cpu": ("fused",), "cuda": ("gpu", "cupy"), "cupy": ("gpu",), "gpu": ("gpu", "cupy")}
"""For policies and backends, with or without a device's number. Spelling would take cpu for gpu."""


def nearest(word: object, valid: Iterable[str]) -> str:
    """Empty if nothing is near."""
    text, names = str(word)[:80].lower(), {name.lower(): name for name in valid}
    meant = [name for name in _OTHER_NAMES.get(text.partition(":")[0], ()) if name in names]
    return next((names[name] for name in meant or difflib.get_close_matches(text, names, n=1)), "")


def did_you_mean(word: object, valid: Iterable[str], otherwise: str = "") -> str:
    return f"; did you mean {guess!r}?" if (guess := nearest(word, valid)) else otherwise
