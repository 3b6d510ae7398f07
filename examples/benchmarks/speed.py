"""Time each workload plain and under `%%dispatch`, in turn and in one process, and print the ratios."""

import argparse
import os
import platform
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from examples.benchmarks.cells import WORKLOADS, read_cells, typed


def open_shell() -> InteractiveShell:
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("load_ext", "nbdispatch")
    return shell


def seconds(shell: InteractiveShell, cells: list[tuple[str, bool]], header: str | None = None) -> float:
    """Of the marked cells. The others set up their data afresh."""
    total = 0.0
    for source, is_marked in cells:
        with capture_output() as captured:
            started = time.perf_counter()
            ran = shell.run_cell(typed(source, header if is_marked else None), store_history=True)
            total += (time.perf_counter() - started) * is_marked
        ran.raise_error()
        if is_marked and header and "--quiet" not in header and not captured.outputs:
            raise RuntimeError(f"the cell was not dispatched: {captured.stderr}")
    return total


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def chosen(parser: argparse.ArgumentParser, paths: list[Path], names: list[str] | None) -> list[Path]:
    """The workloads with one of these names, or in a group that has."""
    known = {name for path in paths for name in (path.stem, path.parent.name)}
    if unknown := set(names or ()) - known:
        parser.error(f"there is no {min(unknown)!r}; choose from {', '.join(sorted(known))}")
    return [path for path in paths if not names or {path.stem, path.parent.name} & set(names)]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("header", nargs="?", default="auto", help="what follows the magic's name (auto)")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="groups, such as fast, or single workloads")
    parser.add_argument("--rounds", type=positive, default=5, help="the best of this many counts (5)")
    parser.add_argument("--folder", type=Path, help="time the workloads in this folder, and not ours")
    options = parser.parse_args(arguments)
    found = sorted(options.folder.glob("*.py") if options.folder else WORKLOADS.glob("*/*.py"))
    if not found:
        parser.error(f"there is no .py file in {options.folder}")
    paths = chosen(parser, found, options.only)
    shell = open_shell()
    print(f"%%dispatch {options.header}; {os.cpu_count()} {platform.machine()} CPUs, NumPy {np.__version__}")
    for group in dict.fromkeys(path.parent for path in paths):
        print(f"\n{group.name:26}{'plain':>10}{'speed':>9}{'first run':>11}")
        ratios = []
        for path in (path for path in paths if path.parent == group):
            cells = read_cells(path)
            if not any(is_marked for _, is_marked in cells):
                parser.error(f"{path} has no cell that starts with `# %% dispatch`")
            rounds = [
                (seconds(shell, cells), seconds(shell, cells, options.header)) for _ in range(options.rounds)
            ]
            plain, ours = map(min, zip(*rounds, strict=True))
            ratios.append(plain / ours)
            print(f"{path.stem:26}{plain * 1e3:7.0f} ms{plain / ours:8.2f}x{plain / rounds[0][1]:10.2f}x")
            shell.reset(new_session=False)
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
