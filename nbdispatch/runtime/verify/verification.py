"""`--verify`: run accelerated work on NumPy too, and report the first mismatch."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Launch
from nbdispatch.backends.interpret import evaluate
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel, Place
from nbdispatch.runtime.device import offload, residency
from nbdispatch.runtime.stats import counters
from nbdispatch.runtime.verify import rounding
from nbdispatch.runtime.verify.agreement import difference, may_pick_either_zero


def checker(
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
        counters.note(place, f"{reasons.MISMATCH} {place.line}: {what} gave {found}." if found else verified)

    return check


def _bring_home(values: Any, place: Place) -> None:
    table = residency.of_thread()
    _each_array(values, lambda array: table.bring_home([array], place, reasons.IS_VERIFIED))


def _each_array(values: Any, change: Callable[[Any], Any]) -> Any:
    return offload.replace_arrays(values, change, lambda value: isinstance(value, np.ndarray))


def _copied(values: Any) -> Any:
    """An array that is given twice has one copy."""
    memo: dict[int, Any] = {}
    return _each_array(values, lambda array: copy.deepcopy(array, memo))


def of_kernel(kernel: Kernel, launch: Launch, exact: bool) -> Launch:
    place, count = kernel.root.place, len(kernel.inputs)
    what = ", ".join(instruction.op.name for instruction in kernel.instructions)

    def verified(*operands: Any) -> Any:
        _bring_home(operands, place)
        inputs = operands[:count]
        target = np.empty_like(operands[-1]) if kernel.target else None
        trials: Iterable[Any] = (
            () if exact else rounding.kernel_trials(kernel, _copied(inputs) if kernel.target else inputs)
        )
        if target is not None:
            trials = (np.broadcast_to(trial, target.shape) for trial in trials)
        check = checker(place, what, lambda: evaluate(kernel, inputs, target), exact, trials)
        result = launch(*operands)
        check(result)
        return result

    return verified


def skipped(kernel: Kernel, launch: Launch) -> Launch:
    def unverified(*operands: Any) -> Any:
        place = kernel.root.place
        counters.note(
            place, f"Line {place.line} was not verified: its arrays are lazy or too large for NumPy."
        )
        return launch(*operands)

    return unverified


def of_call(
    place: Place, backend: str, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], target: Any
) -> Callable[[Any], None] | None:
    if op.name in ("empty", "empty_like"):
        return None
    _bring_home((args, kwargs), place)

    def compute(*args: Any, **kwargs: Any) -> Any:
        if target is None:
            return op.function(*args, **kwargs)
        op.function(written := args[0].copy(), *args[1:], **kwargs)
        return written

    exact = backend != "cupy"
    trials = (
        () if exact else rounding.call_trials(op, args if target is None else _copied(args), kwargs, compute)
    )
    return checker(place, op.name, lambda: compute(*args, **kwargs), exact, trials)


def of_implementation(
    place: Place, op: Op, body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Callable[[Any], None]:
    """For a user's function in place of an op's body. Either may write to its arguments, so those count."""
    _bring_home((args, kwargs), place)

    def with_arguments(result: Any, *given: Any) -> Any:
        arrays: list[Any] = []
        _each_array(given, arrays.append)
        return result, arrays

    def compute(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _copied((args, kwargs))
        return with_arguments(body(*args, **kwargs), args, kwargs)

    before = _copied((args, kwargs))
    trials = rounding.call_trials(op, before[0], before[1], compute)
    check = checker(place, op.name, lambda: compute(*args, **kwargs), False, trials)
    return lambda result: check(with_arguments(result, args, kwargs))
