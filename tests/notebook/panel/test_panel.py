import base64
import itertools
import re
import threading

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch import reasons
from nbdispatch.notebook.choices import choose_setting
from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule
from nbdispatch.runtime.stats.ledgers import History, Span
from tests.devices import stood_in
from tests.notebook.panel.reading import HOSTILE, Page, find, html_of, pick, tab, text_of, walk
from tests.notebooks import calls, ops_on, rows

VIEW = "application/vnd.jupyter.widget-view+json"


def test_panels_magics_and_code_stay_in_step(notebook, panel):
    other = nd.panel()
    pick(panel, "numpy")
    assert nd.get_policy() == find(other, "auto").value == "numpy"
    notebook.run("%dispatch on fused")
    assert find(panel, "auto").value == "fused" and find(panel, "Every cell").value
    nd.set_policy("gpu:1", min_size=12_345, fuse=False)
    assert (find(panel, "auto").value, nd.get_policy()) == ("gpu", "gpu:1")
    assert find(other, "Minimum size").value == "12,345" and not find(other, "Fusion").value
    other.close()


def test_the_switches_change_the_next_cell(notebook, panel):
    pick(panel, "fused")
    find(panel, "Every cell").value = True
    notebook.run("b = np.exp(a)")
    pick(panel, "1,000,000")
    notebook.run("b = np.sin(a)")
    find(panel, "Every cell").value = find(panel, "Fusion").value = False
    notebook.run("b = np.cos(a)")
    assert (ops_on("fused"), ops_on("numpy"), scopes.current().fuse) == ({"exp"}, {"sin"}, False)


def test_an_unavailable_policy_says_why(panel):
    buttons, why = find(panel, "gpu"), scopes.Settings("gpu:99").shortfall()
    nd.set_policy("gpu:99")
    assert why in text_of(panel)
    assert buttons.icons[buttons.options.index("fused")] == ""


def test_a_gpu_is_shown_with_its_memory(panel):
    with stood_in():
        nd.set_policy("gpu")
        buttons = find(panel, "gpu")
        assert re.search(r"cupy: .* of .* free", text_of(panel)) and "No usable" not in text_of(panel)
        assert buttons.icons[buttons.index] == ""


@pytest.fixture
def click(notebook, panel):
    """Gives cells `click(label)`, which comes on another thread and returns what the panel then says."""

    def click(label):
        thread = threading.Thread(target=pick, args=(panel, label))
        thread.start()
        thread.join()
        return text_of(panel)

    notebook.names["click"] = click


@pytest.mark.usefixtures("click")
@pytest.mark.parametrize(
    ("header", "said", "backend"),
    [
        ("", "Running under numpy.", "numpy"),
        ("fused", "Running under fused. Cells that name no policy run under numpy.", "fused"),
        ("--strict", "Running under fused. When this cell ends: policy: numpy.", "fused"),
    ],
)
def test_a_click_in_a_running_cell(notebook, panel, header, said, backend):
    nd.set_policy("fused")
    notebook.run(f"%%dispatch {header}\nb = np.sin(a)\nsaid = click('numpy')\nb = np.exp(a)")
    assert f"{said} This kernel takes clicks only when" in notebook.names["said"]
    assert "sin" in ops_on("fused") and "exp" in ops_on(backend)
    assert nd.get_policy() == "numpy" and "runs under numpy" in text_of(panel)


@pytest.mark.usefixtures("click")
@pytest.mark.parametrize(("before", "after"), [("fused", "gpu"), ("gpu", "fused")])
def test_a_cell_neither_gains_nor_loses_a_device(notebook, before, after):
    with stood_in():
        nd.set_policy(before)
        notebook.run(f"%%dispatch\nsaid = click({after!r})\nduring = nd.get_policy()")
        assert f"When this cell ends: policy: {after}." in notebook.names["said"]
        assert (notebook.names["during"], nd.get_policy()) == (before, after)


@pytest.mark.usefixtures("click")
def test_the_status_says_that_a_compiled_loop_goes_on(notebook):
    said = notebook.run("%%dispatch --min-size 0\nfor k in range(9):\n    t = k * k\nclick('numpy')").result
    assert "Running under numpy. A loop that is compiled already stays so" in said


