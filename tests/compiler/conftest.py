import pytest

from nbdispatch.compiler import listing
from nbdispatch.rewrite import compilations, roots


@pytest.fixture(autouse=True)
def nothing_compiled(monkeypatch):
    """Code outlives a cell, so one test would otherwise run on what another has left."""
    monkeypatch.setattr(compilations, "_by_source", {})
    monkeypatch.setattr(roots, "_rests", {})
    monkeypatch.setattr(listing, "latest", {})
