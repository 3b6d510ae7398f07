"""Loading the extension again, and unloading it."""

import builtins

import pytest
from IPython.core.error import UsageError

import nbdispatch as nd
from tests.notebooks import Notebook, calls

WORK = "y = x * 2 + 1"


def footprint(shell):
    return (
        len(shell.ast_transformers),
        len(shell.input_transformer_manager.cleanup_transforms),
        len(shell.Completer.magic_arg_matchers),
        {event: len(callbacks) for event, callbacks in shell.events.callbacks.items()},
        [set(table) for table in shell.magics_manager.magics.values()],
    )


def test_reloading_doubles_nothing(arrays):
    before = footprint(arrays.shell)
    arrays.run("%dispatch fused\n%reload_ext nbdispatch\n%load_ext nbdispatch\n%reload_ext nbdispatch")
    assert arrays.run(f"%%dispatch\n{WORK}").summary.startswith("dispatch fused")
    assert calls(op="add") == 1 and footprint(arrays.shell) == before


def test_unloading_leaves_nothing(monkeypatch):
    monkeypatch.setattr("nbdispatch.rewrite.links.table.outlived", False)
    with Notebook(load=False) as notebook:
        notebook.run("import numpy as np; x = np.ones(9)\n%load_ext storemagic")
        before = footprint(notebook.shell)
        for cell in ("%load_ext nbdispatch", "%dispatch on", WORK, "%unload_ext nbdispatch"):
            notebook.run(cell)
        assert footprint(notebook.shell) == before
        assert not [name for name in vars(builtins) if "nbdispatch" in name]
        assert isinstance(notebook.attempt(f"%%dispatch\n{WORK}").error, UsageError)


@pytest.mark.parametrize("header", ["fused", "gpu --simulate"])
@pytest.mark.parametrize("magic", ["unload_ext", "reload_ext"])
def test_a_dispatched_cell_may_unload(arrays, magic, header):
    assert arrays.run(f"%%dispatch {header}\n{WORK}\n%{magic} nbdispatch\n(y * 2)[-1]").result == 6
    assert nd.get_policy() == "auto"
