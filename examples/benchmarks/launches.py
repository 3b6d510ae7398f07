"""What an op costs the host under `%%dispatch gpu`, beside the same line on CuPy's arrays.

It needs CuPy and g++ but no GPU: both run over the tests' stand-in for CUDA, which here computes nothing.
"""

import argparse
import sys
import time

from examples.benchmarks.speed import open_shell, positive
from tests.backends import stand_in
from tests.devices import probed, stood_in

LINES = [
    "c = a + b",
    "c = np.exp(a)",
    "a += b",
    "c = a * b + 2.0",
    "u[1:-1] = 0.5 * (v[2:] + v[:-2])",
    "u[0] = 0.0",
    "c = u.sum(axis=0)",
    "s = (a * b).sum()",
    "c = np.roll(a, 1)",
    "c = u @ v",
    "c = np.fft.fft(z)",
]
SET_UP = """
a, b, z = np.ones(2**18), np.ones(2**18), np.ones(2**18, complex)
u, v = np.ones((512, 512)), np.ones((512, 512))
"""


def seconds(shell, library: str, header: str, line: str, turns: int) -> list[float]:
    """Of a short loop and of one three times as long. Their difference leaves out the cell's own cost."""
    shell.run_cell(f"import {library} as np\n{SET_UP}").raise_error()
    times = []
    for count in turns, 3 * turns:
        started = time.perf_counter()
        shell.run_cell(
            f"{header}a += 1; b += 1; u += 1; v += 1; z += 1\nfor _ in range({count}):\n    {line}"
        ).raise_error()
        times.append(time.perf_counter() - started)
    return times


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=positive, default=2000)
    parser.add_argument("--rounds", type=positive, default=7, help="the best of this many counts (7)")
    options = parser.parse_args(arguments)
    if stand_in.MISSING:
        sys.exit(stand_in.MISSING)
    with stood_in() as machine:
        shell = open_shell()
        probed(machine)
        print(f"{'µs on the host, with no GPU':36}{'CuPy':>8}{'ours':>8}{'ratio':>8}")
        with stand_in.installed(is_idle=True):
            for line in LINES:
                ways = [("cupy", ""), ("numpy", "%%dispatch gpu --quiet --min-size 0\n")]
                rounds = [
                    [seconds(shell, *way, line, options.turns) for way in ways] for _ in range(options.rounds)
                ]
                best = [[min(times) for times in zip(*way, strict=True)] for way in zip(*rounds, strict=True)]
                theirs, ours = ((long - short) / (2 * options.turns) * 1e6 for short, long in best)
                print(f"{line:36}{theirs:8.1f}{ours:8.1f}{ours / theirs:8.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
