"""Compare random programs with plain NumPy: `python -m tests.long.fuzz FIRST_SEED SECONDS`."""

import itertools
import sys
import time
from collections import Counter

import nbdispatch as nd
from tests.interleavings import interleaving
from tests.oracle import AUTO, SIMULATED, assert_same, hurried
from tests.programs import Program, Resized, Stencil, repeated


def main(first, seconds):
    deadline, ops, failures = time.monotonic() + seconds, Counter(), 0
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first)):
        program = Program(seed)
        try:
            assert_same(interleaving(seed), **SIMULATED, min_size=seed % 2 * 50)
            assert_same(program.source, program.names, **SIMULATED)
            for program in (kind(seed) for kind in (Program, Resized, Stencil)):
                assert_same(program.source, program.names, threads=seed % 3 + 1)
                with hurried():
                    assert_same(repeated(program.source, 3), program.names, **AUTO)
            with hurried():
                assert_same(interleaving(seed, turns=8), **AUTO)
        except AssertionError as error:
            failures += 1
            print(f"seed {seed}, {program.shape}, {program.dtypes}: {error}\n", flush=True)
        for row in nd.stats().to_records():
            ops[row["backend"], row["reason"]] += row["calls"]
    for (backend, reason), count in ops.most_common():
        print(f"{count:9,} ops on {backend}: {reason}")
    print(f"{failures} of {seed - first + 1:,} programs differ")
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(int(sys.argv[1]), float(sys.argv[2]))))
