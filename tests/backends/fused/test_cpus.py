"""The engine keeps within the CPUs that joblib counts, and a small cell does not wait for joblib."""

import os
import subprocess
import sys

import joblib
import pytest

from nbdispatch.backends.fused import FusedBackend

SCRIPT = """
import os, sys, nbdispatch.costs
if sys.argv[1]:
    nbdispatch.costs.SECONDS_BETWEEN_CPU_COUNTS = float(sys.argv[1])
import nbdispatch as nd, nbdispatch.numpy as xp, numpy as np
x = np.linspace(0, 1, 500_000)
before = len(os.listdir("/proc/self/task"))
with nd.policy("fused"):
    np.asarray(WORK)
assert "fused" in [row["backend"] for row in nd.stats().to_records()]
print("joblib" in sys.modules, len(os.listdir("/proc/self/task")) > before)
"""

needs_two_cpus = pytest.mark.skipif(
    sys.platform != "linux" or joblib.cpu_count() < 2, reason="counts the threads of two CPUs in /proc"
)


def after(work, seconds_between_counts=""):
    """Whether joblib was imported and whether a worker started, where joblib allows one CPU."""
    command = [sys.executable, "-c", SCRIPT.replace("WORK", work), seconds_between_counts]
    return subprocess.check_output(command, env=os.environ | {"LOKY_MAX_CPU_COUNT": "1"}, text=True).split()


@needs_two_cpus
@pytest.mark.parametrize("work", ["xp.exp(x)", "xp.take(x, np.arange(x.size))"])
def test_the_count_holds_once_enough_work_has_been_done(work):
    assert after(work) == ["False", "True"]
    assert after(work, "0") == ["True", "False"]


def test_the_backend_describes_itself_by_the_count(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 7)
    assert (FusedBackend().describe(), FusedBackend(1).describe()) == ("7 threads", "1 thread")


def test_a_count_that_fails_leaves_all_cpus(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "many")
    assert FusedBackend().describe().startswith(f"{os.cpu_count()} thread")
