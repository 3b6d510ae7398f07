"""Ops that are no kernel, under a policy whose first backend works on host or lazy arrays."""

import sys
import time
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Backend, Call, Refusal
from nbdispatch.backends.dask import events, memory, writes_to_view
from nbdispatch.backends.dask.as_written import AsWritten
from nbdispatch.program.ir import Place
from nbdispatch.runtime import spellings
from nbdispatch.runtime.device.calls import NUMPY_ONLY
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy.policies import Site
from nbdispatch.runtime.requests import Outcome, Request
from nbdispatch.runtime.stats import counters
from nbdispatch.runtime.verify import rounding, verification


def _note_lazy_result(place: Place) -> None:
    counters.note(
        place,
        f"A result of over {memory.largest_result():,} bytes stayed a Dask array. Dispatch to dask the cells "
        "that use it; np.array would load it into memory.",
    )


events.lazy_observers.append(_note_lazy_result)


def _arrays(backend: Backend, values: list[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, (np.ndarray, *backend.chunked_types))]


def _verify(backend: Backend, place: Place, call: Call, arrays: list[Any], result: Any) -> None:
    """Afterwards, so only a call that wrote nothing, and whose arrays NumPy has room for."""
    most = memory.largest_result() if backend.chunked_types else sys.maxsize  # the limit needs Dask
    fit = all(isinstance(array, np.ndarray) and array.nbytes <= most for array in arrays)
    if fit and call.written is None and result is not None:
        trials = rounding.call_trials(call.op, *call.arguments) if call.arguments else ()
        verification.checker(place, call.op.name, call.as_written, False, trials)(result)
    else:
        counters.note(place, "Not verified: the op writes in place, or an array is too large for NumPy.")


def _on_numpy(request: Request, as_written: AsWritten, arrays: list[Any], reason: str) -> Outcome:
    """The hooks cannot run it, since they call ndarray's methods. A lazy array loads itself, or raises."""
    request.dispatcher.insist(request.spelling.op.name, reason)
    started = time.perf_counter()
    result = as_written()
    request.count("numpy", reason, sum(array.nbytes for array in arrays), started)
    return result, "numpy"


def hand_over(request: Request, backend: Backend, reason: str) -> Outcome:
    dispatcher, place, spelling = request.dispatcher, request.place, request.spelling
    args, kwargs, written = request.args, request.kwargs, request.written
    as_written = AsWritten(
        partial(spellings.perform, spelling), args, kwargs, written, spellings.is_method(spelling)
    )
    arrays = _arrays(backend, as_written.operands)
    largest = max((array.size for array in arrays), default=0)
    site = Site((spelling.op.name,), tuple(array.dtype for array in arrays), largest)
    rule = dispatcher.first_rule(site)
    is_chosen = rule is not None and rule.backend == backend.name
    has_lazy = not all(isinstance(array, np.ndarray) for array in arrays)
    if not has_lazy and not (backend.name == "dask" and writes_to_view(spelling.op, as_written)):
        if spelling is spellings.setitem and type(args[0]) is np.memmap:
            reason = reasons.PLAIN_COPY
        if not is_chosen or reason in NUMPY_ONLY or reason == reasons.ELEMENTS:
            return reason
        if obstacle := hooks.check_warnings():
            return reason if reason in reasons.NO_FALLBACK else obstacle
    call = Call(
        spelling.op,
        spellings.as_function_call(spelling, args, kwargs),
        written,
        as_written,
        dispatcher.min_size,
    )
    started = time.perf_counter()
    result, refused = None, ""
    try:
        result = backend.run(call)
    except Refusal as refusal:
        refused = reason if reason in reasons.NO_FALLBACK else sys.intern(str(refusal))
    if refused:  # outside the handler, so that NumPy's errors are not chained to the refusal
        return _on_numpy(request, as_written, arrays, refused) if has_lazy else refused
    made = _arrays(backend, [result])
    if backend.name == "dask" and any(not isinstance(array, np.ndarray) for array in made):
        _note_lazy_result(place)
    nbytes = sum(array.nbytes for array in (*arrays, *made))
    why = rule.reason if rule and is_chosen else "an operand is its array"
    request.count(backend.name, why, nbytes, started)
    if dispatcher.settings.verify:
        _verify(backend, place, call, arrays + made, result)
    return result, backend.name
