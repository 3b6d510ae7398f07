"""What the tables say that Dask takes is what it takes."""

import subprocess
import sys

import numpy as np
import pytest

from nbdispatch.backends.dask import memory, tables
from nbdispatch.ops import registry
from nbdispatch.ops.signatures import signature_of
from tests.backends.dask_.support import inputs, on_dask
from tests.notebooks import ops_on


def test_the_names_are_those_of_the_routines():
    from nbdispatch.backends.dask import routines

    assert tables.OF_LARGE_RESULTS == routines.NAMES


def test_the_tables_do_not_import_dask():
    script = "import sys; from nbdispatch.backends.dask import memory, tables; print(*sys.modules)"
    assert not {b"dask", b"distributed"} & set(
        subprocess.check_output([sys.executable, "-c", script]).split()
    )


@pytest.mark.parametrize(
    ("name", "operands", "options", "is_taken"),
    [
        ("matmul", "a, a", {}, True),
        ("matmul", "a, a", {"dtype": "float"}, False),
        ("outer", "a, b", {}, True),
        ("subtract.outer", "a, b", {}, True),
        ("divmod.outer", "a, b", {}, False),
        ("linalg.outer", "a, b", {}, False),
        ("add.accumulate", "a", {}, False),
        ("nanstd", "a", {"axis": "0", "ddof": "1", "keepdims": "True"}, True),
        ("nanstd", "a", {"dtype": "float"}, False),
        ("zeros_like", "a", {"subok": "False", "device": "'cpu'", "order": "'F'"}, True),
        ("linspace", "0, 1", {"num": "90", "endpoint": "False"}, True),
        ("linspace", "0, 1", {"retstep": "True"}, False),
        ("arange", "90", {"device": "'cpu'"}, False),
        ("cumsum", "a", {}, False),
    ],
)
def test_the_parameters_are_those_that_run_on_dask(name, operands, options, is_taken):
    memory.set_largest_result(100)
    keywords = [f"{key}={value}" for key, value in options.items()]
    on_dask(f"np.{name}({', '.join([operands, *keywords])})", inputs())
    assert (name in ops_on("dask")) == is_taken
    op = registry.op_of(eval(f"np.{name}", {"np": np}))
    listed = tables.parameters(op, tuple(signature_of(op.function).parameters))
    assert (listed is not None and options.keys() <= set(listed)) == is_taken
