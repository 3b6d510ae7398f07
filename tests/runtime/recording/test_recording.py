import asyncio
import gc
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.api.programs import record
from nbdispatch.runtime import spellings
from nbdispatch.runtime.recording import dependence
from tests.runtime.recording.support import assert_identical, exported, reloaded

WORKLOADS = sorted((Path(__file__).parents[3] / "examples/benchmarks/workloads/fast").glob("*.py"))


@pytest.fixture
def notebook(notebook):
    notebook.names["record"] = record
    return notebook


def recorded(notebook, body, header="%%dispatch fused --min-size 0"):
    indented = body.strip().replace("\n", "\n    ")
    notebook.run(f"{header}\nwith record() as program:\n    {indented}")
    return notebook.names["program"]


def variable(names, name):
    """An input is named after a variable, or else after an attribute or a key that led to it."""
    holders = [
        names,
        *(v if isinstance(v, dict) else getattr(v, "__dict__", {}) for k, v in names.items() if k[0] != "_"),
    ]
    return next(holder[name] for holder in holders if isinstance(holder.get(name), np.ndarray))


@pytest.mark.parametrize("path", WORKLOADS, ids=lambda path: path.stem)
def test_each_fast_workload_replays_and_exports(notebook, path, tmp_path):
    setup, cell = path.read_text().split("# %% dispatch\n")
    notebook.run(setup)
    program = recorded(notebook, cell, "%%dispatch auto")
    computed = {
        name: value for name, value in notebook.names.items() if isinstance(value, np.ndarray | np.generic)
    }
    for run in (reloaded(program, tmp_path), exported(program)):
        before = {}
        exec(setup, before)
        updated = [variable(before, name) for name in program.inputs]
        results = run(*updated)
        named = results.keys() & computed.keys()
        assert named >= computed.keys() - before.keys()
        for name in named:
            assert_identical(results[name], computed[name])
        for name in set(program.inputs) - named:
            assert_identical(variable(before, name), variable(notebook.names, name))
        if "curve" in notebook.names:
            assert_identical(results["curve"], notebook.names["curve"])
    assert "fused" in {instruction.backend for instruction in program}


def test_results_are_what_is_still_alive_and_inputs_are_updated(notebook):
    notebook.run("a, b = np.ones(9), np.arange(9.0)")
    program = recorded(notebook, "gone = b * 2\nkept = gone + a\ntotal = kept.sum()\ndel gone\na += kept")
    assert program.inputs == ["b", "a"]
    a = np.zeros(9)
    assert_identical(program(np.ones(9), a=a), {"kept": np.full(9, 2.0), "total": np.float64(18)})
    assert_identical(a, np.full(9, 2.0))


@pytest.mark.parametrize(
    "setup",
    [
        "whole = np.arange(12.0); left, right = whole[:-1], whole[1:]",
        "whole = np.arange(12.0); left, right = whole[1:], np.broadcast_to(whole[:1], 11)",
        "whole = np.arange(12.0).reshape(3, 4); left, right = whole[0, ::-1], whole.reshape(-1)[2:6]",
    ],
)
def test_views_of_one_array_are_one_input(notebook, setup, tmp_path):
    notebook.run(setup)
    program = recorded(notebook, "left *= 2\nchange = right - left")
    assert program.inputs == ["whole"]
    for run in (reloaded(program, tmp_path), exported(program)):
        names = {"np": np}
        exec(setup, names)
        assert_identical(run(names["whole"])["change"], notebook.names["change"])
        assert_identical(names["whole"], notebook.names["whole"])


def test_overlapping_views_of_an_array_with_no_name_are_one_input(notebook):
    notebook.run("def halves(whole): return whole[:-1], whole[1:]\nleft, right = halves(np.arange(6.0))")
    program = recorded(notebook, "left *= 2\nchange = right - left")
    assert len(program.inputs) == 1
    assert_identical(program(np.arange(6.0))["change"], notebook.names["change"])


def test_a_program_holds_no_arrays(notebook):
    notebook.run("a = np.ones(9)")
    program = recorded(notebook, "b = a * 2 + 1")
    watched = [weakref.ref(notebook.names.pop(name)) for name in "ab"]
    gc.collect()
    assert len(program) == 2 and [held() for held in watched] == [None, None]


