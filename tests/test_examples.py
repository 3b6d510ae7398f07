"""The example notebooks run in a real kernel."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "name, pictures, texts",
    [
        ("stencil", 2, ["fused", "True", "agree with NumPy's", "forces a copy"]),
        ("ops", 1, ["def program", "kernel"]),
        ("lotka_volterra", 1, ["gradient agrees: True", "within 3 standard errors: True"]),
    ],
)
def test_an_example_runs_in_a_real_kernel(name, pictures, texts, monkeypatch, tmp_path):
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    book = nbformat.read(ROOT / "examples" / f"{name}.ipynb", 4)
    # With no folders to search, "python3" is the Python that runs the tests.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    NotebookClient(book, manager, timeout=300).execute(cleanup_kc=True)
    outputs = [output for cell in book.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= pictures
    said = "".join(output.get("text") or output["data"].get("text/plain", "") for output in outputs)
    assert [text for text in texts if text not in said] == []


def test_the_colab_notebook_checks_cupy_against_numpy(cupy, notebook, monkeypatch):
    monkeypatch.setenv("NBDISPATCH_SCALE", "0.1")
    cells = nbformat.read(ROOT / "examples" / "colab.ipynb", 4).cells
    *_, table, verified = [notebook.run(cell.source) for cell in cells if cell.cell_type == "code"]
    assert table.printed.count("True") == 5 and "no GPU ran" not in table.printed
    assert "Verified" in verified.summary
