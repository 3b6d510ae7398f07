"""On a real cluster of two worker processes, on localhost."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from nbdispatch.backends.dask import events
from tests import posix
from tests.backends.dask_.support import assert_agrees, assert_close, inputs, is_chunked, on_dask
from tests.notebooks import ops_on

distributed = pytest.importorskip("distributed", reason="Dask is not installed: pip install -e '.[dask]'")


class Started(distributed.SchedulerPlugin):
    def __init__(self):
        self.keys = []

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "processing":
            self.keys.append(str(key))


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        cluster.scheduler.add_plugin(Started(), name="started")
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def tasks_run(cluster, prefix):
    return sum(prefix in key for key in list(cluster.scheduler.plugins["started"].keys))


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gated(folder, chunks):
    """Ones. After a few chunks, each task leaves its process's id and waits for the file `open`."""
    import dask.array as da

    from nbdispatch.backends.dask import protocols

    def wait(block, block_id):
        if block_id[0] % 4 == 1:
            (folder / f"{os.getpid()}.pid").touch()
            deadline = time.monotonic() + 60
            while not (folder / "open").exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        (folder / f"{block_id[0]}.ran").touch()
        return block

    return protocols.from_dask(da.ones(500 * chunks, chunks=500).map_blocks(wait, meta=np.ones(0)))


def when_waiting(folder, action):
    def watch():
        until(lambda: list(folder.glob("*.pid")))
        action(int(next(folder.glob("*.pid")).stem))

    thread = threading.Thread(target=watch)
    thread.start()
    return thread


@pytest.mark.parametrize(
    "source",
    [
        "d = np.abs(a[:, None] - b); m = np.exp(-d).mean(); s = (d * d).sum(axis=0); g = d.T @ d",
        "view = a[2:]; a[1:-1] += 0.2 * (a[2:] + a[:-2]); y = np.clip(a, 0, 1) ** k",
        "d = a[:, None] * b\nfor _ in range(8):\n d[1:-1] += 0.1 * (d[2:] - d[:-2])\nm = d.sum()",
        "d = a[:, None] - b; d[d > 0] += 1; d[[1, 2]] = 0; p = np.median(d.astype('i1')); c = d.cumsum()",
    ],
)
def test_the_workers_do_the_work(source, client, cluster):
    before = tasks_run(cluster, "nbdispatch-kernel")
    assert_agrees(source)
    assert tasks_run(cluster, "nbdispatch-kernel") > before


def test_memory_maps_are_read_by_the_workers_and_written_here(client, cluster, tmp_path):
    x = np.memmap(tmp_path / "x", float, "w+", shape=(48, 40))
    x[:] = expected = np.random.default_rng(0).random(x.shape)
    before = tasks_run(cluster, "nbdispatch-input")
    on_dask("x *= 2; x[1:] = x[:-1] + 1", {"x": x})
    assert_close(np.array(x[1:]), expected[:-1] * 2 + 1)
    assert tasks_run(cluster, "nbdispatch-input") == before


def test_an_input_is_sent_once_until_it_changes(client, monkeypatch):
    sent, submit = [], client.submit
    monkeypatch.setattr(
        client, "submit", lambda f, piece, key: sent.append(piece.size) or submit(f, piece, key=key)
    )
    names = on_dask("sums = [(x * i).sum() for i in range(4)]; m = x.max()", {"x": np.arange(2000.0)})
    assert names["sums"] == [1999000 * i for i in range(4)]
    assert sum(sent) == 2000
    names["x"][-1] = -1
    assert on_dask("m = x.max()", names)["m"] == 1998
    assert sum(sent) == 2500


def test_workers_in_this_process_do_not_share_the_users_memory():
    options = {"processes": False, "n_workers": 1, "dashboard_address": "127.0.0.1:0"}
    source = "m = (x + 1).sum(); x[:] = 5; n = (y + 1).sum()\nfor _ in range(3):\n y += x\n x -= y"
    with distributed.Client(**options):
        assert_agrees(source, lambda: {"x": np.zeros(700), "y": np.zeros(700)})


def test_a_map_whose_file_was_replaced_keeps_its_data(client, tmp_path):
    for name, value in (("old", 1.0), ("new", 2.0)):
        np.save(tmp_path / name, np.full(3000, value))
    x = np.load(tmp_path / "old.npy", mmap_mode="r")
    os.replace(tmp_path / "new.npy", tmp_path / "old.npy")
    assert on_dask("m = x.sum()", {"x": x})["m"] == 3000 and ops_on("dask") == {"sum"}


