"""Carry out a call's plan on a GPU, and give the results NumPy's form."""

import contextlib
import functools
import importlib
import operator
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.cupy import plans
from nbdispatch.backends.cupy.allowed import Permit
from nbdispatch.backends.cupy.context import Context
from nbdispatch.backends.cupy.expressions import convert
from nbdispatch.backends.cupy.indexing import Given, is_array
from nbdispatch.backends.cupy.launch import copy_kernel
from nbdispatch.backends.cupy.rehearsal import Outcome, ScalarOutcome, map_results
from nbdispatch.backends.device import Device, DeviceArray
from nbdispatch.program.ir import Value
from nbdispatch.reasons import Refusal


def routine(name: str) -> Any:
    """CuPy's function for an op."""
    if name.startswith("special."):
        return getattr(importlib.import_module("cupyx.scipy.special"), name.removeprefix("special."))
    return operator.attrgetter(name)(importlib.import_module("cupy"))


def split(row: Permit, given: Given) -> tuple[list[Any], Given]:
    """CuPy often has other names for operands, and another order for the rest."""
    positional = [name for name in row.operands.split() if not name.endswith("=")]
    return [given[name] for name in positional], {k: v for k, v in given.items() if k not in positional}


def _as_arrays(device: Device, row: Permit, given: Given) -> Given:
    """CuPy takes scalar operands in few places, and promotes mixed ones by the rules of C."""
    names = [name for name in row.operand_names if name in given and name != "index"]
    groups = {name: given[name] if isinstance(given[name], list | tuple) else [given[name]] for name in names}
    items = [item for group in groups.values() for item in group if not isinstance(item, str)]
    common = row.common and row.common(
        *(item.dtype if is_array(item) else np.asarray(item).dtype for item in items)
    )

    def change(item: Any) -> Any:
        if is_array(item):
            return item if common is None else item.astype(common, copy=False)
        if isinstance(item, str):
            return item
        return plans.to_device(device, np.asarray(item if common is None else convert(item, common)))

    changed = {name: [change(item) for item in group] for name, group in groups.items()}
    return given | {name: new if groups[name] is given[name] else new[0] for name, new in changed.items()}


def _conform(device: Device, context: Context, taken: set[int], outcome: Outcome, result: Any) -> Any:
    if isinstance(outcome, ScalarOutcome):
        return outcome.type(result.get()[()] if is_array(result) else result)
    if not result.size:
        raise Refusal(reasons.EMPTY)
    if result.ndim != len(outcome.order):
        raise Refusal(reasons.OTHER_AXES)
    wanted, found = outcome.value(result.shape), Value.of(result)
    memory = result.data.mem
    # CuPy may answer with a view of an argument, of another result or of a much larger temporary.
    if found != wanted or memory.ptr in taken or memory.size > 2 * wanted.nbytes + 512:
        return device.prepare_kernel(copy_kernel(found, wanted))(result, context.empty(wanted))
    taken.add(memory.ptr)
    return result


def perform(
    device: Device, context: Context, name: str, plan: plans.CallPlan, arrays: list[DeviceArray]
) -> Any:
    row, given = plan.row, plans.fill_slots(device, plan.given, arrays)
    plan.check(context.cupy, given)
    if plan.kernels:
        results = [
            device.prepare_kernel(kernel)(*plans.fill_slots(device, slots, arrays))
            for kernel, slots in plan.kernels
        ]
        if isinstance(plan.outcomes, ScalarOutcome):
            return plan.outcomes.type(results[0])
        return None if plan.op.writes_first else results[0] if len(results) == 1 else tuple(results)
    if any(array.data.ptr % array.dtype.itemsize for array in arrays):
        raise Refusal(reasons.UNALIGNED)
    given = _as_arrays(device, row, given)
    # By default a solver that fails returns garbage and says nothing.
    solves = name.startswith("linalg.")
    try:
        with (
            importlib.import_module("cupyx").errstate(linalg="raise") if solves else contextlib.nullcontext()
        ):
            if row.routine:
                result = row.routine(context.cupy, **given)
            else:
                args, kwargs = split(row, given)
                result = routine(name)(*args, **kwargs)
    except (ValueError, ZeroDivisionError) as error:
        raise Refusal(reasons.BAD_VALUES) from error
    taken = {array.data.mem.ptr for array in arrays}
    return map_results(functools.partial(_conform, device, context, taken), plan.outcomes, result)
