"""Compare random loop programs with plain Python: `python -m tests.long.loops FIRST_SEED COUNT`."""

import sys
import traceback

from tests.compiler.programs import program
from tests.compiler.support import agrees
from tests.oracle import SIMULATED


def main(first, count):
    failures = compiled = 0
    for seed in range(first, first + count):
        try:
            compiled += bool(agrees(program(seed), **SIMULATED if seed % 10 == 0 else {}))
        except AssertionError:
            failures += 1
            print(f"seed {seed}: {traceback.format_exc()}", flush=True)
    print(f"{failures} of {count:,} programs differ; {compiled:,} ran compiled")
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(int(sys.argv[1]), int(sys.argv[2]))))