def test_repeats_are_folded_and_the_hooks_stay(notebook):
    notebook.run("a = np.ones(3)")
    program = recorded(notebook, "for _ in range(3000):\n    a = a * 0.5 + 1", "%%dispatch auto")
    assert len(program) == 6000
    assert (
        str(program).count("\n") == 4
        and "3,000 times" in str(program)
        and "3,000 times" in program._repr_html_()
    )
    assert "float64[3] t2 = add(t1, 1)" in str(program) and "line 4" in str(program)


def test_text_stays_text_in_html(notebook):
    notebook.run("a = np.ones(3)")
    program = recorded(notebook, "b = np.full(2, '<script>')\nc = a * 2")
    assert "<script>" in str(program) and "<script>" not in program._repr_html_()


def test_a_trailing_call_that_only_reads_is_harmless_and_one_that_writes_is_not(notebook):
    notebook.run("import scipy.ndimage as image\na = np.arange(9.0)")
    reads = recorded(notebook, "b = a * 2\nimage.maximum(b)")
    assert_identical(reads(np.ones(9))["b"], np.full(9, 2.0))
    writes = recorded(notebook, "b = a * 2\nimage.maximum_filter(a, 3, output=b)")
    with pytest.raises(ValueError, match="maximum_filter"):
        writes(np.ones(9))


@pytest.mark.parametrize("policy", ["auto", "fused --strict", "gpu --simulate --min-size 0"])
def test_pythons_own_functions_work_as_ever_in_a_recording(notebook, policy):
    body = (
        "b = a * 2\nseen = [max(b), max('ab', key=ord), min([3], [2]), float('1'), math.log(8, 2)]\n"
        "seen += [max(v for v in b), float(b[:1].reshape(())), min(b[1], b[2], 9), max(b.sum(), 1)]"
    )
    notebook.run("import math\na = np.arange(9.0)")
    exec(body, plain := {"math": notebook.names["math"], "a": np.arange(9.0)})
    recorded(notebook, body, f"%%dispatch {policy}")
    assert_identical(notebook.names["seen"], plain["seen"])
    assert min not in spellings.by_callee


def test_random_draws_are_inputs(notebook):
    program = recorded(notebook, "noise = np.random.default_rng(0).normal(size=5)\nb = noise * 2")
    assert program.inputs == ["noise"]


@nd.dispatch
def double(a):
    return a * 2


@nd.dispatch
def root(a):
    return np.sqrt(a)


def ops(program):
    return [instruction.op for instruction in program]


def test_recordings_nest_and_survive_an_error():
    a = np.ones(4)
    with record() as outer:
        b = double(a)
        with pytest.raises(ValueError, match="broadcast"), record() as inner:
            root(b)
            nd.dispatch(lambda: b + np.ones(3))()
        double(b)
    double(a)
    assert (ops(outer), ops(inner)) == (["multiply", "sqrt", "ones", "multiply"], ["sqrt", "ones"])
    assert inner.inputs == ["b"]


def test_a_recording_belongs_to_its_thread_and_task():
    async def task(function):
        with record() as program:
            for _ in range(2):
                function(np.ones(4))
                await asyncio.sleep(0)
        return ops(program)

    async def both():
        return await asyncio.gather(task(double), task(root))

    assert asyncio.run(both()) == [["multiply"] * 2, ["sqrt"] * 2]
    with record() as program:
        thread = threading.Thread(target=root, args=(np.ones(4),))
        thread.start()
        thread.join()
        double(np.ones(4))
    assert ops(program) == ["multiply"]


def test_a_recording_that_saw_nothing_warns():
    with pytest.warns(UserWarning, match="saw no array work") as caught, record():
        np.ones(3) * 2
    assert caught[0].filename == __file__


def test_a_recording_stops_at_its_limit_and_says_so(monkeypatch):
    monkeypatch.setattr(dependence, "MOST_INSTRUCTIONS", 150)
    a = np.ones(2)
    with pytest.warns(UserWarning, match="limit of 150 instructions"), record() as program:
        for _ in range(200):
            a = root(a)
    assert len(program) <= 150
    with pytest.raises(ValueError, match="limit"):
        program(a)


def test_recording_on_a_device(notebook):
    notebook.run("u = np.arange(50.0)")
    program = recorded(
        notebook,
        "for _ in range(3):\n    u[1:] += np.sort(u * u)[:-1]",
        "%%dispatch gpu --simulate --min-size 0",
    )
    assert {(i.op, i.backend, i.seconds) for i in program if i.op != "getitem"} == {
        (op, "simulated", None) for op in ("multiply", "sort", "add")
    }
    u = np.arange(50.0)
    program(u)
    assert_identical(u, notebook.names["u"])
