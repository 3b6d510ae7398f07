import numpy as np

from nbdispatch.api.programs import Program
from tests.oracle import bits


def exported(program):
    source, names = program.to_python("numpy"), {}
    assert "nbdispatch" not in source
    exec(source, names)
    return names["program"]


def reloaded(program, folder):
    program.save(folder / "program.json")
    return Program.load(folder / "program.json")


def assert_identical(ours, numpys):
    assert type(ours) is type(numpys)
    if isinstance(numpys, dict):
        assert ours.keys() == numpys.keys()
        ours, numpys = list(ours.values()), list(numpys.values())
    if isinstance(numpys, list | tuple):
        for one, other in zip(ours, numpys, strict=True):
            assert_identical(one, other)
    elif isinstance(numpys, np.ndarray | np.generic):
        assert (ours.dtype, ours.shape) == (numpys.dtype, numpys.shape)
        assert bits(ours) == bits(numpys)
    else:
        assert ours == numpys
