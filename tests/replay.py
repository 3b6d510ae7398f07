"""Run a notebook in a forked process, and describe what each cell left behind."""

import contextlib
import multiprocessing
import os
import random
import re
import tempfile
import warnings

import numpy as np
import pytest

import nbdispatch as nd
from examples.benchmarks.cells import read_cells, typed
from tests.notebooks import Notebook
from tests.oracle import described

_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


def in_child(function, *args, patience=120):
    """What the function returns in a forked process, which keeps its changes to itself."""
    if not hasattr(os, "fork"):
        pytest.skip("it needs a fork; `python -m tests.long.cases` runs the cases without one")
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function(*args)))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads
        child.start()
    sender.close()
    try:
        assert receiver.poll(patience), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def _described(value):
    is_users = type(value).__module__ == "__main__" and hasattr(value, "__dict__")
    return _ADDRESS.sub("", repr(described(vars(value) if is_users else value)))


def replay_here(path, header):
    seen = {}
    nd.reset_stats()
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with scratch, contextlib.chdir(scratch.name), Notebook(load=bool(header)) as notebook:
        np.random.seed(0)
        random.seed(0)
        for number, (source, is_marked) in enumerate(read_cells(path), 1):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", RuntimeWarning)
                ran = notebook.attempt(typed(source, is_marked and header))
            seen[number, "error"] = ran.error and f"{type(ran.error).__name__}: {ran.error}".split("(<")[0]
            seen[number, "output"] = _ADDRESS.sub("", ran.printed)
            seen[number, "result"] = _described(ran.result)
            seen[number, "warnings"] = {str(w.message) for w in caught if w.category is RuntimeWarning}
            for name, value in list(notebook.names.items()):
                if not name.startswith("_") and name not in notebook.shell.user_ns_hidden:
                    seen[number, f"variable {name}"] = _described(value)
    return seen, nd.stats().to_records()


def replay(path, header=None, patience=120):
    """What was seen after each cell, and the stats."""
    return in_child(replay_here, path, header, patience=patience)
