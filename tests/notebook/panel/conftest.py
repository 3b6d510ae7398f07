import pytest

import nbdispatch as nd


@pytest.fixture
def notebook(notebook):
    notebook.run("a = np.linspace(0, 1, 100_000)")
    return notebook


@pytest.fixture
def panel(notebook):
    widget = nd.panel()
    yield widget
    widget.close()
    nd.rules.clear()
