"""`nd.rules` and its files. A file that a released version wrote must always load."""

import os
from pathlib import Path

import pytest

import nbdispatch as nd
from tests.notebooks import rows

SAMPLE = Path(__file__).parent / "rules-1.json"
TEXT = SAMPLE.read_text()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rules.json"


def test_the_sample_loads_steers_and_saves_as_it_was(arrays, path):
    nd.rules.load(SAMPLE)
    assert arrays.run("%%dispatch gpu --simulate\nx * 2 + 1").result[-1] == 3
    assert {(row["backend"], row["reason"]) for row in rows()} == {
        ("fused", "learned rule: too slow on Zoë's laptop")
    }
    nd.rules.save(path)
    assert path.read_text() == TEXT


def test_listing_querying_and_removing():
    assert "No rules" in repr(nd.rules)
    nd.rules.load(str(SAMPLE))
    nd.rules.load(SAMPLE)
    solve, kernel = nd.rules
    assert nd.rules.query(op="add") == [kernel] and nd.rules.query(backend="cupy") == [solve]
    assert "linalg.solve(float64, float64) is kept off cupy" in repr(nd.rules)
    nd.rules.remove(solve)
    assert list(nd.rules) == [kernel]


@pytest.mark.parametrize(
    "data", [TEXT.replace("\n", "\r\n").encode(), TEXT.encode("utf-8-sig"), TEXT.encode("utf-16")], ids=len
)
def test_a_file_saved_again_by_an_editor(path, data):
    path.write_bytes(data)
    nd.rules.load(path)
    assert [rule.op for rule in nd.rules] == ["linalg.solve", "multiply+add"]


BAD = {
    "is damaged or is not JSON": TEXT[:200],
    "Expecting value": "",
    "version 2, and this nbdispatch reads up to 1": TEXT.replace('"version": 1', '"version": 2'),
    "its version is not": TEXT.replace('"version": 1', '"version": "1"'),
    "is not a file of nbdispatch rules": "[]",
    "no list of rules": TEXT.replace('"rules":', '"rule":'),
    "rule 2 has no text for 'op'": TEXT.replace('"multiply+add"', "7"),
    "rule 1 has no list of names for 'dtypes'": TEXT.replace('"float64",', "64,"),
    "nested too deeply": "[" * 1_000_000,
    "larger than the limit": TEXT + " " * 4_000_000,
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_named_with_its_cause_and_changes_nothing(path, words):
    nd.rules.load(SAMPLE)
    nd.rules.remove(next(iter(nd.rules)))
    before = list(nd.rules)
    path.write_text(BAD[words])
    with pytest.raises(ValueError, match=words) as raised:
        nd.rules.load(path)
    assert str(path) in str(raised.value) and list(nd.rules) == before


def test_a_missing_file_or_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"rules\.json"):
        nd.rules.load(path)
    with pytest.raises(FileNotFoundError, match="inner"):
        nd.rules.save(path / "inner")


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text(TEXT)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        nd.rules.save(path)
    assert path.read_text() == TEXT and list(path.parent.iterdir()) == [path]
