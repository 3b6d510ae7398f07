"""Compare every case with its plain run, with no fork: `python -m tests.long.cases [NAME ...]`.

It is for other platforms, so it also requires that the engine and the compiler did work.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

HEADERS = ("fused --min-size 0", "auto")


def work(folder, header, *paths):
    """One process takes case after case, since starting one is slow under emulation."""
    import numpy as np

    from tests.oracle import hurried
    from tests.replay import replay_here

    for path in map(Path, paths):
        record = Path(folder, path.stem)
        record.write_bytes(pickle.dumps(({"the process": "died"}, [])))
        with hurried(), np.errstate():
            record.write_bytes(pickle.dumps(replay_here(path, header or None)))


def results(header, paths):
    python = os.environ.get("PYTHON_COMMAND", "").split() or [sys.executable]
    with tempfile.TemporaryDirectory() as folder:
        while left := [str(path) for path in paths if not Path(folder, path.stem).exists()]:
            command = [*python, "-m", "tests.long.cases", "--work", folder, header, *left]
            subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "0", "MPLBACKEND": "Agg"})
            assert Path(folder, Path(left[0]).stem).exists(), "the process did not get to its first case"
        return {path.stem: pickle.loads(Path(folder, path.stem).read_bytes()) for path in paths}


def main(names):
    cases = sorted((Path(__file__).parents[1] / "cases").glob("*.py"))
    paths, failures = [path for path in cases if not names or path.stem in names], 0
    plain = results("", paths)
    for name, (seen, _) in plain.items():
        if errors := [
            error for key, error in seen.items() if "NotFound" in str(error) or key == "the process"
        ]:
            print(f"{name}: plain Python fails here: {errors[0]}")
    for header in HEADERS:
        ours, differing = results(header, paths), 0
        for name, (seen, records) in ours.items():
            expected = plain[name][0]
            keys = [key for key in expected | seen if expected.get(key) != seen.get(key)]
            if keys:  # on arm64, NumPy's own sort puts equal zeros in another order each time
                again = results("", [path for path in paths if path.stem == name])[name][0]
                for key in [key for key in keys if again.get(key) != expected.get(key)]:
                    print(f"{name}, {key}: two plain runs differ, so it cannot be compared")
                    keys.remove(key)
            is_compiled = any(record["backend"] == "compiled" for record in records)
            if header != "auto" and name.startswith("loop_") and not is_compiled:
                keys.append("no loop was compiled")
            differing += bool(keys)
            for key in keys[:3]:
                print(f"{name}, {header}, {key}: {expected.get(key)!s:.200} != {seen.get(key)!s:.200}")
        fused = sum(any(record["backend"] == "fused" for record in records) for _, records in ours.values())
        print(f"{header}: {differing} of {len(paths)} cases differ; the engine worked in {fused}", flush=True)
        failures += differing + (not fused and not names)
    return failures


if __name__ == "__main__":
    sys.exit(work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else bool(main(sys.argv[1:])))
