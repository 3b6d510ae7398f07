"""The style sheet of the reports. Greys are translucent and text is the page's, so any theme works."""

from functools import lru_cache
from html import escape

from nbdispatch.report.units import shortened

_RULES = """
.nbd{font-size:13px;line-height:1.45;font-family:var(--jp-ui-font-family,system-ui,sans-serif)}
.nbd summary{cursor:pointer;display:list-item}
.nbd .line{white-space:nowrap;overflow:hidden;text-overflow:ellipsis}
.nbd .line>span{margin-left:1em}
.nbd .dim{opacity:.72}
.nbd .scroll{overflow-x:auto}
.nbd.nbd table{margin:6px 0;border-collapse:collapse;table-layout:auto;font-size:12px;color:inherit}
.nbd.nbd table tr,.nbd.nbd table tbody tr:hover{background:none}
.nbd.nbd table :is(td,th){padding:1px 8px;text-align:left;vertical-align:top;max-width:none}
.nbd.nbd table th{border-bottom:1px solid #8886}
.nbd.nbd table .n{text-align:right;white-space:nowrap}
.nbd.nbd table .w{white-space:nowrap}
.nbd.nbd table .code{font-family:var(--jp-code-font-family,monospace);white-space:pre-wrap;min-width:24em}
.nbd.nbd table .why{min-width:16em}
.nbd.nbd table .work{background:#8881;border-top:1px solid #8882}
.nbd .meter{display:inline-flex;width:64px;height:9px;background:#8883;overflow:hidden}
.nbdispatch-comparison .meter{width:min(260px,25vw);height:11px;background:none}
.nbd .tip{margin:4px 0;padding:3px 8px;border-left:3px solid #888;background:#8881;overflow-wrap:anywhere}
"""
STYLE = f"<style>{_RULES.replace(chr(10), '')}</style>"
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


def styled(html: str, name: str = "") -> str:
    return f'<div class="{" ".join(CLASSES)} {name}">{STYLE}{html}</div>'
