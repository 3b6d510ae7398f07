"""One added row gives a ufunc its kernels, its gradient, its registry entry and its place in the docs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nbdispatch as nd
from tests.backends import stand_in

ROOT = Path(__file__).parents[2]
ROW = """
    "powm1": Facts(
        arity=2,
        cuda={"f": "nd::expm1({1} * nd::log({0}))"},
        gradient=(lambda g, y, a, b: g * (y + 1) * b / a, lambda g, y, a, b: g * (y + 1) * np.log(a)),
    ),
"""
PROBE = """
import json
import numpy as np
from scipy.special import powm1
import nbdispatch as nd
from tests.devices import stood_in
from tests.notebooks import Notebook, rows
from tests.ops import coverage_page

a, b = np.linspace(0.5, 2, 1000), np.linspace(-1, 3, 1000)
seen = {"on the page": "powm1" in coverage_page.current()}
with stood_in(), Notebook() as notebook:
    notebook.names.update(powm1=powm1, a=a, b=b)
    for policy in "fused", "gpu":
        nd.reset_stats()
        notebook.run(f"%%dispatch {policy} --min-size 0\\ny = powm1(a, b) + 1")
        np.testing.assert_allclose(notebook.names["y"], powm1(a, b) + 1, rtol=1e-13)
        [seen[policy]] = {row["backend"] for row in rows(op="special.powm1")}
try:
    seen["gradient"] = nd.check_grad(powm1, a[::99], b[::99])
except NotImplementedError:
    seen["gradient"] = False
entry = nd.registry["special.powm1"]
seen["registry"] = ["fused" in entry.backends, "cupy" in entry.backends, entry.differentiable]
print(json.dumps(seen))
"""


def probe(folder):
    """What becomes of `scipy.special.powm1` with the package that lies in `folder`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (folder, ROOT)))}
    printed = subprocess.check_output([sys.executable, "-c", PROBE], cwd=folder, env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


@pytest.mark.skipif(stand_in.MISSING is not None, reason=str(stand_in.MISSING))
def test_one_row_is_enough(tmp_path):
    package = shutil.copytree(Path(nd.__file__).parent, tmp_path / "nbdispatch")
    before = probe(tmp_path)
    table = package / "ops" / "ufuncs.py"
    table.write_text(table.read_text().replace("SPECIAL = {", "SPECIAL = {" + ROW))
    after = probe(tmp_path)
    assert {key: (before[key], after[key]) for key in after} == {
        "fused": ("numpy", "fused"),
        "gpu": ("numpy", "cupy"),
        "gradient": (False, True),
        "registry": ([False] * 3, [True] * 3),
        "on the page": (False, True),
    }
