"""Writes the lists of ops in docs/gpu-coverage.md from the rows: `python -m tests.ops.coverage_page`."""

import re
from collections import defaultdict
from pathlib import Path

from nbdispatch import reasons
from nbdispatch.backends.cupy import allowed, guards
from nbdispatch.ops.tables import UFUNCS, by_name

PAGE = Path(__file__).parents[2] / "docs" / "gpu-coverage.md"
GROUPS = {
    "Elementwise": allowed.ELEMENTWISE,
    "New arrays": allowed.CREATION,
    "Reductions and statistics": allowed.REDUCTIONS,
    "Sorting and searching": allowed.SORTING,
    "Shapes": allowed.SHAPES,
    "Indexing and stores": allowed.INDEXING,
    "Linear algebra": allowed.LINEAR_ALGEBRA,
    "Fourier transforms": allowed.FOURIER,
}


def listed(names):
    return f"`{' '.join(sorted(names))}`" if names else ""


def table(*rows):
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def by_route(permits):
    """The names that have a generated kernel, and those that CuPy runs. A few have both."""
    return (
        listed([name for name, permit in permits.items() if permit.lower]),
        listed([name for name, permit in permits.items() if permit.routine or not permit.lower]),
    )


def ufuncs():
    permits = allowed.UFUNCS
    numpys = {name: permit for name, permit in permits.items() if "." not in name}
    special = {
        name.removeprefix("special."): permits[name] for name in permits if name.startswith("special.")
    }
    takes_complex = [name for name, facts in UFUNCS.items() if "c" in "".join(facts.cuda or ())]
    return table(
        ("Ufuncs", "Generated kernel", "CuPy's function"),
        ("NumPy's", *by_route(numpys)),
        ("Also on complex numbers", listed(takes_complex), ""),
        ("With `.reduce`", listed([name for name in numpys if f"{name}.reduce" in permits]), ""),
        ("`scipy.special`", *by_route(special)),
    )


def functions():
    rows = [(group, *by_route(by_name(permits))) for group, permits in GROUPS.items()]
    return table(("Functions", "Generated kernel", "CuPy's function"), *rows)


def refusals():
    names = defaultdict(list)
    names[reasons.BAD_CAST.text] += ["astype", "setitem"]
    names[reasons.NEGATIVE_POWER.text] += ["power"]
    names[reasons.NOT_FINITE.text] += [name for name, facts in UFUNCS.items() if facts.cuda_finite]
    for name, permit in allowed.ROWS.items():
        for check in permit.checks:
            if isinstance(check, guards.Guard):
                names[check.reason].append(name)
    return table(("Refused when", "Ops"), *((str(reason), listed(ops)) for reason, ops in names.items()))


def current():
    """The page as it should be."""
    tables = {"ufuncs": ufuncs, "functions": functions, "refusals": refusals}
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{tables[match[2]]()}\n\n{match[3]}",
        PAGE.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(current(), encoding="utf-8")
