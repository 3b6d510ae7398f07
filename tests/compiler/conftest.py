import pytest

from nbdispatch.compiler import listing
from nbdispatch.rewrite import compilations


@pytest.fixture(autouse=True)
def nothing_compiled(monkeypatch):
    """Code outlives a cell, so one test would otherwise run on what another has left."""
    monkeypatch.setattr(compilations, "_by_source", {})
    monkeypatch.setattr(listing, "latest", {})
