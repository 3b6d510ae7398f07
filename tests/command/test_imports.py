"""A script's imports and environment variables do what they do under Python, whatever we import."""

import re

import pytest

MINE = "print('loading', __name__)\nmine = True\n"
NAMES = ["secrets", "argparse", "json", "html", "difflib", "csv", "dataclasses", "logging", "yaml"]
SCRIPT = f"""
import numpy as np
def total(x):
    return np.sin(x * 2).sum()
print(total(np.arange(99.0)))
import {", ".join(NAMES[:3])}
print(secrets.mine, argparse.mine, json.mine, total(np.ones(9)))
import html, sys
print(html.mine, [name for name in {NAMES} if name in sys.modules])
"""


def fused_ops(ran):
    return int(re.search(r"\| fused [^|]*\((\d+) ops?\)", ran.stderr)[1])


@pytest.mark.parametrize(
    ("folder", "start"), [("app", ["app/job.py"]), (".", ["-m", "job"]), ("library", ["app/job.py"])]
)
def test_the_users_modules_hide_standard_ones(same, tmp_path, folder, start):
    files = {f"{folder}/{name}.py": MINE for name in NAMES} | {"job.py": SCRIPT, "app/job.py": SCRIPT}
    options = ("--policy", "fused", "--min-size", "0", "--report", "r.html")
    ours, _ = same(*start, files=files, options=options, path=["library"])
    assert ours.returncode == 0 and fused_ops(ours) == 6 and "np.sin" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("start", [["secrets.py"], ["-m", "secrets"], ["-m", "json.job"]])
def test_the_script_may_have_a_standard_name(same, start):
    script = "import numpy as np\nprint(__spec__ and __spec__.name, np.ones(3) * 2)"
    ours, _ = same(*start, files={"secrets.py": script, "json/__init__.py": MINE, "json/job.py": script})
    assert fused_ops(ours) == 1


def test_a_folder_added_later_hides_only_what_the_script_has_not_imported(same):
    script = """
        import numpy, sys, logging
        def main():
            sys.path.insert(0, "more")
            import secrets, logging, string, types
            print([hasattr(module, "mine") for module in (secrets, logging, string, types)])
        main()
    """
    files = {f"more/{name}.py": MINE for name in ("secrets", "logging", "string", "types")}
    ours, _ = same("job.py", files=files | {"job.py": script})
    assert "[True, False, False, False]" in ours.stdout


def test_dask_loads_late_beside_the_users_modules(run):
    pytest.importorskip("dask", reason="Dask is not installed: pip install -e '.[dask]'")
    script = """
        import numpy as np, nbdispatch as nd, secrets, yaml
        nd.set_policy("dask", min_size=0)
        print((np.ones(9) * 2).sum(), secrets.mine, yaml.mine)
    """
    ran = run("job.py", files={f"{name}.py": MINE for name in NAMES} | {"job.py": script})
    assert ran.stdout == "loading secrets\nloading yaml\n18.0 True True\n" and "| dask" in ran.stderr


def test_an_imports_warning_and_traceback_are_pythons(same):
    files = {
        "old.py": "import warnings\nwarnings.warn('old', DeprecationWarning, stacklevel=2)\nimport absent"
    }
    ours, plain = same("job.py", files=files | {"job.py": "import os\nimport old"})
    assert "job.py:2: DeprecationWarning" in ours.stderr and ours.stderr.startswith(plain.stderr + "dispatch")


SET = "os.environ['NUMPY_MADVISE_HUGEPAGE'] = '0'"
READ = "print(np._core.multiarray._get_madvise_hugepage(), np.ones(3) * 2)"


@pytest.mark.parametrize(
    ("script", "start"),
    [
        (f"import os\n{SET}\nimport numpy as np\n{READ}", ["job.py"]),
        (f"import config\nconfig.load()\nimport numpy as np\n{READ}", ["job.py"]),
        (f"import os\n{SET}\ndef main():\n    import numpy as np\n    {READ}\nmain()", ["job.py"]),
        (f"import numpy as np\n{READ}", ["-m", "package.job"]),
    ],
)
def test_a_variable_set_before_numpy_is_imported_takes_effect(same, script, start):
    files = {"job.py": script, "package/job.py": script, "package/__init__.py": f"import os\n{SET}"}
    ours, _ = same(*start, files=files | {"config.py": f"import os\ndef load():\n    {SET}"})
    assert ours.stdout == "False [2. 2. 2.]\n" and fused_ops(ours) == 1


def test_a_variable_that_comes_too_late_for_us_is_an_error(run):
    ran = run("job.py", files={"job.py": f"import os\ndef main():\n    {SET}\n    import numpy\nmain()"})
    assert ran.returncode == 1 and "before the script changed NUMPY_MADVISE_HUGEPAGE" in ran.stderr


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_number_of_threads_that_a_function_sets_takes_effect(same, name):
    script = f"""
        import os
        def main():
            os.environ["{name}"] = "1"
            import numpy as np, threadpoolctl
            print([pool["num_threads"] for pool in threadpoolctl.threadpool_info()], np.ones(3) * 2)
        main()
    """
    ours, _ = same("job.py", files={"job.py": script})
    assert ours.returncode == 0 and fused_ops(ours) == 1


def test_a_variable_set_after_numpy_is_imported_is_no_error(same):
    script = (
        f"import os\ndef main():\n    import numpy as np\n    {SET}\n    import numpy\n    {READ}\nmain()"
    )
    assert same("job.py", files={"job.py": script})[0].returncode == 0


def test_work_above_the_scripts_imports_is_named(same):
    script = "def f():\n    import numpy as np\n    print(np.ones(3) * 2)\nf()\nimport os\nf()"
    ours, _ = same("job.py", files={"job.py": script})
    assert "Line 4 ran as written" in ours.stderr and fused_ops(ours) == 1


def test_the_set_up_and_the_rest_are_one_script(same):
    script = """
        "The docstring."
        import numpy as np
        "No docstring."
        x: int = 1
        import math
        def f(v):
            return np.exp(v) * math.sqrt(4)
        print(__doc__, __annotations__, f(np.zeros(3)))
    """
    assert fused_ops(same("job.py", files={"job.py": script})[0]) == 2


def test_a_module_may_set_the_policy_as_it_is_imported(run):
    files = {"config.py": "import nbdispatch as nd\nprint(nd.get_policy())\nnd.set_policy('numpy')"}
    ran = run(
        "--policy",
        "fused",
        "job.py",
        files=files | {"job.py": "import config\nprint(config.nd.get_policy())"},
    )
    assert ran.stdout == "fused\nnumpy\n"
