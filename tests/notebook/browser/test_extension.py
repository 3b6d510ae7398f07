"""The JupyterLab extension."""

import re

import pytest

from tests.notebook.browser.sources import START, UNTIL_TOLD, WORK

IMPORTED = "import sys; sorted({'numpy', 'nbdispatch'} & {name for name in sys.modules if sys.modules[name]})"


def picker(lab):
    return lab.notebook.get_by_label("Dispatch policy")


def test_the_picker_sets_and_follows_the_policy(lab, expect):
    lab.open(
        IMPORTED,
        START,
        WORK,
        "%dispatch gpu:1",
        "import time; time.sleep(0.3); 1 / 0",
        "%unload_ext nbdispatch",
    )
    expect(picker(lab)).to_contain_text("not loaded")
    lab.run(0)
    expect(lab.output(0)).to_contain_text("[]")
    picker(lab).select_option("numpy")
    expect(picker(lab)).not_to_contain_text("waiting")
    lab.run(1, 2)
    assert lab.backends(2) == {"numpy"}
    lab.run(3)
    expect(picker(lab)).to_have_value("gpu:1")
    lab.run(5)
    expect(picker(lab)).to_contain_text("not loaded")
    lab.start(4)  # a cell that fails aborts the requests behind it
    picker(lab).select_option("fused")
    expect(picker(lab)).not_to_contain_text("waiting")
    expect(picker(lab)).to_have_value("fused")


def test_the_picker_and_the_sidebar_work_while_cells_are_queued(lab, expect):
    other = lab.open("1")
    busy = lab.open(START, UNTIL_TOLD, WORK)
    lab.current("jupyterapp.commands.execute('notebook:run-all-cells')")
    lab.command("nbdispatch:show-panel")
    chart = lab.sidebar.locator(".live-chart")
    expect(chart).to_contain_text("exp")
    lab.command("docmanager:open", path=other)
    expect(chart).to_be_hidden()
    lab.command("docmanager:open", path=busy)
    expect(chart).to_be_visible()
    expect(chart).not_to_have_text(chart.text_content())
    picker(lab).focus()
    picker(lab).select_option("numpy")
    expect(lab.sidebar).to_contain_text("Running under numpy")
    expect(picker(lab)).not_to_contain_text("waiting")
    assert lab.is_running(1) and lab.is_running(2)
    lab.stop()
    assert lab.backends(2) == {"numpy"}
    lab.page.keyboard.press("Shift+Enter")
    expect(lab.notebook.locator(".jp-InputPrompt", has_text="[4]")).to_be_visible()


def test_the_sidebar_follows_the_notebook_and_survives_a_restart(lab, expect):
    first = lab.open(START, WORK)
    lab.command("nbdispatch:show-panel")
    lab.sidebar.get_by_role("button", name="Load it now").click()
    lab.sidebar.get_by_role("button", name="fused").click()
    expect(picker(lab)).to_have_value("fused")
    lab.run(0, 1)
    expect(lab.sidebar.locator(".live-chart")).to_contain_text("exp")
    assert lab.sidebar.evaluate("node => node.scrollWidth <= node.clientWidth")

    lab.open(START)
    lab.run(0)
    expect(lab.sidebar).to_contain_text("No array work yet")
    lab.command("docmanager:open", path=first)
    expect(lab.sidebar.locator(".live-chart:visible")).to_contain_text("exp")

    lab.restart()
    expect(lab.sidebar).to_contain_text("Run %load_ext nbdispatch")
    lab.run(0)
    expect(lab.sidebar.locator("[role=status]:visible")).to_contain_text("runs under auto")
    picker(lab).select_option("numpy")
    expect(lab.sidebar).to_contain_text("runs under numpy")
    lab.run(1)
    assert lab.backends(1) == {"numpy"}


def test_palette_commands_add_and_remove_the_header(lab, expect):
    def choose(label):
        lab.command("apputils:activate-command-palette")
        lab.page.locator(".lm-CommandPalette-input").fill(label)
        lab.page.locator(".lm-CommandPalette-item", has_text=re.compile(label)).click()

    code, headed = "import numpy\nnumpy.ones(200_000) * 2 + 1", "# a remark\n%%Dispatch gpu --quiet\nx = 1"
    lab.open(code, headed)
    expect(picker(lab)).to_be_visible()
    choose("Add %%dispatch")
    assert lab.sources() == ["%load_ext nbdispatch", f"%%dispatch\n{code}", headed]
    expect(picker(lab)).to_have_value("auto")
    lab.run(1)
    assert "fused" in lab.backends(1)
    lab.command("notebook:select-all")
    choose("Remove %%dispatch")
    assert lab.sources() == ["%load_ext nbdispatch", code, "# a remark\nx = 1"]


def test_added_headers_follow_a_load_spare_locked_cells_and_undo_in_one_step(lab, expect):
    load = "%load_ext nbdispatch"
    cells = [load, "x = 1", "y = 2", "locked = 3", load, "z = 4"]
    lab.open(*cells)
    lab.current("""panel.model.cells.get(3).setMetadata('editable', false);
        await jupyterapp.commands.execute('notebook:change-cell-to-markdown')""")
    expect(picker(lab)).to_be_visible()
    headed = [load, load, "%%dispatch\nx = 1", "%%dispatch\ny = 2", "locked = 3", load, "%%dispatch\nz = 4"]
    for undo in ("notebook:undo-cell-action", "editmenu:undo"):
        lab.select(1)
        lab.command("notebook:select-all")
        lab.command("nbdispatch:add-header")
        assert lab.sources() == headed
        lab.command(undo)
        assert lab.sources() == cells
    lab.command("notebook:select-all")
    lab.command("nbdispatch:add-header")
    lab.command("notebook:select-all")
    lab.command("nbdispatch:remove-header")
    lab.command("notebook:undo-cell-action")
    assert lab.sources() == headed


@pytest.mark.parametrize("kernel", ["foreign", "bare"])
def test_other_kernels_are_left_alone(lab, expect, kernel):
    lab.open("import sys; hasattr(sys, 'last_value')", kernel=kernel)
    lab.current("""window.silent = 0;
        const { kernel } = panel.sessionContext.session;
        kernel.anyMessage.connect((_, {msg}) => window.silent += !!msg.content.silent)""")
    lab.command("nbdispatch:show-panel")
    lab.run(0, 0, 0)
    expect(lab.output(0)).to_contain_text("False")
    expect(lab.sidebar).to_contain_text("needs a running Python kernel")
    expect(picker(lab)).to_be_hidden()
    assert (lab.page.evaluate("silent") == 0) == (kernel == "foreign")
