"""Ops that are no kernel, under a policy whose first backend works on host or lazy arrays."""

import sys
import time
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nbdispatch.backends.base import Backend, Call, Refusal
from nbdispatch.program.ir import Place
from nbdispatch.runtime import forms, reasons
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.offers import NUMPY_ONLY, Outcome
from nbdispatch.runtime.policies import Site
from nbdispatch.runtime.records import Form

if TYPE_CHECKING:
    from nbdispatch.runtime.dispatcher import Dispatcher


def _arrays(backend: Backend, values: list[Any]) -> list[Any]:
    items = (item for value in values for item in (value if type(value) in (list, tuple) else [value]))
    return [item for item in items if isinstance(item, (np.ndarray, *backend.lazy_types))]


def hand_over(
    dispatcher: "Dispatcher",
    backend: Backend,
    place: Place,
    form: Form,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    written: Any,
    reason: str,
) -> Outcome:
    arrays = _arrays(backend, [*args, *kwargs.values()])
    is_lazy = any(isinstance(array, backend.lazy_types) for array in arrays)
    site = Site(
        (form.op.name,), tuple(array.dtype for array in arrays), max((a.size for a in arrays), default=0)
    )
    rule = dispatcher.first_rule(site)
    if not is_lazy and (
        reason in NUMPY_ONLY or reason == reasons.ELEMENTS or not rule or rule.backend != backend.name
    ):
        return reason
    if not is_lazy and (obstacle := hooks.vet_warnings()):
        return reason if reason in reasons.NO_FALLBACK else obstacle
    as_written = partial(forms.perform, form, args, kwargs, written)
    started = time.perf_counter()
    try:
        result = backend.run(
            Call(
                form.op, forms.as_function_call(form, args, kwargs), written, as_written, dispatcher.min_size
            )
        )
    except Refusal as refusal:
        return reason if reason in reasons.NO_FALLBACK else sys.intern(str(refusal))
    nbytes = sum(np.nan_to_num(array.nbytes) for array in (*arrays, *_arrays(backend, [result])))
    why = rule.reason if rule and rule.backend == backend.name else "an operand is its array"
    dispatcher.backend_tally(place, form.op.name, backend.name, why).count(
        int(nbytes), time.perf_counter() - started
    )
    return result, backend.name
