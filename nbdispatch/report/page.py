"""A summary as one HTML file that needs no other."""

import os
import re
from html import escape
from pathlib import Path

from nbdispatch.program import files

_START = re.compile(
    rb'<!DOCTYPE html>\s+<html lang="en"><head><meta charset="utf-8"><title>[^<]*</title></head>\s+'
    rb'<body[^>]*><h2>[^<]*</h2>\s+<div class="[^"]*\bnbdispatch-summary">'
)
"""Of every report, whichever release wrote it."""
_LONGEST_START = 1 << 24


def check_path(path: Path) -> None:
    """Raises OSError unless a report can go there and would replace nothing but an earlier one."""
    if path.exists() and not _is_report(path):
        raise FileExistsError(None, "it exists, and is not an earlier report")
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise FileNotFoundError(None, "its folder does not exist")
    if not all(os.access(place, os.W_OK) for place in (folder, path) if place.exists()):
        raise PermissionError(None, "it is not writable")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_START.match(file.read(_LONGEST_START)))


def write_page(path: Path, title: str, summary_html: str) -> None:
    opened = summary_html.replace("<details>", "<details open>")
    page = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f"<title>{escape(title)}</title></head>\n"
        '<body style="font-family:system-ui,sans-serif;max-width:70em;margin:2em auto;padding:0 1em">'
        f"<h2>{escape(title)}</h2>\n{opened}\n</body></html>\n"
    )
    check_path(path)
    files.write_text(path, page.encode(errors="replace").decode())  # a file's name need not be UTF-8
