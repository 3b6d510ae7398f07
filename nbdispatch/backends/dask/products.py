"""Matrix products."""

import math
from typing import Any

import dask.array as da
import numpy as np

from nbdispatch.backends.dask import formulas, graphs, grids, results
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.backends.dask.schedulers import Scheduler
from nbdispatch.program.ir import Shape, Value


def result_of(left: Any, right: Any) -> Value | None:
    """None if the shapes do not agree."""
    if left.shape[-1] != right.shape[-min(2, right.ndim)]:
        return None
    try:
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        return None
    shape = (*stack, *left.shape[-2:-1], *(right.shape[-1:] if right.ndim > 1 else ()))
    return Value(np.result_type(left.dtype, right.dtype), shape)


def matmul(scheduler: Scheduler, left: Any, right: Any, result: Value) -> Any:
    rows: Shape = left.shape if left.ndim > 1 else (1, *left.shape)
    columns: Shape = right.shape if right.ndim > 1 else (*right.shape, 1)
    left_grid, right_grid = grids.product_grids(rows, columns, result.dtype.itemsize, scheduler.threads)
    factors: list[Formula] = [formulas.formula_of(left), formulas.formula_of(right)]
    if not results.fits(result):
        factors = list(map(formulas.frozen, factors))
    if math.prod(map(len, left_grid)) * len(right_grid[-1]) > grids.MOST_CHUNKS:
        raise grids.too_large(result.shape)
    product = da.matmul(
        graphs.build(factors[0], left_grid[-left.ndim :]), graphs.build(factors[1], right_grid[: right.ndim])
    )
    return results.of_array(scheduler, product.astype(result.dtype), max(factor.depth for factor in factors))
