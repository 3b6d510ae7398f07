"""The table that `%dispatch ops` shows."""

import nbdispatch as nd
from nbdispatch.notebook.ops import ops_table


def test_the_table_of_ops(notebook):
    assert [row[0] for row in ops_table("linalg.*det").rows] == ["linalg.det", "linalg.slogdet"]
    assert len(ops_table().rows) == len(nd.registry)
    assert "&lt;b&gt;" in ops_table("<b>")._repr_html_()
    assert "did you mean 'cumsum'" in repr(ops_table("cumsun"))
    assert "fused, dask (a, axis, keepdims)" in ops_table("SUM")._repr_html_()
