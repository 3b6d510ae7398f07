"""The panel and the report in a real JupyterLab."""

import pytest

from tests.notebook.browser.sources import START, UNTIL_TOLD, WORK

PANEL = f"{START}\n%dispatch panel"
DRAWING = UNTIL_TOLD.replace(
    "import os", "import matplotlib.pyplot as plt\nplt.figure()\nimport threading, os"
)
DRAWING += "\nt = threading.Thread(target=print, args=('figures', plt.get_fignums())); t.start(); t.join()"


@pytest.fixture
def panel(lab):
    lab.open(PANEL, WORK, DRAWING, WORK)
    lab.run(0)
    return lab.output(0)


def press(panel, label):
    panel.get_by_role("button", name=label, exact=True).click()


def test_a_click_changes_the_next_cells_backend(lab, panel, expect):
    for policy, other in (("numpy", "fused"), ("fused", "numpy")):
        press(panel, policy)
        expect(panel.get_by_role("status")).to_contain_text(f"runs under {policy}")
        lab.run(1)
        assert lab.backends(1) == {policy}
        expect(lab.summary(1)).not_to_contain_text(other)
    lab.summary(1).press("Enter")
    expect(lab.output(1).get_by_role("row").filter(has_text="np.exp(a) * 2")).to_be_visible()


def test_everything_answers_while_a_cell_runs_and_others_are_queued(lab, panel, expect):
    chart, status = panel.locator(".live-chart"), panel.get_by_role("status")
    panel.get_by_role("tab", name="Rules").click()
    for index in (2, 1, 3):
        lab.start(index)
    expect(status).to_have_text("Running under auto.")
    panel.get_by_role("tab", name="Registry").click()
    panel.get_by_placeholder("Search ops").press_sequentially("cumsum")
    expect(panel.locator(".signature")).to_contain_text("cumsum(a")
    panel.get_by_role("tab", name="Live").click()
    expect(chart).to_contain_text("exp")
    expect(chart).not_to_have_text(chart.text_content())
    expect(chart.locator("svg path").first).to_be_visible()
    press(panel, "calls")
    expect(chart).to_contain_text("Calls per op")
    for kind, start in (("CSV", b"op,backend,"), ("PNG", b"\x89PNG")):
        press(panel, kind)
        link = panel.get_by_role("link", name=f"Download nbdispatch-stats.{kind.lower()}")
        expect(link).to_have_css("text-decoration-line", "underline")
        with lab.page.expect_download() as download:
            link.click()
        assert download.value.path().read_bytes().startswith(start)

    expect(chart).not_to_contain_text("numpy")
    for policy in ("fused", "numpy"):
        press(panel, policy)
        expect(status).to_have_text(f"Running under {policy}.")
    expect(chart).to_contain_text("numpy")
    lab.page.wait_for_function(
        "jupyterapp.shell.currentWidget.sessionContext.session.kernel.status == 'busy'"
    )
    assert all(map(lab.is_running, (1, 2, 3)))
    lab.stop()
    assert [lab.backends(index) for index in (2, 1, 3)] == [{"fused", "numpy"}, {"numpy"}, {"numpy"}]
    expect(lab.output(2)).to_contain_text("figures [1]")  # the clicks took neither its figure nor its output


def test_a_kernel_that_holds_clicks_says_so_and_a_restart_leaves_one_line(lab, expect):
    def added_text(locator, where):
        return locator.evaluate(f"node => getComputedStyle(node, '::{where}').content")

    lab.open(PANEL, UNTIL_TOLD, kernel="in-turn")
    lab.run(0)
    panel = lab.output(0).locator(".nbdispatch-panel")
    status = panel.locator(".status .widget-html-content")
    panel.get_by_role("tab", name="Rules").click()
    lab.start(1)
    expect(status).to_contain_text("takes clicks only when the running and queued cells have ended")
    panel.get_by_role("tab", name="Live").click()
    expect(panel.locator(".live-chart").get_by_text("exp")).to_be_visible()
    press(panel, "numpy")
    expect(panel.get_by_role("button", name="numpy")).to_have_css("outline-style", "dashed")
    assert "has not taken this click" in added_text(status, "after")
    lab.stop()
    expect(status).to_contain_text("runs under numpy")
    assert lab.backends(1) == {"fused"} and added_text(status, "after") == "none"

    lab.restart()
    expect(status).to_be_hidden()
    assert "Run the cell again" in added_text(panel, "before") and not panel.inner_text().strip()


def test_searching_shows_a_signature_and_a_pin_takes_effect(lab, panel, expect):
    panel.get_by_role("tab", name="Registry").click()
    panel.get_by_placeholder("Search ops").fill("cumsum")
    expect(panel.locator(".signature")).to_contain_text("cumsum(a, axis=None, dtype=None")
    lab.run(1)
    assert lab.backends(1) == {"fused"}
    panel.get_by_placeholder("Search ops").fill("exp")
    expect(panel.locator(".signature")).to_contain_text("exp(x")
    panel.get_by_label("Pin to").select_option("numpy")
    expect(panel).to_contain_text("exp is pinned to")
    lab.run(1)
    expect(lab.output(1)).to_contain_text("exp: the op is pinned")
    assert lab.backends(1) == {"numpy", "fused"}


def test_a_recorded_program_appears(lab, panel, expect):
    panel.get_by_role("tab", name="Programs").click()
    panel.get_by_label("Record cells").check()
    expect(panel).to_contain_text("Recording is on")
    lab.run(1)
    program = panel.locator(".program")
    expect(program).to_contain_text("exp(a)")
    for view, text in (
        ("dataflow", "exp, multiply, add"),
        ("kernel", "__global__"),
        ("Python", "def program(a)"),
    ):
        press(panel, view)
        expect(program).to_contain_text(text)


def test_source_stays_text_in_the_page(lab, expect):
    line = "b = a * 2  # from $5 to $6 <img src=x>"
    lab.open(START, f"%%dispatch\n{line}")
    lab.run(0, 1)
    lab.summary(1).click()
    expect(lab.output(1).get_by_role("cell", name=line)).to_be_visible()
    expect(lab.output(1).locator("img, mjx-container")).to_have_count(0)
