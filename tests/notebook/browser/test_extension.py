"""The JupyterLab extension."""

import re

import pytest

START = "%load_ext nbdispatch\nimport numpy as np\na = np.linspace(0, 1, 200_000)"
WORK = "%%dispatch\nb = np.exp(a) * 2 + 1"
IMPORTED = "import sys; sorted({'numpy', 'nbdispatch'} & {name for name in sys.modules if sys.modules[name]})"


def picker(lab):
    return lab.notebook.get_by_label("Dispatch policy")


def test_the_picker_sets_and_follows_the_policy(lab, expect):
    lab.open(IMPORTED, START, WORK, "%dispatch gpu:1", "import time; time.sleep(0.3); 1 / 0")
    expect(picker(lab)).to_contain_text("not loaded")
    lab.run(0)
    expect(lab.output(0)).to_contain_text("[]")
    picker(lab).select_option("numpy")
    expect(picker(lab)).not_to_contain_text("waiting")
    lab.run(1, 2)
    assert lab.backends(2) == {"numpy"}
    lab.run(3)
    expect(picker(lab)).to_have_value("gpu:1")
    lab.start(4)  # a cell that fails aborts the requests behind it
    picker(lab).select_option("fused")
    expect(picker(lab)).not_to_contain_text("waiting")
    expect(picker(lab)).to_have_value("fused")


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
    expect(lab.sidebar.locator(".live-chart")).to_contain_text("exp")

    lab.restart()
    expect(lab.sidebar).to_contain_text("Run %load_ext nbdispatch")
    lab.run(0)
    expect(lab.sidebar).to_contain_text("runs under auto")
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
