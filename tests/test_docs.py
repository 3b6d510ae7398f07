import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["module.md", "gradients.md"])
def test_the_code_on_a_page_runs(page, tmp_path):
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    assert {"attrs", "gradients"} & runpy.run_path(script).keys()
