"""Ops that are no kernel, but for which the fused engine has a recipe."""

import sys
import time

import numpy as np

from nbdispatch.backends.base import Refusal
from nbdispatch.backends.fused.recipes import NOT_TAKEN, RECIPES
from nbdispatch.runtime import forms, reasons, verification
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policies import Site
from nbdispatch.runtime.requests import Outcome, Request

_LEFT_TO_NUMPY = (reasons.NO_KERNEL, reasons.CREATES, reasons.PLAIN_COPY, reasons.SMALL)


def run_recipe(request: Request, reason: str) -> Outcome:
    dispatcher, form, op, args = request.dispatcher, request.form, request.form.op, request.args
    if form is forms.setitem and request.written is not None:
        args = (request.written, ..., *args)
    arrays = [arg for arg in args if type(arg) is np.ndarray]
    call = forms.as_function_call(form, args, request.kwargs)
    if reason not in _LEFT_TO_NUMPY or not arrays or not call:
        return reason
    site = Site((op.name,), tuple(array.dtype for array in arrays), max(array.size for array in arrays))
    rule = dispatcher.first_cpu_rule(site)
    if not rule or rule.backend != "fused":
        return reason
    target = args[0] if form is forms.setitem else None
    check = dispatcher.settings.verify and verification.of_call(request.place, "fused", op, *call, target)
    started = time.perf_counter()
    try:
        if obstacle := hooks.vet_warnings():
            raise Refusal(obstacle)
        result = RECIPES[op.name](dispatcher.settings.threads, *call[0], **call[1])
    except (Refusal, TypeError) as error:  # a TypeError is an argument that the recipe lacks
        why = str(error) if isinstance(error, Refusal) else NOT_TAKEN
        return reason if reason in reasons.NO_FALLBACK else sys.intern(why)
    nbytes = sum(array.nbytes for array in arrays) + getattr(result, "nbytes", 0)
    request.count("fused", rule.reason, nbytes, started)
    if check:
        check(result if target is None else target)
    return result if target is None else target, "fused"