@pytest.mark.parametrize("statement", ["out[:] = d", "out = np.array(d)"])
def test_an_interrupt_spares_a_persisted_array(client, progress, statement):
    def interrupt(report):
        events.progress_observers.remove(interrupt)
        raise KeyboardInterrupt

    names = on_dask("d = (np.arange(3000) * 2).persist()", {"out": np.zeros(3000)})
    events.progress_observers.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        on_dask(statement, names)
    assert not names["out"].any()
    assert on_dask("m = d.sum()", names)["m"] == 2999 * 3000


@posix.only
def test_the_answer_survives_a_killed_worker(client, tmp_path):
    def kill(pid):
        os.kill(pid, signal.SIGKILL)
        (tmp_path / "open").touch()

    workers = set(client.nthreads())
    x, killer = np.arange(8000.0), when_waiting(tmp_path, kill)
    source = "first = (x * 2).sum(); m = (x * slow + 1).sum(); last = (x * 3).sum()"
    names = on_dask(source, {"x": x, "slow": gated(tmp_path, 16)})
    killer.join()
    assert [names["first"], names["m"], names["last"]] == [x.sum() * 2, x.sum() + 8000, x.sum() * 3]
    assert len(workers - set(client.nthreads())) == 1
    assert ops_on("dask") == {"multiply", "add", "sum"}


@posix.only
def test_an_interrupt_cancels_the_work(client, cluster, tmp_path, progress):
    def interrupt(pid):
        until(lambda: progress)
        os.kill(os.getpid(), signal.SIGINT)

    interrupter = when_waiting(tmp_path, interrupt)
    with pytest.raises(KeyboardInterrupt):
        on_dask("m = (slow + 1).sum()", {"slow": gated(tmp_path, 40)})
    interrupter.join()
    until(
        lambda: {task.state for task in list(cluster.scheduler.tasks.values())} <= {"released", "forgotten"}
    )
    (tmp_path / "open").touch()
    assert progress[-1].ended and progress[-1].done < progress[-1].total
    assert on_dask("m = (a + 0).max()", inputs())["m"] == inputs()["a"].max()
    assert len(list(tmp_path.glob("*.ran"))) < 40


def test_progress_counts_the_clusters_tasks(client, tmp_path, progress):
    def let_through(pid):
        try:
            until(lambda: progress and progress[-1].done)
        finally:
            (tmp_path / "open").touch()

    opener = when_waiting(tmp_path, let_through)
    assert on_dask("m = (slow + 1).sum()", {"slow": gated(tmp_path, 2)})["m"] == 2000
    opener.join()
    assert any(0 < report.done < report.total for report in progress)
    assert progress[-1] == (progress[-1].total, progress[-1].total, True)


def test_a_worker_without_nbdispatch_is_named_before_any_work(client, cluster):
    def hide():
        sys.hidden, sys.modules["nbdispatch"] = __import__("nbdispatch"), None

    def restore():
        sys.modules["nbdispatch"] = vars(sys).pop("hidden")

    worker, before = next(iter(client.nthreads())), tasks_run(cluster, "nbdispatch-kernel")
    client.run(hide, workers=[worker])
    try:
        with pytest.raises(
            RuntimeError, match=f"{worker} cannot import nbdispatch.*from the same clone or wheel"
        ):
            on_dask("y = a * 2 + 1", inputs())
    finally:
        client.run(restore, workers=[worker])
    assert tasks_run(cluster, "nbdispatch-kernel") == before
    assert_agrees("y = a * 2 + 1")


def test_a_large_result_outlives_its_client(cluster):
    with distributed.Client(cluster):
        ours, plain = assert_agrees("d = a[:, None] - b; m = d.sum()")
    assert is_chunked(ours["d"])
    assert_close(on_dask("m = (d * d).sum()", ours)["m"], (plain["d"] ** 2).sum())


def test_auto_leaves_the_cluster_alone(client, cluster):
    before = tasks_run(cluster, "nbdispatch-kernel")
    on_dask("y = (x * 2 + 1).sum()", {"x": np.ones(2_000_000)}, policy="auto", min_size=None)
    assert ops_on("fused") and tasks_run(cluster, "nbdispatch-kernel") == before


def test_the_dashboard_is_linked_if_it_can_be_served(client, monkeypatch):
    from nbdispatch.backends.dask import DaskBackend, cluster

    monkeypatch.setattr(cluster, "find_spec", lambda name: object())
    assert DaskBackend().dashboard().startswith("http://127.0.0.1:")
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    assert DaskBackend().dashboard() is None


def test_the_example():
    example = Path(__file__).parents[3] / "examples" / "cluster.py"
    ran = subprocess.run([sys.executable, example, "1100"], capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    assert "mean similarity: 0.735" in ran.stdout and " dask " in ran.stdout
