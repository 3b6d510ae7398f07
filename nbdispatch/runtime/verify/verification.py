"""`--verify`: run accelerated work on NumPy too, and report the first mismatch."""

import copy
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Backend, Call, Launch
from nbdispatch.backends.interpret import evaluate
from nbdispatch.backends.nested import replace_arrays
from nbdispatch.ops.op import Kind
from nbdispatch.program.ir import Kernel, Place
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.stats import counters
from nbdispatch.runtime.verify import rounding
from nbdispatch.runtime.verify.agreement import difference, may_pick_either_zero

_LARGEST_BYTES = 1 << 30


def _checker(
    place: Place, what: str, compute: Callable[[], Any], exact: bool, trials: Iterable[Any] = ()
) -> Callable[[Any], None]:
    """`what` has the ops' names, between commas. `trials` are from `rounding`, and allow for cancellation."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            expected = compute()
        except Exception as error:
            expected = error

    def check(result: Any) -> None:
        _bring_home([result], place)
        with warnings.catch_warnings(action="ignore"):
            found = (
                f"a result where NumPy raises {expected!r}"
                if isinstance(expected, Exception)
                else difference(result, expected, exact, trials, may_pick_either_zero(what.split(", ")))
            )
        verified = reasons.VERIFIED if exact else reasons.VERIFIED_TO_ROUNDING
        counters.note(place, reasons.MISMATCH(place.line, what, found) if found else verified)

    return check


def _bring_home(values: Any, place: Place) -> None:
    table = residency.of_thread()
    _each_array(values, lambda array: table.bring_home([array], place, reasons.TO_VERIFY))


def _each_array(values: Any, change: Callable[[Any], Any]) -> Any:
    return replace_arrays(values, change, lambda value: isinstance(value, np.ndarray))


def _copied(values: Any) -> Any:
    """An array that is given twice has one copy."""
    memo: dict[int, Any] = {}
    return _each_array(values, lambda array: copy.deepcopy(array, memo))


def _is_beyond_numpy(backend: Backend, values: Iterable[Any]) -> bool:
    """Under a backend that works out of core."""
    types = backend.chunked_types()
    return bool(types) and any(
        isinstance(x, types) or getattr(x, "nbytes", 0) > _LARGEST_BYTES for x in values
    )


def of_kernel(backend: Backend, kernel: Kernel, launch: Launch) -> Launch:
    place, count, exact = kernel.root.place, len(kernel.inputs), backend.is_exact
    what = ", ".join(instruction.op.name for instruction in kernel.instructions)

    def verified(*operands: Any) -> Any:
        if _is_beyond_numpy(backend, (*operands, kernel.domain)):
            counters.note(place, reasons.NOT_VERIFIED)
            return launch(*operands)
        _bring_home(operands, place)
        inputs = operands[:count]
        target = np.empty_like(operands[-1]) if kernel.target else None
        trials: Iterable[Any] = (
            () if exact else rounding.kernel_trials(kernel, _copied(inputs) if kernel.target else inputs)
        )
        if target is not None:
            trials = (np.broadcast_to(trial, target.shape) for trial in trials)
        check = _checker(place, what, lambda: evaluate(kernel, inputs, target), exact, trials)
        result = launch(*operands)
        check(result)
        return result

    return verified


def of_call(backend: Backend, call: Call, place: Place, launch: Callable[[], Any]) -> Any:
    """NumPy runs first if the op writes, and else afterwards, when the size of the result is known."""
    op, (args, kwargs), target = call.op, call.arguments or ((), {}), call.target
    if op.name in ("empty", "empty_like"):
        return launch()
    if op.kind is Kind.RANDOM:
        twin = partial(call.as_written.perform, (copy.deepcopy(args[0]), *args[1:]), kwargs, None)
        _checker(place, op.name, twin, True)(drawn := launch())
        return drawn

    def compute(*args: Any, **kwargs: Any) -> Any:
        if target is None:
            return op.function(*args, **kwargs)
        op.function(written := args[0].copy(), *args[1:], **kwargs)
        return written

    def checker() -> Callable[[Any], None]:
        _bring_home((args, kwargs), place)
        given = args if target is None else _copied(args)
        trials = () if backend.is_exact else rounding.call_trials(op, given, kwargs, compute)
        return _checker(place, op.name, lambda: compute(*args, **kwargs), backend.is_exact, trials)

    can_check = (
        call.arguments and call.written is None and not _is_beyond_numpy(backend, call.as_written.operands)
    )
    check = checker() if can_check and target is not None else None
    result = launch()
    if check:
        check(target)
    elif can_check and result is not None and not _is_beyond_numpy(backend, [result]):
        checker()(result)
    else:
        counters.note(place, reasons.NOT_VERIFIED)
    return result


def of_implementation(call: Call, place: Place, launch: Callable[[], Any]) -> Any:
    """For a user's function in place of an op's body. Either may write to its arguments, so those count."""
    args, kwargs = call.as_written.args, call.as_written.kwargs
    _bring_home((args, kwargs), place)

    def with_arguments(result: Any, *given: Any) -> Any:
        arrays: list[Any] = []
        _each_array(given, arrays.append)
        return result, arrays

    def compute(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _copied((args, kwargs))
        return with_arguments(call.as_written.perform(args, kwargs, None), args, kwargs)

    before = _copied((args, kwargs))
    trials = rounding.call_trials(call.op, before[0], before[1], compute)
    check = _checker(place, call.op.name, lambda: compute(*args, **kwargs), False, trials)
    result = launch()
    check(with_arguments(result, args, kwargs))
    return result
