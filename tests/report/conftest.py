import pytest


@pytest.fixture
def notebook(notebook):
    notebook.run("a = np.linspace(0, 1, 100_000)")
    return notebook
