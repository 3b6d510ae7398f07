"""The package as a whole: its C extensions, its layers and its tour."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nbdispatch as nd

PACKAGE = Path(nd.__file__).parent
ROOT = Path(__file__).parents[1]
TOUR = ROOT / "examples" / "tour.ipynb"
HEAVY = {"IPython", "ipywidgets", "traitlets", "matplotlib", "cupy", "dask", "scipy", "joblib"}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_c_extensions_have_loaded():
    """Without them in the checkout, the tests would run on NumPy alone, or on an installed copy."""
    from nbdispatch.backends.fused import _engine
    from nbdispatch.runtime import _hooks

    assert all(Path(module.__file__).is_relative_to(ROOT / "nbdispatch") for module in (_engine, _hooks))


def test_an_unbuilt_clone_does_not_hide_the_install(tmp_path):
    shutil.copytree(
        PACKAGE, tmp_path / "nbdispatch", ignore=shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    )
    script = "import nbdispatch as nd, nbdispatch.numpy as xp; xp.exp(xp.ones(9), backend='fused')\n"
    script += "print(nd.__file__, *[row['backend'] for row in nd.stats().to_records() if row['op'] == 'exp'])"
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert printed == f"{nd.__file__} fused\n"


def test_heavy_libraries_wait_for_their_first_use():
    script = "import sys, nbdispatch, numpy; nbdispatch.dispatch(abs)(numpy.ones(9)); print(*sys.modules)"
    assert not HEAVY & set(python("-c", script).split())


def test_every_public_name_is_documented():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in nd.__all__ if getattr(nd, name) is None or f"nd.{name}" not in reference] == []


def test_a_type_checker_sees_the_public_names():
    tree = ast.parse(Path(nd.__file__).read_text(encoding="utf-8"))
    imports = next(node for node in tree.body if isinstance(node, ast.If)).body
    typed = {name.asname: node.module for node in imports for name in node.names if name.asname == name.name}
    assert typed == {name: f"nbdispatch.{module}" for name, module in nd._HOMES.items()}


def test_the_tour_shows_the_speed_up_and_the_backends():
    printed = python("-m", "IPython", str(TOUR))
    assert printed.count("Speed-up: ") == printed.count("Same bits as NumPy's: True") == 3
    rows = {tuple(line.split()[:2]) for line in printed.splitlines()}
    assert rows >= {("loop", "compiled"), ("log", "fused"), ("add", "fused")}


def test_without_the_c_extensions_cells_run_and_info_says_why():
    hide = "import sys; sys.modules.update(dict.fromkeys(sys.argv[2:]))\n"
    hide += "import IPython; IPython.start_ipython(sys.argv[1:2])"
    printed = python("-c", hide, str(TOUR), "nbdispatch.runtime._hooks", "nbdispatch.backends.fused._engine")
    assert "fused: missing, its C extension did not load" in printed and "Install a C compiler" in printed
    assert "Nothing was dispatched" in printed and "Same bits as NumPy's: True" in printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_in_the_docs_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
