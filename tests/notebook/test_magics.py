"""The commands of `%dispatch`, its help and its configuration."""

import pytest
from IPython.core.error import UsageError

import nbdispatch as nd
from tests.notebooks import Notebook

WORK = "y = x * 2 + 1"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("stat", "did you mean 'stats'"),
        ("fuse", "did you mean 'fused'"),
        ("CPU", "did you mean 'fused'"),
        ("cuda", "did you mean 'gpu'"),
        ("zebra", "'zebra'. `%dispatch help` lists them"),
        ("off now", "takes nothing"),
        ("fused --quiet", "%dispatch on fused --quiet"),
        ("on fusd", "did you mean 'fused'"),
        ("on numpy --strict", "--strict needs"),
    ],
)
def test_a_bad_line_changes_nothing(arrays, line, words):
    with pytest.raises(UsageError, match=words):
        arrays.run(f"%dispatch {line}")
    assert nd.get_policy() == "auto" and not arrays.run(WORK).summaries


@pytest.mark.parametrize(
    ("cell", "is_told"),
    [
        (f"%dispatch fused\n{WORK}", True),
        (f"import os\n%dispatch on fused\n{WORK}", True),
        (f"%dispatch fused\n%time {WORK}", True),
        (f"%%time\n%dispatch fused\n{WORK}", True),
        (f"%time 1\n%dispatch fused\n{WORK}", True),
        (f"{WORK}\n%dispatch fused", False),
        ("%dispatch fused\nimport os\n%dispatch stats\ndef f(): ...", False),
        (f"%%dispatch\n%dispatch fused\n{WORK}", False),
    ],
)
def test_one_percent_sign_above_code_gets_a_word(arrays, cell, is_told):
    assert arrays.run(cell).printed.count("This cell was not dispatched") == is_told
    assert nd.get_policy() == "fused"


def test_stats_and_reset(arrays):
    arrays.run(f"%%dispatch fused\n{WORK}")
    [table] = arrays.run("%dispatch stats").displayed
    assert all("multiply" in form and "the policy is fused" in form for form in table.values())
    assert "No array work yet" in arrays.run("%dispatch reset\n%dispatch stats").displayed[0]["text/plain"]


def test_info(notebook):
    nd.set_policy("fused", threads=3)
    printed = notebook.run("%dispatch info").printed
    assert "policy: fused" in printed and "fused: available, 3 threads" in printed and "cupy: " in printed


@pytest.mark.parametrize(
    "question",
    [
        "%dispatch?",
        "%%dispatch?",
        "?%%dispatch",
        "%dispatch help",
        "%dispatch --help",
        "%dispatch on -h",
        "%dispatch ops --help",
        "%%dispatch --help",
        "%%dispatch help\n",
    ],
)
def test_help(notebook, question):
    printed = notebook.run(question).printed
    assert "--min-size" in printed and "%dispatch on" in printed


def test_a_cell_that_asks_for_help_says_that_it_did_not_run(notebook):
    ran = notebook.run("%%dispatch gpu --help\nran = True")
    assert ran.printed.endswith("The cell did not run.\n") and "ran" not in notebook.names


def test_config_and_the_functions_share_their_settings(arrays):
    arrays.run("%config DispatchMagics.policy = 'fused'\n%config DispatchMagics.min_size = 0")
    assert nd.get_policy() == "fused" and "fused" in arrays.run("%%dispatch\nx[:3] * 2").summary
    nd.set_policy("numpy", threads=3)
    assert arrays.run("%config DispatchMagics.threads").result == 3
    assert arrays.run("%config DispatchMagics.policy").result == "numpy"


def test_one_setting_of_config_does_not_bring_back_another(notebook):
    notebook.run(
        "%config DispatchMagics.policy = 'fused'\n%dispatch numpy\n%config DispatchMagics.threads = 1"
    )
    assert nd.get_policy() == "numpy"


def test_config_refuses_a_bad_value(notebook, caplog):
    notebook.run("%config DispatchMagics.policy = 'fusd'")
    assert "did you mean 'fused'" in caplog.text and nd.get_policy() == "auto"


def test_a_profile_sets_the_policy():
    with Notebook(config={"DispatchMagics": {"policy": "fused", "threads": 1}}) as notebook:
        assert nd.get_policy() == "fused" and "1 thread" in notebook.run("%dispatch info").printed
