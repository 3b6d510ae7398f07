"""Short programs kept as text. In each file a line `## name` starts the next, after a shared opening."""

import re
import textwrap
from pathlib import Path


def read(name):
    opening, *parts = re.split(r"^## (.*)\n", (Path(__file__).parent / f"{name}.txt").read_text(), flags=re.M)
    return {title: opening + body for title, body in zip(parts[::2], parts[1::2], strict=True)}


def in_function(source):
    return f"def main():\n{textwrap.indent(source, '    ')}\n    return locals()\nresult = main()\n"
