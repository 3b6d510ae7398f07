import re

from nbdispatch.backends.cupy.allowed import ROWS
from tests.notebooks import ops_on
from tests.ops import coverage_page

TEXT = coverage_page.PAGE.read_text(encoding="utf-8")


def test_the_page_is_current():
    assert coverage_page.current() == TEXT, "run `python -m tests.ops.coverage_page`"


def test_the_page_lists_the_whole_allow_list():
    listed = set(re.findall(r"[\w.]+", coverage_page.ufuncs() + coverage_page.functions()))
    names = {re.sub(r"^special\.|(?<!linalg)\.(outer|reduce)$", "", name) for name in ROWS}
    assert names - listed == set()


def test_the_example_runs_where_it_says(notebook):
    ran = notebook.run(re.search(r"```python\n(.*?)```", TEXT, re.DOTALL)[1])
    assert {"sin", "multiply", "add", "median"} <= ops_on("simulated")
    assert "convolve" in ops_on("numpy") and "convolve" in ran.summary
