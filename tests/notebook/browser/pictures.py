"""Retake the pictures in docs/images: `python -m tests.notebook.browser.pictures`."""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from tests.notebook.browser.lab import ROOT, running_lab

IMAGES = ROOT / "docs" / "images"
CELLS = (
    "%load_ext nbdispatch\nimport numpy as np\nu, v = np.random.rand(1000, 1000), np.zeros((1000, 1000))",
    """def step(u, v):
    lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    v[1:-1, 1:-1] += 0.4 * lap
    u += v""",
    """%%dispatch
for t in range(300):
    step(u, v)
    if t % 50 == 49:
        levels = np.unique(u)
energy = (u * u + v * v).sum()""",
    """%%dispatch --quiet --record waves
for t in range(50):
    step(u, v)
energy = (u * u + v * v).sum()
levels = np.unique(u)""",
)


def take_panel(lab):
    lab.open(*CELLS)
    lab.current("await panel.context.rename('waves.ipynb')")
    lab.run(0, 1)
    lab.command("nbdispatch:show-panel")
    handle = lab.page.locator("#jp-main-split-panel > .lm-SplitPanel-handle:visible").last.bounding_box()
    lab.page.mouse.move(handle["x"], 400)
    lab.page.mouse.down()
    lab.page.mouse.move(995, 400)
    lab.page.mouse.up()
    expect(lab.sidebar).to_contain_text("No array work yet")
    lab.run(2)
    lab.summary(2).click()
    expect(lab.sidebar).to_contain_text("The next %%dispatch cell")
    lab.cell(0).scroll_into_view_if_needed()
    lab.page.mouse.move(1200, 800)
    lab.page.screenshot(path=IMAGES / "panel.png")


def take_tabs(lab):
    def shot(expected):
        expect(lab.sidebar).to_contain_text(expected)
        return Image.open(io.BytesIO(lab.sidebar.screenshot()))

    lab.run(3)
    lab.theme("Dark")
    lab.sidebar.get_by_role("tab", name="Registry").click()
    lab.sidebar.get_by_placeholder("Search ops").fill("mean")
    shots = [shot("arithmetic mean")]
    lab.sidebar.get_by_role("tab", name="Programs").click()
    shots.append(shot("50 times"))
    lab.sidebar.get_by_role("button", name="dataflow").click()
    shots.append(shot("dashed arrow"))
    width, height = shots[0].size
    row = Image.new("RGB", (3 * width + 16, height), "#555")
    for index, picture in enumerate(shots):
        row.paste(picture, (index * (width + 8), 0))
    row.save(IMAGES / "tabs.png", optimize=True)


if __name__ == "__main__":
    size = {"width": 1440, "height": 850}
    with (
        tempfile.TemporaryDirectory() as home,
        running_lab(Path(home), shutil.which("chromium"), viewport=size) as lab,
    ):
        take_panel(lab)
        take_tabs(lab)
