"""Each op on the reviewed list, against NumPy, for several dtypes and in uneven chunks.

The lines take turns with the dtypes. With NBDISPATCH_ALL_DTYPES=1 each line has them all.
"""

import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.backends.dask_.support import assert_close, on_dask
from tests.notebooks import ops_on

da = pytest.importorskip("dask.array", reason="Dask is not installed: pip install -e '.[dask]'")

from nbdispatch.backends.dask import large, memory, protocols, routines  # noqa: E402

TEXT = (Path(__file__).parent / "routines.txt").read_text(encoding="utf-8")
LINES = [line for line in TEXT.splitlines() if line and not line.startswith("#")]
INEXACT, EXACT = ["float64", "float32", "complex128"], ["int8", "uint8", "bool"]
CASES = [
    pytest.param(line, dtype, id=f"{line[:50]}-{dtype}")
    for number, line in enumerate(LINES)
    for turn, dtype in enumerate(INEXACT + EXACT)
    if turn % 3 == number % 3 or "NBDISPATCH_ALL_DTYPES" in os.environ
]
CHUNKS = {"d": ((5, 18), (9, 8)), "e": ((11, 1, 11), -1), "c": ((3, 4), -1, (2, 7)), "v": ((100, 1, 290),)}
CHUNKS |= {"n": ((20, 3), (1, 16)), "m": ((7, 16), -1), "i": (-1, (4, 13))}
LARGEST = 300
LEFT_TO_NUMPY = {
    "bool": ("gradient", "histogram"),
    "complex128": ("histogram", "unique", "median", "corrcoef"),
}


@pytest.fixture(autouse=True)
def smaller_machine(small_machine):
    memory.set_largest_result(LARGEST)


def arrays(dtype):
    rng = np.random.default_rng(5)

    def values(*shape):
        real = rng.integers(-3, 6, shape) * (1 if dtype[0] in "iub" else rng.choice([1, 0.77], shape))
        return (real + 1j * rng.integers(0, 2, shape) if dtype[0] == "c" else real).astype(dtype)

    names = {"d": values(23, 17), "e": values(23, 17), "c": values(7, 8, 9), "v": values(391)}
    names |= {"x": values(23, 17), "row": values(17), "n": names["d"].copy()}
    if dtype[0] in "fc":
        names["n"][[2, 21], [9, 3]] = names["n"][:, 5] = np.nan
    return names | {"m": rng.random((23, 17)) < 0.4, "i": rng.integers(0, 17, (23, 17)), "np": np}


def as_large(names):
    return names | {
        name: protocols.from_dask(da.from_array(names[name], cuts)) for name, cuts in CHUNKS.items()
    }


def outcome(run, line, names):
    with warnings.catch_warnings(action="ignore"):
        try:
            run(line, names)
        except (TypeError, ValueError) as error:
            return type(error), str(error)


def assert_same(ours, plain, where, largest):
    if isinstance(plain, list | tuple):
        assert (type(ours), len(ours)) == (type(plain), len(plain)), where
        for number, pair in enumerate(zip(ours, plain, strict=True)):
            assert_same(*pair, f"{where}[{number}]", largest)
        return
    if large.is_large(ours) and (axes := large.view_of(ours).axes_in_memory()) and plain.flags.writeable:
        strides = [
            stride // plain.itemsize for stride, n in zip(plain.strides, plain.shape, strict=True) if n > 1
        ]
        assert np.argsort([stride for _, stride in axes]).tolist() == np.argsort(strides).tolist(), where
    assert_close(ours, plain, where, largest)


def check(line, dtype, run, largest, request):
    if not any(op in line for op in LEFT_TO_NUMPY.get(dtype, ())):
        request.getfixturevalue("no_loading")
    plain, ours = arrays(dtype), as_large(arrays(dtype))
    error = outcome(exec, line, plain)
    assert outcome(run, line, ours) == error
    assert not error or dtype != "float64" or re.search(r"<<|bitwise|imag =", line)
    for name in {"r", *re.findall(r"\w+", line)} & plain.keys() - {"np"}:
        if name == "r" or not line.startswith("r =") or "out=" in line:
            assert_same(ours[name], plain[name], name, largest)
    return error


@pytest.mark.parametrize(("line", "dtype"), CASES)
def test_in_a_dispatched_cell(line, dtype, request):
    error = check(line, dtype, on_dask, LARGEST, request)
    assert error or ops_on("dask") or any(op in line for op in LEFT_TO_NUMPY.get(dtype, ()))


@pytest.mark.parametrize(
    "line", [line for line in LINES if "shuffle" not in line], ids=lambda line: line[:50]
)
def test_in_a_plain_cell(line, request):
    check(line, "float64", exec, -1, request)


def test_every_routine_is_tried():
    names = {name.rpartition(".")[2] for name in routines.NAMES} - {"getitem", "setitem", "conjugate"}
    assert names - set(re.findall(r"\.(\w+)", TEXT)) == {"matmul", "matrix_transpose"}  # `@` and `.mT`
