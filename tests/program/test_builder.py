"""The builder lays results out as NumPy does, and nothing else makes a kernel."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import nbdispatch as nd
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.registry import registry
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Instruction, Kernel, Value

PACKAGE = Path(nd.__file__).parent
F8, F4 = np.dtype("f8"), np.dtype("f4")
CUBE = np.ones((3, 4, 5))


@pytest.mark.parametrize(
    ("left", "right"),
    [(CUBE, CUBE), (CUBE.T, CUBE.T), (CUBE.T, np.float64(2)), (CUBE.transpose(1, 2, 0)[::2], CUBE[:, 0, 0])],
)
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), ((2, 0), True), ((1,), False)])
def test_results_lie_as_numpys_do(left, right, axis, keepdims):
    builder = KernelBuilder(map(Value.of, (left, right)))
    added = builder.apply(registry["add"], Loop(np.add, (F8, F8), F8), [0, 1])
    builder.apply(registry["astype"], Loop(None, (F4,), F4), [added])
    builder.reduce(registry["sum"], Loop(np.add, (F4,), F4), axis, keepdims)
    narrow = (left + right).astype(F4)
    expected = left + right, narrow, narrow.sum(axis, keepdims=keepdims)
    assert [each.result for each in builder.finish().instructions] == list(map(Value.of, expected))


def made_by_hand(source):
    """The calls of the two classes and, in a file that names them, of `replace` with a field of theirs."""
    is_named = re.search(r"\b(Kernel|Instruction)\b", source)
    fields = {*Kernel.__slots__, *Instruction.__slots__} if is_named else set()
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call):
            name = ast.unparse(call.func).rpartition(".")[2]
            changes = name == "replace" and fields & {keyword.arg for keyword in call.keywords}
            if changes or name in ("Kernel", "Instruction"):
                yield ast.unparse(call)


def test_only_the_builder_makes_kernels_and_instructions():
    assert len(list(made_by_hand("ir.Kernel((), [replace(root, args=(2,)), Instruction()])"))) == 3
    makers = {path for path in PACKAGE.rglob("*.py") if any(made_by_hand(path.read_text(encoding="utf-8")))}
    assert makers == {PACKAGE / "program" / "builder.py"}
