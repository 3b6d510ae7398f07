"""File > Save and Export Notebook As > HTML, which sanitizes unless told otherwise."""

import re

from tests.notebook.browser.sources import START, WORK


def test_the_summary_survives_the_default_export(lab, expect):
    lab.open(START, WORK)
    lab.run(0, 1)
    expect(lab.output(1)).to_contain_text("fused")
    lab.current("await panel.context.save()")
    lab.current("jupyterapp.commands.execute('notebook:export-to-format', {format: 'html'})")
    dialog = lab.page.get_by_role("dialog")
    expect(dialog.get_by_label("Sanitize")).to_be_checked()
    with lab.page.expect_download() as download:
        dialog.get_by_role("button", name="Ok").click()

    with lab.page.context.new_page() as page:
        page.route("**/*", lambda route: route.abort())  # the export asks a CDN for its scripts
        page.set_content(download.value.path().read_text())
        summary = page.locator(".jp-OutputArea").last
        text = summary.inner_text()
        assert not re.search(r"</?[a-z]+[ >]|[{}]", text), text
        assert re.search(r"dispatch\s+auto", text), text
        line = summary.get_by_role("row").filter(has_text=re.compile(r"np\.exp\(a\)\s\*\s2"))
        assert line.is_visible() and re.search(r"\d\s[µm]?s\b", line.inner_text()), text
        assert "fused" in line.inner_text(), text
