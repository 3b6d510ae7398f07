import pytest

from nbdispatch.backends.dask import events, memory
from tests.backends.dask_.support import CHUNK_BYTES, LARGEST


@pytest.fixture(autouse=True)
def small_machine():
    """Arrays of a few thousand elements have many chunks, and are too large for memory."""
    dask = pytest.importorskip("dask", reason="Dask is not installed: pip install -e '.[dask]'")
    memory.set_largest_result(LARGEST)
    with dask.config.set({"array.chunk-size": CHUNK_BYTES}):
        yield
    memory.set_largest_result(None)


@pytest.fixture
def roomy():
    memory.set_largest_result(None)


@pytest.fixture
def progress(monkeypatch):
    """The reports, with every computation counting as long."""
    reports = []
    monkeypatch.setattr(events, "QUIET_SECONDS", 0)
    monkeypatch.setattr(events, "SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr(events, "progress_observers", [reports.append])
    return reports


@pytest.fixture
def no_loading(monkeypatch):
    """As when a large result really is too large to load."""
    from nbdispatch.backends.dask import protocols

    monkeypatch.setattr(protocols, "_on_numpy", lambda name, call: pytest.fail(f"{name} was loaded"))
