"""The line `%%dispatch`, as people type it."""

import pytest

from tests.notebooks import ops_on, rows

WORK = "y = x * 2 + 1"


@pytest.mark.parametrize(
    "cell",
    [
        f"%%dispatch fused\n{WORK}",
        f"%%DISPATCH Fused --Min-Size 0\n{WORK}",
        f"\n  \n%%dispatch fused\n{WORK}",
        f"# slow\n\n# very\n%%dispatch fused\n{WORK}",
        f"%%dispatch fused  # don't use --gpu\n{WORK}",
        f"# slow\r\n%%dispatch fused\r\n\r\n{WORK}\r\n",
        f"%%dispatch\tfused \n{WORK}",
        f"\ufeff%%dispatch fused\n{WORK}",
        f"    %%dispatch fused\n    {WORK}",
        f"%%dispatch fused\n>>> {WORK}",
        f"%%dispatch 'fused'\n{WORK}",
        f"%%dispatch --min-size=1e5 fused\n{WORK}",
        f"%%dispatch fused --min-size 100,000\n{WORK}",
        f"%%dispatch fused \u2014min-size 100_000\n{WORK}",
        f"%%dispatch\xa0fused\n{WORK}",
        f"%%dispatch fused\n%%dispatch\n{WORK}",
        f"get_ipython().run_cell_magic('dispatch', 'fused', {WORK!r})",
    ],
)
def test_a_header_as_people_type_it(arrays, cell):
    assert arrays.run(cell).summary.startswith("dispatch fused")
    assert ops_on("fused") == {"multiply", "add"}
    assert arrays.names["y"][-1] == 3


@pytest.mark.parametrize("body", ["", "\n", "\n# nothing\n"])
def test_an_empty_cell(notebook, body):
    assert "no array work" in notebook.run(f"%%dispatch{body}").summary


def test_a_header_in_a_string_is_text(notebook):
    ran = notebook.run('"""\n%%dispatch fused\n"""')
    assert ran.result == "\n%%dispatch fused\n" and not ran.summaries


def test_a_docstring_is_never_taken_for_a_header(arrays):
    assert arrays.run('%%dispatch auto\n"%%dispatch fused"\n__doc__').result == "%%dispatch fused"


def test_a_header_holds_for_its_cell_alone(arrays):
    arrays.run("%dispatch numpy")
    assert arrays.run("%%dispatch fused\nnd.get_policy()").result == "fused"
    assert arrays.run(f"%%dispatch\n{WORK}\nnd.get_policy()").result == "numpy"
    assert {row["reason"] for row in rows()} == {"the policy is numpy"}


@pytest.mark.parametrize("opening", ["%%dispatch fused\n", ""], ids=["stacked", "on"])
def test_another_cell_magic_gets_its_body_untouched(arrays, opening):
    bodies, body = [], "  x * 2 \n%%dispatch gpu\n\n>>> !ls ?\n"
    arrays.shell.register_magic_function(lambda line, cell: bodies.append((line, cell)), "cell", "keep")
    arrays.run(f"%%keep -a b\n{body}")
    arrays.run("%dispatch on")
    arrays.run(f"{opening}%%keep -a b\n{body}")
    assert bodies[0] == bodies[1]
