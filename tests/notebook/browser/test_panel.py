"""The panel and the report in a real JupyterLab."""

import pytest

START = "%load_ext nbdispatch\nimport numpy as np\na = np.linspace(0, 1, 200_000)\n%dispatch panel"
WORK = "%%dispatch\nb = np.exp(a) * 2 + 1"
UNTIL_TOLD = """%%dispatch
import os, time
while not os.path.exists("stop"):
    b = np.exp(a) * 2 + 1
    time.sleep(0.01)
os.remove("stop")"""


@pytest.fixture
def panel(lab):
    lab.open(START, WORK, UNTIL_TOLD)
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
        expect(lab.output(1).locator("summary").first).not_to_contain_text(other)
    lab.output(1).locator("summary").first.press("Enter")
    expect(lab.output(1).get_by_role("row").filter(has_text="np.exp(a) * 2")).to_be_visible()


def test_the_chart_moves_during_a_cell_and_a_click_waits_for_its_end(lab, panel, expect):
    chart = panel.locator(".live-chart")
    lab.start(2)
    expect(panel.get_by_role("status")).to_contain_text("Running under auto")
    expect(chart).to_contain_text("exp")
    for _ in range(3):
        expect(chart).not_to_have_text(chart.text_content())
    expect(chart.locator("svg path").first).to_be_visible()
    press(panel, "numpy")
    expect(lab.cell(2).locator(".jp-InputPrompt")).to_have_text("[*]:")
    (lab.folder / "stop").touch()
    expect(panel.get_by_role("status")).to_contain_text("runs under numpy")
    assert lab.backends(2) == {"fused"}
    press(panel, "CSV")
    with lab.page.expect_download() as download:
        panel.get_by_role("link", name="Download").click()
    assert "exp,fused," in download.value.path().read_text()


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
    lab.output(1).locator("summary").first.click()
    expect(lab.output(1).get_by_role("cell", name=line)).to_be_visible()
    expect(lab.output(1).locator("img, mjx-container")).to_have_count(0)
