"""Runs as one file that needs no other: HTML or JSON, by its ending."""

import json
import os
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from nbdispatch.program import files

if TYPE_CHECKING:  # the command line checks a path before NumPy may be imported
    from nbdispatch.report.summary import Summary

FORMAT = "nbdispatch report"
_START = re.compile(
    rb'<!DOCTYPE html>\s+<html lang="en"><head><meta charset="utf-8"><title>[^<]*</title></head>\s+'
    rb'<body[^>]*><h2>[^<]*</h2>\s+<div class="[^"]*\bnbdispatch-summary">'
    rb'|\{\s+"format": "' + FORMAT.encode() + b'",'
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


def _page(title: str, summaries: Sequence["Summary"], facts: dict[str, object]) -> str:
    from nbdispatch.report.style import CLASSES, STYLE, hint

    body = hint("; ".join(f"{name}: {value}" for name, value in facts.items()))
    for summary in summaries:
        body += f"<h3>Cell [{summary.run.number}]</h3>" * (summary.run.number is not None)
        body += summary.markup().replace("<details>", "<details open>")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f"<title>{escape(title)}</title></head>\n"
        '<body style="font-family:system-ui,sans-serif;max-width:70em;margin:2em auto;padding:0 1em">'
        f'<h2>{escape(title)}</h2>\n<div class="{" ".join(CLASSES)} nbdispatch-summary">{STYLE}{body}</div>\n'
        "</body></html>\n"
    )


def _data(title: str, summaries: Sequence["Summary"], facts: dict[str, object]) -> str:
    from nbdispatch.runtime.stats.ledgers import merged

    runs = [
        {
            "cell": summary.run.number,
            "policy": summary.policy,
            "seconds": summary.seconds,
            "lines": summary.run.records(),
            "ops": [row.record() for row in merged(summary.run.ledger.rows.values())],
            "notes": summary.notices + summary.advice,
        }
        for summary in summaries
    ]
    return (
        json.dumps({"format": FORMAT, "version": 1, "title": title, **facts, "runs": runs}, indent=1) + "\n"
    )


def write_report(path: Path, title: str, summaries: Sequence["Summary"], facts: dict[str, object]) -> None:
    """`facts` are those of the machine. Raises OSError."""
    text = (_data if path.suffix.lower() == ".json" else _page)(title, summaries, facts)
    check_path(path)
    files.write_text(path, text.encode(errors="replace").decode())  # a file's name need not be UTF-8
