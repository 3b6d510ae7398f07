"""Carry out a call's plan on a GPU, and give the results NumPy's layout."""

import functools
import importlib
import operator
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.cupy import geometry, plans
from nbdispatch.backends.cupy.allow_listed import AllowListed
from nbdispatch.backends.cupy.allowed import Permit
from nbdispatch.backends.cupy.context import DeviceContext
from nbdispatch.backends.cupy.expressions import convert
from nbdispatch.backends.cupy.indexing import Given, arrays_in, dtype_of, is_array
from nbdispatch.backends.cupy.launch import copy_kernel
from nbdispatch.backends.cupy.rehearsal import Outcome, map_results
from nbdispatch.backends.device import DeviceArray
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.program.ir import DType, Value
from nbdispatch.program.layout import dense, stride_order
from nbdispatch.reasons import Refusal

_LONGEST_NARROW = 2**31
_WORKSPACE_PER_ELEMENT = 72
"""Bytes for a sort's copies, keys and workspace. CuPy 14.0 gives wrong values where Thrust has no room."""


def routine(name: str) -> Any:
    """CuPy's function for an op."""
    if name.startswith("special."):
        return getattr(importlib.import_module("cupyx.scipy.special"), name.removeprefix("special."))
    return operator.attrgetter(name)(importlib.import_module("cupy"))


def _is_operand(thing: Any) -> bool:
    return not isinstance(thing, dict | list | tuple | str)


def _common_dtype(row: Permit, given: Given) -> tuple[DType | None, bool]:
    """The dtype that the operands are cast to, and whether they all are arrays that have it."""
    items: list[Any] = []
    replace_arrays(_operands(row, given), items.append, _is_operand)
    common = row.common(*map(dtype_of, items)) if row.common else None
    return common, all(is_array(item) and (common is None or item.dtype == common) for item in items)


def _operands(row: Permit, given: Given) -> Given:
    return {name: given[name] for name in row.operand_names if name in given and name != "index"}


def _outruns_32_bits(array: Any) -> bool:
    """CuPy 14.0 chooses the width of its indices by a view's size, where its span decides."""
    if not is_array(array):
        return False
    start, end = geometry.extent(value := Value.of(array))
    return value.nbytes <= _LONGEST_NARROW < end - start + 1


class GpuCall:
    """A `Performer`, with all worked out that the plan settles."""

    def __init__(self, device: AllowListed, context: DeviceContext, plan: plans.CallPlan) -> None:
        self._device, self._cupy, self._plan = device, context.cupy, plan
        self._given = device.filler(plan.given)
        self._kernels = [(device.generate(kernel), device.filler(slots)) for kernel, slots in plan.kernels]
        is_old, slots = context.version < (14, 1), arrays_in(plan.given)
        self._has_wide_views = is_old and any(map(_outruns_32_bits, slots))
        sorted_slots = slots[1:] if plan.op.writes_first else slots
        sorts = is_old and plan.row.sorts and not plan.kernels
        self._workspace = sorts * _WORKSPACE_PER_ELEMENT * sum(slot.value.size for slot in sorted_slots)
        if plan.kernels:
            return
        if self._has_wide_views and plan.op.writes_first and _outruns_32_bits(slots[0]):
            raise Refusal(reasons.GPU_LACKS("a store in a view that spans 2 GiB, before CuPy 14.1"))
        self._common, self._is_ready = _common_dtype(plan.row, plan.given)
        self._positional = [name for name in plan.row.operands.split() if not name.endswith("=")]
        self._routine = None if plan.row.routine else routine(plan.op.name)
        if plan.op.name.startswith("linalg."):
            self._compute = self._solve  # type: ignore[method-assign]

    def __call__(self, arrays: list[DeviceArray]) -> Any:
        plan, given = self._plan, self._given(arrays)
        if self._has_wide_views:
            given = replace_arrays(given, self._dense, _outruns_32_bits)
        if self._workspace:  # which stays in the pool
            self._cupy.cuda.alloc(self._workspace)
        plan.check(self._cupy, given)
        if self._kernels:
            results = [launch(*operands(arrays)) for launch, operands in self._kernels]
            return results[0] if len(results) == 1 else results
        taken = set()
        for array in arrays:
            if array.data.ptr % array.itemsize:
                raise Refusal(reasons.UNALIGNED)
            taken.add(array.data.mem.ptr)
        if not self._is_ready:
            given |= replace_arrays(_operands(plan.row, given), self._as_array, _is_operand)
        try:
            result = self._compute(given)
        except (ValueError, ZeroDivisionError) as error:
            raise Refusal(reasons.BAD_VALUES) from error
        if type(plan.outcomes) is Outcome:
            return self._conform(taken, plan.outcomes, result)
        return map_results(functools.partial(self._conform, taken), plan.outcomes, result)

    def _compute(self, given: Given) -> Any:
        if self._routine:  # CuPy often has other names for operands, and another order for the rest
            operands = list(map(given.pop, self._positional))
            return self._routine(*operands, **given)
        assert self._plan.row.routine
        return self._plan.row.routine(self._cupy, **given)

    def _solve(self, given: Given) -> Any:
        """By default a solver that fails returns garbage and says nothing."""
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            return GpuCall._compute(self, given)

    def _as_array(self, item: Any) -> Any:
        """CuPy takes scalar operands in few places, and promotes mixed ones by the rules of C."""
        if is_array(item):
            return item if self._common is None else item.astype(self._common, copy=False)
        return self._device.to_device(
            np.asarray(item if self._common is None else convert(item, self._common))
        )

    def _dense(self, array: DeviceArray) -> DeviceArray:
        value = Value.of(array)
        return self._device.generate(
            copy_kernel(value, dense(value.dtype, value.shape, stride_order(value)))
        )(array)

    def _conform(self, taken: set[int], outcome: Outcome, result: Any) -> Any:
        if not outcome.order:
            return result.get()[()] if is_array(result) else result
        if not result.size:
            raise Refusal(reasons.EMPTY)
        if result.ndim != len(outcome.order):
            raise Refusal(reasons.OTHER_AXES)
        wanted, memory = outcome.value(result.shape), result.data.mem
        is_alike = result.dtype == wanted.dtype and result.strides == wanted.strides
        # CuPy may answer with a view of an argument, of another result or of a much larger temporary.
        if not is_alike or memory.ptr in taken or memory.size > 2 * result.nbytes + 512:
            return self._device.generate(copy_kernel(Value.of(result), wanted))(result)
        taken.add(memory.ptr)
        return result
