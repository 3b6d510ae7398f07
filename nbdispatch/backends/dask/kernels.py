"""Kernels, cut into chunks for Dask."""

from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Launch
from nbdispatch.backends.dask import (
    formulas,
    graphs,
    large,
    results,
)
from nbdispatch.backends.dask.chunks import Reduction, Term
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.backends.dask.protocols import LargeResult
from nbdispatch.program.ir import Kernel
from nbdispatch.program.layout import may_overlap_itself
from nbdispatch.reasons import Refusal


def _terms(kernel: Kernel) -> list[Term]:
    count = len(kernel.inputs)
    return [
        Term(
            instruction.op.name,
            instruction.ufunc,
            tuple(arg if arg < count else ~(arg - count) for arg in instruction.args),
            instruction.dtypes,
            instruction.result.dtype,
        )
        for instruction in kernel.instructions[: -1 if kernel.reduces else None]
    ]


def _reduce(kernel: Kernel, formula: Formula, in_c_order: bool) -> Any:
    root, attrs = kernel.root, dict(kernel.root.attrs)
    assert root.ufunc is not None
    reduction = Reduction(root.op.name, root.ufunc, attrs["axis"], root.dtypes[0])
    is_computed_now = not root.result.shape or results.fits(root.result)
    formula = formula if is_computed_now else results.frozen(formula)
    array = graphs.reduce(formula, results.grid_for(formula), reduction, attrs["keepdims"])
    if is_computed_now:
        return results.in_memory(array, root.result)
    return large.of_formula(formulas.leaf(array, formula.depth + 1), in_c_order)


def _result(kernel: Kernel, formula: Formula, operands: list[Any]) -> Any:
    in_c_order = all(map(large.in_c_order, operands))
    if kernel.reduces:
        return _reduce(kernel, formula, in_c_order)
    if not results.fits(formula.value):
        return large.of_formula(formula, in_c_order)
    result = results.in_memory(results.chunked(formula), kernel.root.result)
    keeps_class = type(operands[0]) is np.memmap and all(term.op == "astype" for term in formula.terms)
    return result.view(np.memmap) if keeps_class else result


def prepare(threads: int | None, kernel: Kernel) -> Launch:
    if kernel.target and may_overlap_itself(kernel.target):
        raise Refusal(reasons.SHARED_ELEMENTS)
    return partial(_launch, threads, kernel, _terms(kernel))


def _launch(threads: int | None, kernel: Kernel, terms: list[Term], *given: Any) -> Any:
    operands = [
        operand if value.shape else np.asarray(operand, value.dtype)[()]
        for operand, value in zip(given, kernel.inputs, strict=False)
    ]
    with large.for_op(LargeResult, threads, operands):
        formula = formulas.compose(kernel.shape, list(map(large.unwrapped, operands)), terms)
        if kernel.target:
            results.store(formula, given[-1])
            return given[-1]
        return _result(kernel, formula, operands)
