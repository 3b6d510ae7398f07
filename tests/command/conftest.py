import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import nbdispatch as nd

ROOT = Path(nd.__file__).parents[1]


@pytest.fixture
def run(tmp_path):
    def run(*words, files=None, dispatched=True, path=()):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return subprocess.run(
            [sys.executable, *["-m", "nbdispatch"] * dispatched, *words],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": os.pathsep.join([*path, str(ROOT)]), "PYTHONUTF8": "1"},
            input="typed\n",
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


@pytest.fixture
def same(run):
    def same(*words, files, options=("--policy", "fused", "--min-size", "0"), path=()):
        plain, ours = run(*words, files=files, dispatched=False, path=path), run(*options, *words, path=path)
        assert (ours.stdout, ours.returncode) == (plain.stdout, plain.returncode), ours.stderr
        return ours, plain

    return same