def test_clicks_at_any_moment_leave_the_results_alone(notebook):
    loop = """u, turn, total = a.copy(), 0, 0.0
while goes_on(turn):
    u[1:] += np.sin(u[:-1] * 2 + a[1:]) * 0.01 - u[1:] * 0.01
    for k in range(50):
        total += u[k] * 0.5
    turn += 1"""
    clicks = itertools.product((True, False), (0, None), ("numpy", "fused", "auto"))
    choices = [pair for values in clicks for pair in zip(("fuse", "min_size", "policy"), values, strict=True)]
    turns = threading.Semaphore(0)

    def click_about():
        for name, value in choices:
            turns.acquire(timeout=60)
            choose_setting(name, value)

    clicker = threading.Thread(target=click_about)
    notebook.names["goes_on"] = lambda turn: turns.release() or clicker.is_alive()
    clicker.start()
    notebook.run(f"%%dispatch\n{loop}")
    plain = {"np": np, "a": notebook.names["a"], "goes_on": lambda turn: turn < notebook.names["turn"]}
    exec(loop, plain)
    assert plain["u"].tobytes() == notebook.names["u"].tobytes() and plain["total"] == notebook.names["total"]
    assert "sin" in ops_on("fused") | ops_on("numpy")


def test_the_status_follows_a_change_inside_a_cell(notebook, panel):
    notebook.names["look"] = lambda: (text_of(panel), find(panel, "auto").value)
    text, button = notebook.run("%%dispatch\nnd.set_policy('numpy')\nlook()").result
    assert "Running under numpy." in text and button == "numpy"


def test_the_controls_show_and_change_the_options_of_on(notebook, panel):
    notebook.run("%dispatch on fused --no-fuse --min-size 5000000 --strict")
    assert not find(panel, "Fusion").value and find(panel, "Minimum size").value == "5,000,000"
    assert "have --no-fuse --min-size 5000000 --strict." in text_of(panel)
    find(panel, "Fusion").value = True
    pick(panel, "1,000")
    assert "have --strict." in text_of(panel)
    notebook.run("b = np.exp(a) * 2")
    pick(panel, "numpy")
    notebook.run("b = np.sin(a)")
    assert (ops_on("fused"), ops_on("numpy")) == ({"exp", "multiply"}, {"sin"})
    notebook.run("%dispatch on gpu --simulate --no-compile")
    pick(panel, "fused")
    assert "Every cell runs under fused. Those with no header have --no-compile." in text_of(panel)
    notebook.run("%dispatch off")
    assert find(panel, "Compile loops").value


def test_the_controls_follow_config_unloading_and_loading(notebook, panel):
    notebook.run("%config DispatchMagics.policy = 'numpy'\n%config DispatchMagics.fuse = False\n%dispatch on")
    assert find(panel, "auto").value == "numpy" and not find(panel, "Fusion").value
    pick(panel, "fused")
    find(panel, "Fusion").value = True
    notebook.run("%unload_ext nbdispatch")
    assert not find(panel, "Every cell").value
    notebook.run("%config DispatchMagics.min_size = 7\n%load_ext nbdispatch")
    assert [find(panel, label).value for label in ("auto", "Fusion", "Minimum size")] == ["fused", True, "7"]


def test_tabs_are_drawn_though_another_is_in_front(notebook, panel):
    tab(panel, "Programs")
    notebook.run("%%dispatch fused\nb = np.unique(a * 2)")
    assert all(words in text_of(panel) for words in ("Time per op", "unique on ● numpy", "Gradient:"))


def test_a_cell_without_array_work_leaves_the_chart(notebook, panel):
    pick(panel, "this cell")
    for cell in ("%dispatch on", "b = np.sinh(a)", "print(1)"):
        notebook.run(cell)
    assert "sinh" in text_of(tab(panel, "Live"))


def test_sampled_counts_are_marked(notebook, panel):
    pick(panel, "calls")
    notebook.run("%%dispatch\nb = np.exp(a)")
    assert "≥" not in text_of(panel)
    notebook.run("%%dispatch --no-compile\nsmall = np.ones(5)\nfor _ in range(20_000):\n    np.cos(small)")
    assert re.search(r"≥ [\d,]+ ", text_of(panel)) and "sampled" in text_of(panel)
    [axes] = nd.stats().plot("calls").axes
    assert (
        "sampled" in axes.get_title("right") and [text.get_text()[:2] for text in axes.texts].count(" ≥") == 1
    )


