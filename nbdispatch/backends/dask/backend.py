"""Kernels and calls, cut into chunks for Dask."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from nbdispatch.backends.base import Backend, Call, Launch, Refusal
from nbdispatch.backends.dask import calls, events, formulas, graphs, grids, results, schedulers
from nbdispatch.backends.dask.chunks import Fold, Term
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.backends.dask.schedulers import Scheduler
from nbdispatch.program.ir import Kernel
from nbdispatch.program.layout import may_overlap_itself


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


def _reduce(scheduler: Scheduler, kernel: Kernel, formula: Formula) -> Any:
    root, attrs = kernel.root, dict(kernel.root.attrs)
    assert root.ufunc is not None
    fold = Fold(root.op.name, root.ufunc, attrs["axis"], root.dtypes[0])
    if not results.fits(root.result):
        formula = formulas.frozen(formula)
    array = graphs.reduce(formula, grids.grid_for(formula, scheduler.threads), fold, attrs["keepdims"])
    return results.of_array(scheduler, array, formula.depth, root.result)


class DaskBackend(Backend):
    name = "dask"
    lazy_types = (da.Array, np.memmap)

    def __init__(self, threads: int | None) -> None:
        self.threads = threads

    def missing(self) -> None:
        return None

    def describe(self) -> str:
        if client := schedulers.current_client():
            return f"Dask {dask.__version__}, the cluster at {client.scheduler.address}"
        count = schedulers.current(self.threads).threads
        return f"Dask {dask.__version__}, {count} local thread{'s' * (count != 1)}"

    def prepare(self, kernel: Kernel) -> Launch:
        if kernel.target and may_overlap_itself(kernel.target):
            raise Refusal("elements of the target share memory")
        return partial(self._launch, kernel, _terms(kernel))

    def _launch(self, kernel: Kernel, terms: list[Term], *given: Any) -> Any:
        if not all(map(formulas.is_dense, given)):
            raise Refusal("the chunks of a Dask array are not plain NumPy arrays")
        operands = [
            operand if value.shape else np.asarray(operand, value.dtype)[()]
            for operand, value in zip(given, kernel.inputs, strict=False)
        ]
        scheduler = schedulers.current(self.threads)
        results.shorten(scheduler, operands)
        formula = formulas.compose(kernel.shape, operands, terms)
        if kernel.target:
            results.store(scheduler, formula, given[-1])
            return given[-1]
        if kernel.reduces:
            result = _reduce(scheduler, kernel, formula)
        else:
            result = results.of_formula(scheduler, formula, kernel.root.result)
        for observer in events.lazy_observers if formulas.is_lazy(result) else ():
            observer(kernel.root.place)
        return result

    def run(self, call: Call) -> Any:
        return calls.run(partial(schedulers.current, self.threads), call)
