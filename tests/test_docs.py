import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.backends.base import Backend
from nbdispatch.backends.interpret import evaluate
from nbdispatch.compiler import listing
from nbdispatch.report.kernels import loop_text
from tests.devices import forget_devices
from tests.notebooks import ops_on
from tests.oracle import assert_same

DOCS = Path(__file__).parents[1] / "docs"


def code_on(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["module.md", "gradients.md"])
def test_the_code_on_a_page_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(code_on(page)))
    assert {"attrs", "gradients"} & runpy.run_path(script).keys()


def test_the_guide_has_the_advice_of_the_table_of_reasons():
    guide = (DOCS / "guide.md").read_text(encoding="utf-8")
    listed = re.findall(
        r"^\| (.*) \| (.*) \|$", guide.partition("| The reason says | Advice |")[2], re.MULTILINE
    )
    of_ops = [row for row in reasons.TABLE.values() if row.kind in (reasons.CHOICE, reasons.FALLBACK)]
    assert listed == [(row.text.replace("{}", "…"), row.advice) for row in of_ops if row.advice]


def test_the_page_on_loops_shows_the_types_of_its_example(notebook):
    setup, cell = code_on("loops.md")
    notebook.run(setup.replace("1_000_000", "100"))
    notebook.run(cell.replace("%%dispatch", "%%dispatch --min-size 0"))
    *_, lines = listing.latest.values()
    assert ops_on("compiled") == {"loop"}
    assert f"```text\n{loop_text(lines)}\n```" in (DOCS / "loops.md").read_text(encoding="utf-8")


def test_the_page_on_libraries_runs_on_the_engine(notebook):
    for cell in code_on("libraries.md"):
        assert not notebook.run(cell).error
    assert ops_on("fused") >= {"exp", "take", "mean"}


def test_the_architecture_shows_what_the_rewriter_prints():
    cell, rewritten = code_on("architecture.md")[:2]
    assert (
        subprocess.check_output([sys.executable, "-m", "nbdispatch.rewrite", "-"], input=cell, text=True)
        == rewritten
    )


def test_the_architectures_backend_runs(monkeypatch):
    [source] = [code for code in code_on("architecture.md") if code.startswith("class Toy")]
    names = {"Backend": Backend, "Refusal": reasons.Refusal, "reasons": reasons, "evaluate": evaluate}
    exec(source, names)
    monkeypatch.setitem(globals(), "Toy", names["Toy"])
    monkeypatch.setitem(catalogue.BUILT_IN, "toy", catalogue.BackendInfo(f"{__name__}:Toy", "toy", "toy"))
    try:
        assert_same("x = np.arange(9.0)\ny = x * 2 + 1\nz = y.sum()", policy="toy")
    finally:
        forget_devices()
    assert (ops_on("toy"), ops_on("fused")) == ({"multiply", "add"}, {"sum"})
