"""All that is decided about a call before its values are read. The GPU and its simulation share it."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch import reasons
from nbdispatch.backends.cupy import checks, formulas, rehearsal
from nbdispatch.backends.cupy.allowed import ROWS, Permit
from nbdispatch.backends.cupy.expressions import BoundKernel, Slot, Store, lower
from nbdispatch.backends.cupy.guards import Guard, Need
from nbdispatch.backends.cupy.indexing import Given, arrays_in, for_rehearsal, is_array
from nbdispatch.backends.device import DeviceArray
from nbdispatch.backends.nested import rebuilt, replace_arrays
from nbdispatch.ops.op import Op
from nbdispatch.ops.signatures import signature_of
from nbdispatch.reasons import Reason, Refusal

_LONGEST_LIST = 1024
MOST_PLANS = 2048
_CONSTANTS = (int, str, np.bool_, np.number, type, np.dtype)
_array_types: set[type] = set()
_plans: dict[Any, "CallPlan | Reason"] = {}


@dataclass(frozen=True, eq=False)
class CallPlan:
    op: Op
    row: Permit
    arguments: tuple[Any, Any]
    """Positional and named, with slots for arrays."""
    given: Given
    """Those that are not at their defaults, by name."""
    constants: list[NDArray[Any]]
    """Lists of numbers among the operands. Their slots come after those of the call's arrays."""
    outcomes: Any
    kernels: list[BoundKernel]
    """One for each result, or none if CuPy runs the op."""
    guards: list[Guard]

    def check(self, library: Any, given: Given) -> None:
        for guard in self.guards:
            if not guard.test(library, given):
                raise Refusal(reasons.GPU_CONDITION(guard.reason))


def _key(thing: Any, arrays: list[DeviceArray]) -> Any:
    """Equal for arguments that get the same plan. Collects the arrays as it goes."""
    kind: Any = type(thing)
    if kind is tuple and len(thing) <= _LONGEST_LIST:
        return kind, *[_key(item, arrays) for item in thing]
    if kind in _array_types:
        arrays.append(thing)
        return thing.dtype.char, thing.dtype, thing.shape, thing.strides  # long and long long compare equal
    if isinstance(thing, float | complex | np.inexact):
        return kind, np.asarray(thing).tobytes()
    if thing is None or thing is ... or isinstance(thing, _CONSTANTS):
        return kind, thing
    if isinstance(thing, slice):
        return slice, _key((thing.start, thing.stop, thing.step), arrays)
    if isinstance(thing, list | tuple) and len(thing) <= _LONGEST_LIST:
        return type(thing), *(_key(item, arrays) for item in thing)
    if isinstance(thing, np.ndarray) or not is_array(thing):
        raise Refusal(reasons.GPU_LACKS("what is neither an array, a number nor a short list"))
    _array_types.add(kind)
    return _key(thing, arrays)


