"""The engine's ways of doing less work leave NumPy's answers as they are."""

import numpy as np
import pytest

from nbdispatch.backends.fused import lookups
from tests.notebooks import ops_on
from tests.oracle import assert_same


def pictures():
    rng = np.random.default_rng(0)
    return {
        "p": rng.integers(0, 256, (90, 70, 3), dtype=np.uint8),
        "positive": rng.integers(1, 128, 20_000, dtype=np.int8),
        "sound": rng.integers(-(2**15), 2**15, 2**21, dtype=np.int16),
    }


@pytest.fixture
def tables(monkeypatch):
    """The number of kernels that were planned with a table."""
    made, plan = [], lookups.make_plan
    monkeypatch.setattr(lookups, "make_plan", lambda *args: made.append(None) or plan(*args))
    return lambda: len(made) // 2


@pytest.mark.parametrize(
    "source",
    [
        "r = np.clip(255 * (p / 255) ** 0.8 * 1.1 - 10, 0, 255).astype(np.uint8)",
        "r = [np.exp(p.T[:, ::2] * k) for k in (0.01, 0.02)]",
        "r = np.sin(p) * 1j",
        "r = ((p / 255) ** 2.2).sum(), np.sqrt(np.exp(p / 99)).mean(axis=0)",
        "p[1:] = np.sqrt(p[:-1] ** 1.5)",
        "r = np.tanh(sound / 9000) ** 3",
        "r = np.log(positive * 1.0)  # the table would warn, and the data does not",
        "r = np.log(p * 1.0)  # both do",
        "r = (np.exp(positive / 64) * 30 - 25).astype(np.uint8)  # only the table is out of range",
    ],
)
def test_a_table_stands_in_for_arithmetic_on_small_integers(source, tables):
    assert_same(source, pictures)
    assert tables() and ops_on("fused") and not ops_on("numpy")


def test_cheap_arithmetic_gets_no_table(tables):
    assert_same("r = p * 2 + 1", pictures)
    assert not tables()


def test_a_result_takes_the_memory_of_a_dead_one_and_is_an_ordinary_array(notebook):
    notebook.run("a = np.arange(5e6)")
    notebook.run("""%%dispatch fused
addresses = []
for k in range(4):
    b = a * k + 1
    addresses.append(b.ctypes.data)
    assert b[7] == 7 * k + 1
    del b
    spoiler = np.empty(5_000_000)
kept = a + 1
kept.resize(3, refcheck=False)""")
    assert len(set(notebook.names["addresses"])) == 1 and ops_on("fused") == {"multiply", "add"}
    assert notebook.names["kept"].tolist() == [1, 2, 3] and notebook.names["kept"].flags.owndata
