"""Python itself is the oracle: a script must see and give the same under both."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import nbdispatch as nd

ROOT = Path(nd.__file__).parents[1]
WORK = "import numpy as np\nx = np.arange(5000.0)\nprint((np.sin(x) * 2 + 1).sum())\n"
SURROUNDINGS = '''"""Its docstring."""
from __future__ import annotations
import sys, pickle, helper
import numpy as np
size: Undefined = 5000
def defined_here(): ...
print(sys.argv, sys.path, __name__, __doc__, __file__, __package__, vars().get('__cached__'), __annotations__)
print(__spec__ and __spec__.name, type(__loader__), type(__builtins__), sorted(globals()))
print(pickle.loads(pickle.dumps(defined_here)) is defined_here, "IPython" in sys.modules)
print(helper.total(np.arange(size)), input())
'''


@pytest.fixture
def run(tmp_path):
    def run(*words, files=None, dispatched=True):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return subprocess.run(
            [sys.executable, *["-m", "nbdispatch"] * dispatched, *words],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"},
            input="typed\n",
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


@pytest.fixture
def same(run):
    def same(*words, files, options=("--policy", "fused", "--min-size", "0")):
        plain, ours = run(*words, files=files, dispatched=False), run(*options, *words)
        assert (ours.stdout, ours.returncode) == (plain.stdout, plain.returncode), ours.stderr
        return ours, plain

    return same


@pytest.mark.parametrize("start", [["app/script.py"], ["-m", "app.script"], ["-m", "app"], ["app"]])
def test_a_script_sees_what_python_shows_it(same, start):
    helper = "def total(x):\n    return (x * x + 1).sum()\n"
    files = {"app/script.py": SURROUNDINGS, "app/__main__.py": SURROUNDINGS}
    files |= {"app/helper.py": helper, "helper.py": helper}
    ours, _ = same(*start, "--quiet", "--", "-m", "a b", "--help", files=files)
    assert ours.returncode == 0
    assert re.match(r"dispatch fused: .*\| fused [^|]*\(3 ops\)", ours.stderr)


@pytest.mark.parametrize(
    "ending",
    [
        "raise SystemExit(3)",
        "raise SystemExit('the reason')",
        "def f(v):\n    return v + v[1:]\nf(x)",
        "raise KeyboardInterrupt",
        "import sys; sys.excepthook = lambda *e: print('handled', e[2].tb_lineno); 1 / 0",
    ],
)
def test_a_failure_is_pythons_and_the_report_is_written(same, tmp_path, ending):
    options = ("--policy", "fused", "--min-size=0", "--report", "out.html")
    script = f"{WORK}import os; os.chdir('..')\n{ending}\n"
    ours, plain = same("script.py", files={"script.py": script}, options=options)
    assert ours.returncode != 0
    assert ours.stderr.startswith(plain.stderr + "dispatch fused")
    assert "sin" in (tmp_path / "out.html").read_text()


def test_the_report_is_one_file_and_text_stays_text(run, tmp_path):
    script = WORK + "y = x * 2  # <script src=x>\n"
    assert run("--quiet", "--report", "r.html", "s.py", "<img>", files={"s.py": script}).stderr == ""
    page = (tmp_path / "r.html").read_text()
    assert page.startswith("<!DOCTYPE html>") and "&lt;img&gt;" in page and "&lt;script src=x&gt;" in page
    assert not re.search("<(script|img|link)|url\\(", page)


def test_threads_exit_handlers_and_child_processes(same):
    script = """
        import atexit, multiprocessing, os, sys, threading
        import numpy as np
        def work(n):
            return int((np.arange(n) * 2).sum())
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(work, [10, 20]), work(30), flush=True)
            if os.fork() == 0:
                sys.exit()
            os.wait()
            atexit.register(print, "last", file=sys.stderr)
            threading.Timer(0.1, print, ["late"]).start()
    """
    ours, _ = same("script.py", files={"script.py": script})
    assert "late" in ours.stdout and ours.stderr.count("dispatch fused") == 1
    assert ours.stderr.index("last") < ours.stderr.index("dispatch fused")


TEXT = 'import numpy as np\ndef f(x):\n    return (x * 2 + 1).sum()\nprint("""é\n""", f(np.ones(9)))'


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        f"#!/usr/bin/env python\n# -*- coding: latin-1 -*-\n{TEXT}".encode("latin-1"),
        TEXT.replace("\n", "\r\n").encode(),
    ],
    ids=["byte-order mark", "coding line", "Windows line ends"],
)
def test_encodings(same, data):
    ours, _ = same("script.py", files={"script.py": data})
    assert "é" in ours.stdout and re.search(r"fused [^|]*\(3 ops\)", ours.stderr)


@pytest.mark.parametrize("script", ["", '"""Only this."""', "print(" + "+".join(["1"] * 900) + ")"])
def test_odd_scripts(same, script):
    assert same("script.py", files={"script.py": script})[0].returncode == 0


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "name a script"),
        (["absent.py"], 2, "cannot open the script 'absent.py'"),
        (["-m", "absent"], 1, "no module named 'absent'"),
        (["--report", "old.html", "broken.py"], 1, 'broken.py", line 2\n    return\n'),
        (["latin.py"], 1, "SyntaxError"),
        (["book.ipynb"], 2, "is a notebook"),
        (["--report", "absent/r.html", "script.py"], 2, "cannot write the report 'absent/r.html'"),
        (["--report", "script.py", "script.py"], 2, "would overwrite"),
        (["--policy", "dsk", "script.py"], 2, "did you mean 'dask'"),
        (["--min-size", "-1", "script.py"], 2, "takes a whole number"),
        (["--strict", "script.py"], 2, "--strict needs"),
        (["--record", "script.py"], 2, "unrecognized arguments: --record"),
    ],
)
def test_bad_input_is_refused_before_the_script_runs(run, tmp_path, words, status, message):
    files = {"script.py": "print(1)", "broken.py": "print(1)\nreturn", "latin.py": b"print('\xe9')"}
    files |= {"book.ipynb": "{}", "old.html": "kept"}
    ran = run(*words, files=files)
    assert (ran.returncode, ran.stdout) == (status, "")
    assert message in ran.stderr and "Traceback" not in ran.stderr
    assert (tmp_path / "script.py").read_text() + (tmp_path / "old.html").read_text() == "print(1)kept"


def test_version_and_info(run):
    assert run("--version").stdout == f"nbdispatch {nd.__version__}\n"
    info = run("--info").stdout
    for backend in ("numpy", "fused", "cupy", "dask"):
        assert re.search(f"^{backend}: (available|missing, .+)", info, re.MULTILINE)


def test_a_simulated_device_leaves_nothing_stale_for_an_exit_handler(same):
    script = f"{WORK}import atexit\natexit.register(print, x)\nx[:] = x * 2 + 1\nx += 1"
    ours, _ = same(
        "script.py", files={"script.py": script}, options=("--simulate", "--min-size", "0", "--verify")
    )
    assert "simulated" in ours.stderr and "Verified" in ours.stderr


def test_without_dask_the_policy_says_how_to_get_it(run):
    files = {"script.py": WORK, "dask.py": "raise ModuleNotFoundError(\"No module named 'dask'\")"}
    ran = run("--policy", "dask", "--min-size", "0", "script.py", files=files)
    assert (
        ran.returncode == 0
        and "pip install 'dask[array,distributed]'" in ran.stderr
        and "| fused" in ran.stderr
    )
    ran = run("--policy", "dask", "--strict", "script.py")
    assert (ran.returncode, ran.stdout) == (1, "") and "dask[array,distributed]" in ran.stderr


def test_running_out_of_memory_points_to_dask(run):
    script = "import numpy as np, sys\ntry: np.ones(2**58)\nfinally: print('dask' in sys.modules)"
    ran = run("script.py", files={"script.py": script})
    assert (ran.returncode, ran.stdout) == (1, "False\n") and "The policy dask" in ran.stderr


def test_a_large_result_is_in_the_summary(run):
    pytest.importorskip("dask", reason="Dask is not installed: pip install -e '.[dask]'")
    script = "import numpy as np\nx = np.ones(2000) * 2\nprint(type(x).__name__, x.sum())"
    ran = run("--policy", "dask", "--largest-result", "1e4", "script.py", files={"script.py": script})
    assert ran.stdout == "Array 4000.0\n"
    assert "| dask" in ran.stderr and "over 10,000 bytes stayed a Dask array" in ran.stderr
