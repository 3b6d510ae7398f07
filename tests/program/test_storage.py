import json
import os
from pathlib import Path

import numpy as np
import pytest

from nbdispatch.api.programs import Program, trace
from nbdispatch.program import storage
from tests.runtime.recording.support import assert_identical, exported

SAMPLE = Path(__file__).with_name("program-1.json")


def smooth(u, weights):
    u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    if u.max() < np.inf:
        return {"mean": (u * weights).mean(axis=0, keepdims=True), "signs": [np.sign(u).astype(np.int8), 2j]}


def stepping(u, weights, dt=0.1):
    totals = []
    for step in range(12):
        u[1:-1] += dt * (u[2:] - u[:-2]) * weights[step % 6]
        totals.append(np.abs(u * 1j * (u + 2j)).sum() / len(u))
    return np.array(totals), u / float(u.max())


RATE = 0.3


def scaled(u, dt):
    v = u * (2 * RATE)
    return v * min(dt, v.max())


def arguments():
    return np.arange(6.0) ** 3, np.linspace(0, 1, 6, dtype=np.float32)


def check(program):
    for run in (program, exported(program)):
        ours, numpys = arguments(), arguments()
        assert_identical([run(*ours), ours], [smooth(*numpys), numpys])


def test_a_file_of_version_1_loads_and_runs():
    program = Program.load(SAMPLE)
    assert program.inputs == ["u", "weights"] and "check truth(" in str(program)
    check(program)


def test_saving_what_was_loaded_changes_nothing(tmp_path):
    trace(scaled, np.ones(3), 0.5).save(tmp_path / "first.json")
    Program.load(tmp_path / "first.json").save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "first.json").read_text()


def test_the_files_of_the_first_release_load_and_run():
    for run in (program := Program.load(SAMPLE.with_name("stepping-1.json")), exported(program)):
        ours, numpys = arguments(), arguments()
        assert_identical([run(*ours), ours], [stepping(*numpys), numpys])
    assert "for " in program.to_python()
    with pytest.raises(ValueError, match=r"float64\[6\]"):  # such a file does not say what read a shape
        exported(program)(np.ones(7), np.ones(7, np.float32))


@pytest.mark.parametrize("formula", ["print('ran')", "9**9**9**9", "RATE", "RATE); (1", "().__class__"])
def test_a_formula_in_a_file_is_used_only_if_it_gives_the_constant(tmp_path, formula):
    trace(scaled, np.ones(3), 0.5).save(path := tmp_path / "p.json")
    assert "2 * RATE" in Program.load(path).to_python()
    path.write_text(path.read_text().replace('"2 * RATE"', json.dumps(formula)))
    program = Program.load(path)
    assert "RATE" not in program.to_python() and "print" not in program.to_python()
    assert_identical(exported(program)(np.ones(4), dt=2.0), scaled(np.ones(4), 2.0))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(tmp_path, encoding):
    (tmp_path / "p.json").write_bytes(SAMPLE.read_text().replace("\n", "\r\n").encode(encoding))
    check(Program.load(tmp_path / "p.json"))


def first(**fields):
    return lambda content: content["instructions"][0].update(fields)


DAMAGE = [
    (lambda content: content.update(version=3), "format version 3"),
    (lambda content: content.update(version=2), "'keywords' is missing"),
    (lambda content: content.update(version=2, keywords={"dt": [0, "x"]}), "keyword is not a float"),
    (first(op="eval", **{"as": "builtin"}), "may not use 'eval'"),
    (lambda content: content.update(format="other"), "not a file of nbdispatch program"),
    (lambda content: content.pop("types"), "'types' is missing"),
    (lambda content: content.update(instructions=3), "wrong type"),
    (lambda content: content.update(types=[["O", [3]]]), "no dtype"),
    (lambda content: content.update(types=[["f8", 3]]), "damaged"),
    (lambda content: content.update(inputs={"u): pass\nimport os #": 0, "w": 1}), "not a name"),
    (lambda content: content.update(returns={"value": 999}), "nothing has made"),
    (lambda content: content["instructions"].pop(0), "instruction .*: it uses a value that nothing has made"),
    (first(op="system", **{"as": "function"}), "instruction 1: unknown op 'system'"),
    (first(op="load", **{"as": "function"}), "may not use 'load'"),
    (first(op="random.normal", **{"as": "function"}), "may not use 'random.normal'"),
    (first(op="tofile", **{"as": "method"}), "may not use 'tofile'"),
    (first(op="__class__", **{"as": "attribute"}), "may not use '__class__'"),
    (first(op="sum", kwargs={"a=1) + print(": 0}, **{"as": "function"}), "keyword is not a name"),
    (first(args=[{"value": 0}, {"type": "object"}]), "not understood"),
    (first(args=[{"value": 0}, json.loads("[" * 40 + "]" * 40)]), "nested too deeply"),
    (first(result=0), "defined twice"),
    (first(seconds=-1), "not a number of seconds"),
    (first(**{"as": "eval"}), "instruction 1"),
]


@pytest.mark.parametrize(("damage", "message"), DAMAGE)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, damage, message):
    content = json.loads(SAMPLE.read_text())
    damage(content)
    (tmp_path / "p.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=message):
        Program.load(tmp_path / "p.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "not JSON"), (SAMPLE.read_text()[:400], "not JSON"), ("[" * 100_000, "too deeply")],
)
def test_what_is_not_json_is_refused(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        Program.load(tmp_path / "p.json")


def test_an_oversized_file_is_refused(monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_FILE", 100)
    with pytest.raises(ValueError, match="limit of 100 bytes"):
        Program.load(SAMPLE)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "p.json"
    path.write_text("earlier")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*p\.json"):
        trace(smooth, *arguments()).save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("p.json", "earlier")]
