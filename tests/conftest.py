import os

import pytest
from hypothesis import HealthCheck, settings

import nbdispatch as nd
from tests.notebooks import Notebook

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def default_settings():
    nd.set_policy("auto", threads=None, min_size=None, fuse=True)
    nd.reset_stats()


@pytest.fixture
def notebook():
    with Notebook() as notebook:
        notebook.run("import numpy as np, nbdispatch as nd")
        yield notebook
