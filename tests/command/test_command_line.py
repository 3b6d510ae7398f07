"""Python itself is the oracle: a script must see and give the same under both."""

import re

import pytest

import nbdispatch as nd
from nbdispatch.api.options import OF_A_SCRIPT
from tests import posix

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
    script = WORK + "script = img = 1\ny = (x <script) > (x <img)\n"
    assert run("--quiet", "--report", "r.html", "<img>.py", files={"<img>.py": script}).stderr == ""
    page = (tmp_path / "r.html").read_text()
    assert page.startswith("<!DOCTYPE html>") and "&lt;img&gt;" in page and "(x &lt;script) &gt;" in page
    assert not re.search("<(script|img|link)|url\\(", page)


@posix.only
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
        (["--report", "new.html", "broken.py"], 1, 'broken.py", line 2\n    return\n'),
        (["latin.py"], 1, "SyntaxError"),
        (["book.ipynb"], 2, "is a notebook"),
        (["--report", "absent/r.html", "script.py"], 2, "cannot write the report 'absent/r.html'"),
        (["--report", "script.py", "script.py"], 2, "is not an earlier report"),
        (["--report", "old.html", "script.py"], 2, "is not an earlier report"),
        (["--report", "book.ipynb", "script.py"], 2, "is not an earlier report"),
        (["--report", ".", "script.py"], 2, "is not an earlier report"),
        (["--policy", "cpu", "script.py"], 2, "did you mean 'fused'"),
        (["--threads", "0", "script.py"], 2, "threads must be"),
        (["--policy", "dsk", "script.py"], 2, "did you mean 'dask'"),
        (["--min-size", "-1", "script.py"], 2, "takes a whole number"),
        (["--strict", "script.py"], 2, "--strict needs"),
        (["--record", "script.py"], 2, "unknown option '--record'"),
        (["--quite", "script.py"], 2, "did you mean '--quiet'"),
        (["--gpu", "script.py"], 2, "did you mean '--policy gpu'"),
        (["--quiet=yes", "script.py"], 2, "--quiet takes no value"),
        (["--threads"], 2, "--threads takes a whole number"),
        (["--policy", "fused", "--simulate", "script.py"], 2, "--simulate needs"),
    ],
)
def test_bad_input_is_refused_before_the_script_runs(run, tmp_path, words, status, message):
    files = {"script.py": "print(1)", "broken.py": "print(1)\nreturn", "latin.py": b"print('\xe9')"}
    files |= {"book.ipynb": "{}", "old.html": "kept"}
    ran = run(*words, files=files)
    assert (ran.returncode, ran.stdout) == (status, "")
    assert message in ran.stderr and "Traceback" not in ran.stderr
    assert (tmp_path / "script.py").read_text() + (tmp_path / "old.html").read_text() == "print(1)kept"
    assert not (tmp_path / "new.html").exists()


@pytest.mark.parametrize(("size", "is_fused"), [("5,000", True), ("100,000", False)])
def test_a_size_may_have_commas(same, size, is_fused):
    ours, _ = same("script.py", files={"script.py": WORK}, options=("--policy", "fused", "--min-size", size))
    assert ("| fused" in ours.stderr) == is_fused


def test_help_lists_every_option(run):
    ran = run("--help")
    assert ran.returncode == 0 and all(f"  {name} " in ran.stdout for name in OF_A_SCRIPT)


FIRST_RELEASE = (
    '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
    "<title>s.py &#x27;a\nb&#x27;</title></head>\n"
    '<body style="font-family:system-ui,sans-serif;max-width:70em;margin:2em auto;padding:0 1em">'
    '<h2>s.py &#x27;a\nb&#x27;</h2>\n<div class="nbd tex2jax_ignore mathjax_ignore nbdispatch-summary">'
    "</div>\n</body></html>\n"
)


def test_a_report_replaces_an_earlier_one_and_is_safe_to_share(run, tmp_path):
    script = f"key = 'SECRET'\n{WORK}pin = 1  # SECRET\ny = x * len(f'SECRET{{key}}')  # SECRET\n"
    files = {"SECRET/a.py": script, "SECRET/b.py": script, "r.html": FIRST_RELEASE}
    for name in ("a.py", "b.py"):
        ran = run("--report", "r.html", f"SECRET/{name}", "--token", "SECRET", files=files)
        page, files = (tmp_path / "r.html").read_text(), None
        assert f"<h2>{name}</h2>" in page and 'y = x * len("…")' in page and ran.returncode == 0
        assert "SECRET" not in page + ran.stderr and "pin" not in page


def test_a_report_that_cannot_be_finished_leaves_the_earlier_one(run, tmp_path):
    script = "import os\ndef full(_):\n    raise OSError(28, 'No space left on device')\nos.fsync = full"
    ran = run("--report", "r.html", "s.py", files={"s.py": script, "r.html": FIRST_RELEASE})
    assert "No space left" in ran.stderr and (tmp_path / "r.html").read_text() == FIRST_RELEASE
    assert not list(tmp_path.glob(".*.tmp"))


def test_a_report_spares_a_file_that_the_script_has_made(run, tmp_path):
    ran = run("--report", "out", "s.py", files={"s.py": "file = open('out', 'w')\nfile.write('data')"})
    assert (tmp_path / "out").read_text() == "data" and "is not an earlier report" in ran.stderr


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
