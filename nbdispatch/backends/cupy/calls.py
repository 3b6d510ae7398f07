"""Carry out a call's plan on a GPU, and give the results NumPy's layout."""

import functools
import importlib
import operator
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.cupy import plans
from nbdispatch.backends.cupy.allow_listed import AllowListed
from nbdispatch.backends.cupy.allowed import Permit
from nbdispatch.backends.cupy.expressions import convert
from nbdispatch.backends.cupy.indexing import Given, dtype_of, is_array
from nbdispatch.backends.cupy.launch import copy_kernel
from nbdispatch.backends.cupy.rehearsal import Outcome, map_results
from nbdispatch.backends.device import DeviceArray
from nbdispatch.backends.nested import replace_arrays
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


def _is_operand(thing: Any) -> bool:
    return not isinstance(thing, dict | list | tuple | str)


def _as_arrays(device: AllowListed, row: Permit, given: Given) -> Given:
    """CuPy takes scalar operands in few places, and promotes mixed ones by the rules of C."""
    operands = {name: given[name] for name in row.operand_names if name in given and name != "index"}
    items: list[Any] = []
    replace_arrays(operands, items.append, _is_operand)
    common = row.common and row.common(*map(dtype_of, items))

    def change(item: Any) -> Any:
        if is_array(item):
            return item if common is None else item.astype(common, copy=False)
        return device.to_device(np.asarray(item if common is None else convert(item, common)))

    return given | dict(replace_arrays(operands, change, _is_operand))


def _conform(device: AllowListed, taken: set[int], outcome: Outcome, result: Any) -> Any:
    if not outcome.order:
        return result.get()[()] if is_array(result) else result
    if not result.size:
        raise Refusal(reasons.EMPTY)
    if result.ndim != len(outcome.order):
        raise Refusal(reasons.OTHER_AXES)
    wanted, found = outcome.value(result.shape), Value.of(result)
    memory = result.data.mem
    # CuPy may answer with a view of an argument, of another result or of a much larger temporary.
    if found != wanted or memory.ptr in taken or memory.size > 2 * wanted.nbytes + 512:
        return device.generate(copy_kernel(found, wanted))(result)
    taken.add(memory.ptr)
    return result


def perform(device: AllowListed, plan: plans.CallPlan, arrays: list[DeviceArray]) -> Any:
    cupy, row, given = importlib.import_module("cupy"), plan.row, device.fill_slots(plan.given, arrays)
    plan.check(cupy, given)
    if plan.kernels:
        results = [
            device.generate(kernel)(*device.fill_slots(slots, arrays)) for kernel, slots in plan.kernels
        ]
        return results[0] if len(results) == 1 else results
    if any(array.data.ptr % array.dtype.itemsize for array in arrays):
        raise Refusal(reasons.UNALIGNED)
    given = _as_arrays(device, row, given)
    try:
        # By default a solver that fails returns garbage and says nothing.
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            if row.routine:
                result = row.routine(cupy, **given)
            else:
                args, kwargs = split(row, given)
                result = routine(plan.op.name)(*args, **kwargs)
    except (ValueError, ZeroDivisionError) as error:
        raise Refusal(reasons.BAD_VALUES) from error
    taken = {array.data.mem.ptr for array in arrays}
    return map_results(functools.partial(_conform, device, taken), plan.outcomes, result)
