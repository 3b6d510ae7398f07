import base64
import re
import threading

import pytest

import nbdispatch as nd
from nbdispatch import reasons
from nbdispatch.runtime import scopes
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule
from tests.devices import stood_in
from tests.notebook.panel.reading import HOSTILE, Page, find, html_of, pick, tab, text_of, walk
from tests.notebooks import calls, ops_on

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


def test_a_click_in_a_running_cell_waits_and_says_so(notebook, panel):
    def click():
        thread = threading.Thread(target=pick, args=(panel, "numpy"))
        thread.start()
        thread.join()
        return text_of(panel)

    nd.set_policy("fused")
    notebook.names["click"] = click
    notebook.run("%%dispatch\nsaid = click()\nb = np.exp(a)")
    assert "When this cell ends: policy: numpy" in notebook.names["said"]
    assert ops_on("fused") == {"exp"} and nd.get_policy() == "numpy"
    assert "runs under numpy" in text_of(panel)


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
