"""Run the installed NumPy's, CPython's, pandas's and xarray's own tests with their source rewritten.

    python -m tests.long.outside_suites numpy "fused --min-size 0" [MODULE ...]
    python -m tests.long.outside_suites python "gpu --simulate --min-size 0"

Each module runs plain and then dispatched. A test that passes plain must pass dispatched, or be in KNOWN.
"""

import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

SUITES = {
    "numpy": [
        *(f"numpy._core.tests.test_{name}" for name in ("umath", "ufunc", "numeric", "multiarray")),
        "numpy.lib.tests.test_function_base",
        "numpy.linalg.tests.test_linalg",
    ],
    "pandas": [
        *(f"pandas.tests.arithmetic.test_{name}" for name in ("numeric", "object", "bool")),
        *(
            f"pandas.tests.{kind}.test_{name}"
            for kind in ("series", "frame")
            for name in ("arithmetic", "logical_ops", "ufunc", "unary")
        ),
        "pandas.tests.frame.indexing.test_getitem",
    ],
    "xarray": [f"xarray.tests.test_{name}" for name in ("dataarray", "ufuncs", "computation", "groupby")],
    "python": [
        f"test.test_{name}"
        for name in ("grammar", "scope", "generators", "coroutines", "exceptions", "with", "patma")
    ],
}
KNOWN = {
    "TestCreationFuncs::test_for_reference_leak": "a device's cached plan holds the integer that it counts",
    "TestBincount::test_dtype_reference_leaks": "a loop's cached code holds the dtype that it counts",
}


class Plugin:
    """Dispatches each test, and treats the test module as the user's own code."""

    def __init__(self, path, header):
        self.path, self.header, self.passed, self.failed = path, header, [], {}

    def pytest_collection_modifyitems(self, items):
        if not self.header:
            return
        from nbdispatch.api.entries import Dispatched
        from nbdispatch.notebook.options import parse
        from nbdispatch.rewrite import hooks

        hooks.is_users = lambda function: function.__code__.co_filename == self.path
        self.wrap = functools.partial(Dispatched, overrides=parse(self.header).overrides)

    def pytest_runtest_call(self, item):
        if self.header:
            item.obj = self.wrap(item.obj)

    def pytest_runtest_logreport(self, report):
        name = report.nodeid.partition("::")[2]
        if report.failed:
            self.failed[name] = report.longreprtext[-1500:]
        elif report.passed and report.when == "call":
            self.passed.append(name)


def run_here(path, header, results):
    import pytest

    import nbdispatch as nd
    from nbdispatch import reasons
    from nbdispatch.runtime.stats import ledgers

    ledger = ledgers.open_ledger()
    plugin = Plugin(path, header)
    options = [
        "-qq",
        "--assert=plain",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "-c",
        os.devnull,
        "-m",
        "not slow",
    ]
    pytest.main([path, *options], [plugin])
    ops = Counter()
    for row in nd.stats().to_records():
        ops[row["backend"]] += row["calls"] * (row["op"] not in ("to_device", "to_host"))
    unreached = sorted({key.reason.text for key in ledger.rows if key.reason.row is reasons.CODE_AS_WRITTEN})
    found = {"passed": plugin.passed, "failed": plugin.failed, "ops": ops, "unreached": unreached}
    Path(results).write_text(json.dumps(found))


def run(path, header):
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        code = "import sys; from tests.long.outside_suites import run_here; run_here(*sys.argv[1:])"
        environment = os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        command = [sys.executable, "-c", code, path, header, results]
        ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if not results.exists():
            sys.exit(
                f"{path} ended with status {ran.returncode}:\n{ran.stdout[-2000:]}\n{ran.stderr[-4000:]}"
            )
        return json.loads(results.read_text())


def main(suite, header, *chosen):
    unexplained = 0
    for module in SUITES[suite]:
        if chosen and module.rpartition(".")[2] not in chosen:
            continue
        if not (spec := importlib.util.find_spec(module)):
            print(f"{module}: not shipped here")
            continue
        plain, ours = run(spec.origin, ""), run(spec.origin, header)
        lost = sorted(set(plain["passed"]) - set(ours["passed"]))
        for name in lost:
            reason = KNOWN.get(name.partition("[")[0])
            unexplained += not reason
            print(f"  {name}: {reason or ours['failed'].get(name, 'did not run')}")
        print(*(f"  {note}\n" for note in ours["unreached"]), sep="", end="")
        count = len(plain["passed"])
        print(f"{module}: {count - len(lost):,} of {count:,} pass; ops by backend: {ours['ops']}", flush=True)
    return unexplained


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
