"""The cases that take minutes on the simulated device: `pytest tests/long/test_slow_cases.py`."""

import pytest

from tests.replay import replay
from tests.test_cases import CASES, HEADERS, SLOW_ON_A_DEVICE


@pytest.mark.parametrize("path", [p for p in CASES if p.stem in SLOW_ON_A_DEVICE], ids=lambda path: path.stem)
def test_a_slow_case_agrees(path):
    seen, records = replay(path, HEADERS["simulated"], patience=3600)
    assert seen == replay(path)[0] and any(record["backend"] == "simulated" for record in records)
