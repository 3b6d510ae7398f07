"""Source without its strings and comments, which is where people keep keys and passwords."""

import io
import tokenize
from contextlib import suppress
from functools import lru_cache

_HIDDEN = '"\N{HORIZONTAL ELLIPSIS}"'
_CODE = (tokenize.NAME, tokenize.NUMBER, tokenize.OP)


@lru_cache(maxsize=16)
def redacted(source: str) -> list[str]:
    """The lines keep their numbers. They are built from tokens, so any that are not Python stay empty."""
    written = source.split("\n")
    lines = [""] * len(written)
    depth, end = 0, (0, 0)
    with suppress(SyntaxError, tokenize.TokenError, ValueError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            kind, (number, column) = tokenize.tok_name[token.type], token.start
            if kind == "ERRORTOKEN" and token.string in ("'", '"'):  # what follows would pass for code
                break
            if not depth and (token.type in _CODE or kind.endswith(("STRING", "STRING_START"))):
                line = written[number - 1]
                indent = line.removesuffix(line.lstrip())
                gap = " " * (column > end[1] and number == end[0]) if lines[number - 1] else indent
                lines[number - 1] += gap + (token.string if token.type in _CODE else _HIDDEN)
            # From Python 3.12, an f-string is many tokens.
            depth += kind.endswith("STRING_START") - kind.endswith("STRING_END")
            end = token.end
    return lines