def test_a_long_op_is_as_wide_as_it_took():
    history = History()
    for busy in ({}, {"fused": 0.5}, {}, {}, {"numpy": 3.0, "fused": 0.25}):
        history.extend(Span(1.0, busy))
    assert [span.busy.get("numpy") for span in history.spans] == [None, 0.25, 1.0, 1.0, 0.75]


def test_live_shows_this_cell_or_all_and_resets(notebook, panel):
    live = tab(panel, "Live")
    assert "Put %%dispatch at the top" in text_of(live)
    notebook.run("%%dispatch fused\nb = np.exp(a)")
    notebook.run("%%dispatch gpu --simulate\nb = np.sinh(a)")
    assert all(word in text_of(live) for word in ("exp", "sinh", "to_host", "copies", "Timeline"))
    pick(live, "this cell")
    pick(live, "bytes")
    assert "exp" not in text_of(live) and "1.60 MB" in text_of(live)
    find(live, "Reset").click()
    assert calls() == 0 and "No array work yet" in text_of(live)


@pytest.mark.parametrize(
    "label, start", [("CSV", b"op,backend,calls,seconds,bytes,reason\r\nexp,fused,1,"), ("PNG", b"\x89PNG")]
)
def test_exports(notebook, panel, label, start):
    notebook.run("%%dispatch fused\nb = np.exp(a)")
    find(panel, label).click()
    notebook.run("%%dispatch fused\nb = np.sin(a)")
    assert "as it was when you asked" in text_of(panel)
    assert base64.b64decode(re.search(r'base64,([^"]*)', html_of(panel))[1]).startswith(start)


def test_rules_lists_fallbacks_and_removes_a_learned_rule(notebook, panel):
    kept, removed = LearnedRule("cupy", "exp", ("float32",), HOSTILE), LearnedRule("cupy", "sin", (), "broke")
    nd.rules._learn(removed)
    nd.rules._learn(kept)
    notebook.run("%%dispatch fused\nb = np.unique(a * 2)")
    rules = tab(panel, "Rules")
    assert "unique on ● numpy, 1 call" in text_of(rules) and reasons.NO_KERNEL.text in text_of(rules)
    assert "multiply" not in text_of(rules)
    assert HOSTILE in text_of(rules) and "img" not in Page(html_of(rules)).tags
    find(rules, "Remove").click()
    assert list(nd.rules) == [kept] and "broke" not in text_of(rules)


@pytest.mark.parametrize("backend", ["fused", "dask"])
def test_a_listed_rule_is_obeyed_until_it_is_removed(notebook, panel, backend):
    def backend_of_sin():
        nd.reset_stats()
        notebook.run(f"%%dispatch {backend} --min-size 0\nb = f(a)")
        assert notebook.run("(b == f(a)).all()").result
        [row] = rows(op="sin")
        return row["backend"]

    notebook.run("def f(v):\n    return np.sin(v * 2) + 1")
    assert backend_of_sin() == backend
    nd.rules._learn(LearnedRule(backend, "sin", ("float64",), "from a file"))
    assert backend_of_sin() != backend and "learned rule: from a file" in text_of(panel)
    find(panel, "Remove").click()
    assert backend_of_sin() == backend


def test_a_closed_panel_stops_its_thread_and_frees_its_widgets(notebook):
    notebook.run("from nbdispatch.notebook.panel import shared_panel; shared_panel().close()")
    observers, panel = list(scopes.observers), nd.panel()
    parts = list(walk(panel))
    threads = [thread for thread in threading.enumerate() if thread.name == "nbdispatch panel"]
    panel.close()
    panel.close()
    for thread in threads:
        thread.join(30)
    assert threads and not any(thread.is_alive() for thread in threads)
    assert scopes.observers == observers and all(part.comm is None for part in parts)


def test_the_magic_reuses_its_panel_and_has_a_text_form(notebook):
    notebook.run("%%dispatch fused\nb = np.exp(a)")
    notebook.shell.display_formatter.active_types = notebook.shell.display_formatter.format_types
    [first], [second] = (notebook.run("%dispatch panel").displayed for _ in range(2))
    assert second["text/plain"].endswith(repr(nd.stats()))
    assert first[VIEW] == second[VIEW] and first[VIEW]["model_id"]
    notebook.run("from nbdispatch.notebook.panel import shared_panel; shared_panel().close()")