def plan_for(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[CallPlan, list[DeviceArray]]:
    """Also returns the call's arrays, in the order of their slots."""
    arrays: list[DeviceArray] = []
    key = op, _key(tuple(args), arrays), _key(tuple(kwargs.items()), arrays) if kwargs else None
    plan = _plans.get(key)
    if plan is None:
        try:
            plan = _make_plan(op, tuple(args), dict(kwargs))
        except Refusal as refusal:
            plan = refusal.reason
        if len(_plans) >= MOST_PLANS:
            _plans.clear()
        _plans[key] = plan
    if isinstance(plan, Reason):
        raise Refusal(plan)
    return plan, arrays


class _Slots:
    """Numbers a call's arrays, and then the lists of numbers that stand for arrays."""

    def __init__(self) -> None:
        self.count = 0
        self.constants: list[NDArray[Any]] = []

    def add(self, array: Any) -> Slot:
        if array.dtype not in formulas.DTYPES:
            raise Refusal(reasons.GPU_DTYPE)
        if not array.shape or not array.nbytes:
            raise Refusal(reasons.EMPTY if array.shape else reasons.GPU_LACKS("an array with no axes"))
        if any(stride % array.dtype.itemsize for stride in array.strides):
            raise Refusal(reasons.UNALIGNED)
        self.count += 1
        return Slot(array.dtype, array.shape, array.strides, self.count - 1)

    def operand(self, thing: Any, *, is_index: bool = False) -> Any:
        if not isinstance(thing, list | tuple):
            return thing
        if arrays_in(thing) or (is_index and isinstance(thing, tuple)):
            return rebuilt(thing, map(self.operand, thing))
        self.constants.append(np.array(thing))
        return self.add(self.constants[-1])


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (
        type(value) in (int, float, str) and type(value) is type(default) and value == default
    )


def _by_name(op: Op, row: Permit, bound: inspect.BoundArguments) -> Given:
    given: Given = {}
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            given.update(value)
        elif not _is_default(value, parameter.default):
            given[name] = value
    for name, value in given.items():
        if name not in row.operand_names + row.options.split():
            raise Refusal(reasons.GPU_LACKS(f"the {name} argument of {op.name}"))
        if name not in row.operand_names and arrays_in(value):
            raise Refusal(reasons.GPU_LACKS(f"an array as the {name} argument of {op.name}"))
    return given


def _check_operands(op: Op, row: Permit, given: Given) -> None:
    for name in row.operand_names:
        if name == "index" or given.get(name) is None:
            continue
        for item in given[name] if isinstance(given[name], list | tuple) else [given[name]]:
            if is_array(item) and item.dtype.char not in row.dtypes:
                raise Refusal(reasons.GPU_LACKS(f"{item.dtype.name} in {op.name}"))
            if not is_array(item) and np.asarray(item).dtype not in formulas.DTYPES and name != "operands":
                raise Refusal(reasons.NOT_PLAIN)
            if isinstance(item, complex | np.complexfloating) and "D" not in row.dtypes:
                raise Refusal(reasons.GPU_LACKS(f"complex numbers in {op.name}"))
    if row.operands and not row.lengths and not arrays_in(given):
        raise Refusal(reasons.NO_ARRAY)


def _rehearse(op: Op, row: Permit, bound: inspect.BoundArguments, given: Given) -> Any:
    given = for_rehearsal(given) if "index" in given else dict(given)
    sizes = {name: np.asarray(given[name]) for name in row.lengths.split() if name in given}
    wanted = [length for size in sizes.values() for length in size.ravel().tolist()]
    if any(type(length) is not int or length < 1 for length in wanted):
        raise Refusal(reasons.GPU_LACKS("a length that is not a positive integer"))
    lengths = rehearsal.shrink(wanted + [length for slot in arrays_in(given) for length in slot.shape])
    for name, size in sizes.items():
        given[name] = tuple(lengths[n] for n in size.tolist()) if size.ndim else lengths[size.item()]
    invertible = op.name.startswith("linalg.")
    small = replace_arrays(given, lambda slot: rehearsal.stand_in(slot.value, lengths, invertible), is_array)
    bound.arguments.update({name: value for name, value in small.items() if name in bound.arguments})
    return rehearsal.rehearse(lambda: op.function(*bound.args, **bound.kwargs), arrays_in(small))


def _lower(row: Permit, given: Given, outcomes: Any) -> list[BoundKernel]:
    trees = row.lower(**given) if row.lower else None
    if trees is None:
        if row.lower and not row.routine:
            raise Refusal(reasons.NO_ARRAY)
        return []
    if isinstance(trees, Store):
        return [lower(trees.source, trees.target.value, trees.target)]
    pairs = zip(trees, outcomes, strict=True) if isinstance(trees, tuple) else [(trees, outcomes)]
    return [lower(tree, outcome.value(tree.shape)) for tree, outcome in pairs]


def _make_plan(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallPlan:
    row, slots = ROWS[op.name], _Slots()
    args, kwargs = replace_arrays((args, kwargs), slots.add, is_array)
    try:
        bound = signature_of(row.signature or op.function).bind(*args, **kwargs)
        given = _by_name(op, row, bound)
        for name in row.operand_names:
            if name in given:
                given[name] = slots.operand(given[name], is_index=name == "index")
        _check_operands(op, row, given)
        for need in row.checks:
            if isinstance(need, Need) and not need.test(given):
                raise Refusal(reasons.GPU_CONDITION(need.reason))
        outcomes = _rehearse(op, row, bound, given)
        kernels = _lower(row, given, outcomes)
    except (TypeError, ValueError, LookupError, AttributeError):
        # Nothing has checked the arguments yet, so a need can meet a tuple where it expects an array.
        raise Refusal(reasons.GPU_LACKS(f"these arguments of {op.name}")) from None
    for lowered in kernels:
        checks.check_kernel(lowered.kernel)
    # A generated store copes with overlap, and has no index arrays to check.
    guards = (
        [] if kernels and op.writes_first else [check for check in row.checks if isinstance(check, Guard)]
    )
    return CallPlan(op, row, (args, kwargs), given, slots.constants, outcomes, kernels, guards)
