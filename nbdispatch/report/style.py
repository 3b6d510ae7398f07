"""The look of the reports. Greys are translucent and text is the page's, so any theme works."""

import re
from functools import lru_cache
from html import escape

from nbdispatch.report.units import shortened

_ROOT = "font-size:13px;line-height:1.45;font-family:var(--jp-ui-font-family,system-ui,sans-serif)"
_CELL = "padding:1px 6px;text-align:left;vertical-align:top;max-width:none"
_BY_TAG = {
    "table": "margin:6px 0;border-collapse:collapse;table-layout:auto;font-size:12px;color:inherit",
    "tr": "background:none",
    "td": _CELL,
    "th": f"{_CELL};font-weight:bold;border-bottom:1px solid #8886",
    "summary": "cursor:pointer",
}
_BY_CLASS = {
    "dim": "opacity:.72",
    "scroll": "overflow-x:auto",
    "n": "text-align:right;white-space:nowrap",
    "w": "white-space:nowrap",
    "source": "margin:0;background:none;font-size:inherit;white-space:pre-wrap;overflow-wrap:anywhere",
    "why": "min-width:12em",
    "work": "background:#8881;border-top:1px solid #8882",
    "meter": "display:inline-flex;width:64px;height:9px;background:#8883;overflow:hidden",
    "wide": "width:min(260px,25vw);height:11px;background:none",
    "tip": "margin:4px 0;padding:3px 8px;border-left:3px solid #888;background:#8881;overflow-wrap:anywhere",
}
STYLE = (
    f"<style>.nbd{{{_ROOT}}}.nbd summary{{display:list-item}}"
    + "".join(f".nbd.nbd.nbd {tag}{{{rules}}}" for tag, rules in _BY_TAG.items())
    + "".join(f".nbd.nbd.nbd .{name}{{{rules}}}" for name, rules in _BY_CLASS.items())
    + "</style>"
)
"""For the panel and for pages of our own."""
CLASSES = ("nbd", "tex2jax_ignore", "mathjax_ignore")
"""The last two keep MathJax from reading the text between two dollar signs as a formula."""
LONGEST_TEXT = 200


@lru_cache(maxsize=512)
def label(text: str) -> str:
    """As markup, a text that comes up again and again, such as an op's name or a reason."""
    return escape(shortened(text, LONGEST_TEXT), quote=False)


def hint(text: str) -> str:
    return f'<div class="dim">{escape(text, quote=False)}</div>'


def tip(text: str) -> str:
    return f'<div class="tip">{escape(text, quote=False)}</div>'


def dashboard_link(address: str | None) -> str:
    """Nothing, unless the address is a web page's or a path on this server."""
    if address and address.startswith(("http://", "https://", "/")):
        return f'<a href="{escape(address)}" target="_blank" rel="noopener">dashboard</a>'
    return ""


# JupyterLab's export shows `style`, `details`, `th` and most other tags as text, and drops these attributes.
# So does every sanitizer that drops the script, which leaves a section open where it could not be opened.
_TOGGLE = (
    ' role="button" tabindex="0" aria-expanded="false"'
    ' onkeydown="if(event.key==\'Enter\')this.click()" onclick="'
    "if(event.target.href)return;let s=this.nextSibling.style,o=!!s.contentVisibility;"
    "s.contentVisibility=o?'':'hidden';this.ariaExpanded=o;this.firstChild.textContent=o?'▾ ':'▸ '\""
)
_PLAIN_TAGS = {"th": "td", "details": "div", "summary": "div"}
_WHOLE = {
    **dict.fromkeys(["<thead>", "</thead>", "<tbody>", "</tbody>"], ""),
    "</th>": "</td>",
    "</summary>": '</div><div style="content-visibility:hidden">',
    "</details>": "</div></div>",
}
_TAG = re.compile(
    r"<(?:/?t(?:h|head|body)|/summary|/details|t[dr]|table|details|summary|[a-z]+ class=[^>]*)>"
)
_PARTS = re.compile(r'<(\w+)(?: class="([^"]*)")?(?: style="([^"]*)")?(.*)>', re.DOTALL)


@lru_cache(maxsize=512)
def _inlined(tag: str) -> str:
    if tag in _WHOLE or not (parts := _PARTS.fullmatch(tag)):
        return _WHOLE.get(tag, tag)
    name, classes, own, rest = parts.groups("")
    rules = ";".join(filter(None, [_BY_TAG.get(name), *map(_BY_CLASS.get, classes.split()), own]))
    style = ";".join(dict((rule.partition(":")[0], rule) for rule in rules.split(";")).values())
    opening = f"<{_PLAIN_TAGS.get(name, name)}" + f' style="{style}"' * bool(style) + rest
    return f"{opening}{_TOGGLE}><span>▸ </span>" if name == "summary" else f"{opening}>"


def styled(html: str, name: str = "") -> str:
    """For a cell's output, in the tags that every front end and export keeps."""
    plain = _TAG.sub(lambda match: _inlined(match[0]), html)
    return f'<div class="{" ".join(CLASSES)} {name}" style="{_ROOT}">{plain}</div>'
