"""Read a summary as a user would."""

import re

from tests.notebook.panel.reading import Page


class SummaryPage(Page):
    def __init__(self, html):
        super().__init__(re.sub("</pre>", "\0", html))

    def beside(self, source):
        """The line number, and what the report says about that line."""
        [row] = [row for row in self.rows if row[1:] and row[1].partition("\0")[0].strip() == source]
        return int(row[0]), " ".join([row[2], row[1].partition("\0")[2]]).strip()


def report(ran):
    [summary] = ran.summaries
    return SummaryPage(summary["text/html"])
