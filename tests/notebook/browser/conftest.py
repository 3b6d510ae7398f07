import os
import shutil
from importlib.util import find_spec

import pytest


@pytest.fixture(scope="package")
def jupyterlab(tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    missing = [name for name in ("playwright", "jupyterlab", "jupyterlab_nbdispatch") if not find_spec(name)]
    if missing := missing + ["Chromium"] * (not chromium):
        give_up = pytest.fail if os.environ.get("NBDISPATCH_NEEDS_BROWSER") else pytest.skip
        give_up(f"the browser tests need {', '.join(missing)}; .ci/extension installs them")
    from tests.notebook.browser.lab import running_lab

    with running_lab(tmp_path_factory.mktemp("jupyter"), chromium) as lab:
        yield lab


@pytest.fixture
def lab(jupyterlab):
    yield jupyterlab
    errors = list(jupyterlab.errors)
    jupyterlab.close_all()
    jupyterlab.errors.clear()
    assert not errors


@pytest.fixture
def expect(jupyterlab):
    from playwright.sync_api import expect

    return expect
