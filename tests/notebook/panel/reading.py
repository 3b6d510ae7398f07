"""Read HTML and widgets as a user would."""

from html.parser import HTMLParser

import ipywidgets

HOSTILE = "<img src=x onerror=alert(1)> $a_$ &amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.rows, self.text, self.in_cell = set(), [], "", False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.cdata_elem is None:
            self.text += data.replace("\xa0", " ")
            if self.in_cell:
                self.rows[-1][-1] += data.replace("\xa0", " ")


def walk(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from walk(child)


def find(widget, label):
    """By its description, its placeholder or one of its options."""

    def labels(candidate):
        names = getattr(candidate, "description", None), getattr(candidate, "placeholder", None)
        return *names, *getattr(candidate, "_options_labels", ())

    return next(candidate for candidate in walk(widget) if label in labels(candidate))


def pick(widget, label):
    find(widget, label).label = label


def html_of(widget):
    return "".join(part.value for part in walk(widget) if isinstance(part, ipywidgets.HTML))


def text_of(widget):
    return Page(html_of(widget)).text


def tab(panel, title):
    [tabs] = [widget for widget in walk(panel) if isinstance(widget, ipywidgets.Tab)]
    tabs.selected_index = [tabs.get_title(index) for index in range(len(tabs.children))].index(title)
    return tabs.children[tabs.selected_index]
