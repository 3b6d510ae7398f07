"""A summary as one HTML file that needs no other."""

from html import escape

from nbdispatch.report.summary import Summary


def page(title: str, summary: Summary) -> str:
    opened = summary._repr_html_().replace("<details>", "<details open>")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f"<title>{escape(title)}</title></head>\n"
        '<body style="font-family:system-ui,sans-serif;max-width:70em;margin:2em auto;padding:0 1em">'
        f"<h2>{escape(title)}</h2>\n{opened}\n</body></html>\n"
    )
