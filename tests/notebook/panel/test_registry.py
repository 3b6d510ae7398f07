import nbdispatch as nd
from tests.notebook.panel.reading import HOSTILE, Page, find, html_of, pick, tab, text_of
from tests.notebooks import ops_on


def test_a_search_shows_the_best_match_first(panel):
    page = tab(panel, "Registry")
    find(page, "Search ops").value = " np.SUM"
    assert find(page, "cumsum").value == "sum"
    for text in (
        f"sum{nd.registry['sum'].signature}",
        "Sum of array elements",
        "keepdims",
        "cupy",
        "Gradient",
    ):
        assert text in text_of(page)
    find(page, "Search ops").value = "cumsun"
    assert "did you mean 'cumsum'" in text_of(page) and "Gradient" not in text_of(page)
    find(page, "Search ops").value = HOSTILE
    assert "img" not in Page(html_of(page)).tags


def test_filters(notebook, panel):
    page = tab(panel, "Registry")
    ops = find(page, "sort")
    pick(page, "on fused")
    assert "exp" in ops._options_values and "unique" not in ops._options_values
    pick(page, "used so far")
    notebook.run("%%dispatch\nb = np.sort(a * 2)")
    assert ops._options_values == ("multiply", "sort")


def test_every_op_can_be_shown(panel):
    page = tab(panel, "Registry")
    ops = find(page, "sort")
    for name in nd.registry:
        ops.value = name
        assert f"{name}(" in html_of(page)


def test_a_pin_takes_effect_and_stays_in_step(notebook, panel):
    page = tab(panel, "Registry")
    find(page, "Search ops").value = "exp"
    try:
        find(page, "Pin to").value = "numpy"
        notebook.run("%%dispatch fused\nb = np.exp(a) * 2")
        assert (ops_on("numpy"), ops_on("fused")) == ({"exp"}, {"multiply"})
    finally:
        nd.pin("exp", None)
    assert find(page, "Pin to").value == "no backend"


def test_the_magic_lists_ops(notebook):
    [table] = notebook.run("%dispatch ops linalg.s*").displayed
    assert "linalg.solve" in table["text/plain"] and "linalg.svd" in table["text/html"]
    assert "linalg.inv" not in table["text/plain"]
