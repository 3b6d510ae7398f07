"""The allow-list against the real CuPy wheel, which imports without a GPU."""

import inspect

import numpy as np
import pytest

from nbdispatch.backends.cupy import calls
from nbdispatch.backends.cupy.allowed import ROWS
from nbdispatch.ops.signatures import signature_of
from tests.backends.cupy_.calls import Call

DIRECT = [name for name, row in ROWS.items() if not row.lower and not row.routine and Call(name).exists]


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="CuPy is not installed")


@pytest.mark.parametrize("name", DIRECT)
def test_cupy_takes_what_a_row_passes(cupy, name):
    row, routine = ROWS[name], calls.routine(name)
    args = [name for name in row.operands.split() if not name.endswith("=")]
    kwargs = {name: None for name in row.operand_names + row.options.split() if name not in args}
    if isinstance(routine, cupy.ufunc):
        assert not kwargs and any(types.startswith("d" * len(args) + "->") for types in routine.types)
        return
    theirs, ours = inspect.signature(routine), signature_of(ROWS[name].signature or Call(name).op.function)
    theirs.bind(*args, **kwargs)
    # An argument left at NumPy's default is not passed, so CuPy's default has to mean the same.
    alike = {
        "keepdims": (np._NoValue, False),
        "minlength": (0, None),
        "rcond": (None, 1e-15),
        "dtype": (None, float),
    }
    for option in kwargs:
        pair = ours.parameters[option].default, theirs.parameters[option].default
        assert pair[0] == pair[1] or pair == alike.get(option), option


@pytest.mark.parametrize("name", [name for name in ROWS if Call(name).exists])
def test_rows_use_numpys_names(name):
    parameters = signature_of(ROWS[name].signature or Call(name).op.function).parameters
    unknown = set(ROWS[name].operand_names + ROWS[name].options.split()) - set(parameters)
    assert not unknown or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="this NumPy lacks the signatures")
@pytest.mark.parametrize("name", ["concatenate", "add.accumulate", "add.outer"])
def test_written_out_signatures_are_numpys(name):
    theirs = inspect.signature(Call(name).op.function).parameters
    ours = inspect.signature(ROWS[name].signature).parameters
    assert [(p.name, p.default) for p in ours.values() if p.kind is not p.VAR_KEYWORD] == [
        (p, theirs[p].default) for p in theirs if p in ours
    ]
