"""`--verify`: run accelerated work on NumPy too, and report the first mismatch."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nbdispatch.backends.base import Launch
from nbdispatch.backends.interpret import evaluate
from nbdispatch.ops.op import Op
from nbdispatch.program.ir import Kernel, Place
from nbdispatch.runtime import counting, harmless, offload, reasons, residency


def difference(ours: Any, numpys: Any, exact: bool) -> str | None:
    if isinstance(numpys, tuple | list):
        return next(filter(None, (difference(a, b, exact) for a, b in zip(ours, numpys, strict=True))), None)
    ours, numpys = np.asarray(ours), np.asarray(numpys)
    if (ours.dtype, ours.shape) != (numpys.dtype, numpys.shape):
        return f"{ours.dtype}{list(ours.shape)} where NumPy gives {numpys.dtype}{list(numpys.shape)}"
    if numpys.dtype.kind in "fc" and not exact:  # half the digits, on the scale of the whole array
        margin = np.finfo(numpys.dtype).eps ** 0.5 * np.abs(numpys[np.isfinite(numpys)]).max(initial=0)
        same = np.isclose(ours, numpys, rtol=0, atol=margin, equal_nan=True)
    else:
        same = (ours == numpys) | ((ours != ours) & (numpys != numpys))
    if same.all():
        return None
    first = tuple(map(int, np.argwhere(~np.asarray(same))[0]))
    extent = f"{(~same).sum():,} of {same.size:,} differ"
    return f"{ours[first]} at index {list(first)} where NumPy gives {numpys[first]} ({extent})"


def checker(place: Place, what: str, compute: Callable[[], Any], exact: bool) -> Callable[[Any], None]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            expected = compute()
        except Exception as error:
            expected = error

    def check(result: Any) -> None:
        residency.of_thread().bring_home(harmless.arrays_in([result]) or [], place, reasons.IS_VERIFIED)
        with np.errstate(all="ignore"):
            found = (
                f"a result where NumPy raises {expected!r}"
                if isinstance(expected, Exception)
                else difference(result, expected, exact)
            )
        counting.note(
            place, f"{reasons.MISMATCH} {place.line}: {what} gave {found}." if found else reasons.VERIFIED
        )

    return check


def of_kernel(kernel: Kernel, launch: Launch, exact: bool) -> Launch:
    place, count = kernel.root.place, len(kernel.inputs)
    what = ", ".join(instruction.op.name for instruction in kernel.instructions)

    def verified(*operands: Any) -> Any:
        residency.of_thread().bring_home(filter(offload.is_host_array, operands), place, reasons.IS_VERIFIED)
        target = np.empty_like(operands[-1]) if kernel.target else None
        check = checker(place, what, lambda: evaluate(kernel, operands[:count], target), exact)
        result = launch(*operands)
        check(result)
        return result

    return verified


def skipped(kernel: Kernel, launch: Launch) -> Launch:
    def unverified(*operands: Any) -> Any:
        place = kernel.root.place
        counting.note(
            place, f"Line {place.line} was not verified: its arrays are lazy or too large for NumPy."
        )
        return launch(*operands)

    return unverified


def of_call(
    place: Place, backend: str, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], target: Any
) -> Callable[[Any], None] | None:
    if op.name in ("empty", "empty_like"):
        return None
    residency.of_thread().bring_home(
        harmless.arrays_in([*args, *kwargs.values()]) or [], place, reasons.IS_VERIFIED
    )

    def compute() -> Any:
        if target is None:
            return op.function(*args, **kwargs)
        op.function(copy := target.copy(), *args[1:], **kwargs)
        return copy

    return checker(place, op.name, compute, backend != "cupy")
