"""Ops that are no kernel, but for which the fused engine has a decomposition."""

import sys
import time

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Refusal
from nbdispatch.backends.fused.decompositions import DECOMPOSITIONS, NOT_TAKEN
from nbdispatch.runtime import spellings
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy.policies import Site
from nbdispatch.runtime.requests import Outcome, Request
from nbdispatch.runtime.verify import verification

_LEFT_TO_NUMPY = (reasons.NO_KERNEL, reasons.CREATES, reasons.PLAIN_COPY, reasons.SMALL)


def run_recipe(request: Request, reason: str) -> Outcome:
    dispatcher, spelling, op, args = request.dispatcher, request.spelling, request.spelling.op, request.args
    if spelling is spellings.setitem and request.written is not None:
        args = (request.written, ..., *args)
    arrays = [arg for arg in args if type(arg) is np.ndarray]
    call = spellings.as_function_call(spelling, args, request.kwargs)
    if reason not in _LEFT_TO_NUMPY or not arrays or not call:
        return reason
    site = Site((op.name,), tuple(array.dtype for array in arrays), max(array.size for array in arrays))
    rule = dispatcher.first_cpu_rule(site)
    if not rule or rule.backend != "fused":
        return reason
    target = args[0] if spelling is spellings.setitem else None
    check = dispatcher.settings.verify and verification.of_call(request.place, "fused", op, *call, target)
    started = time.perf_counter()
    try:
        if obstacle := hooks.check_warnings():
            raise Refusal(obstacle)
        result = DECOMPOSITIONS[op.name](dispatcher.settings.threads, *call[0], **call[1])
    except (Refusal, TypeError) as error:  # a TypeError is an argument that the decomposition lacks
        why = str(error) if isinstance(error, Refusal) else NOT_TAKEN
        return reason if reason in reasons.NO_FALLBACK else sys.intern(why)
    nbytes = sum(array.nbytes for array in arrays) + getattr(result, "nbytes", 0)
    request.count("fused", rule.reason, nbytes, started)
    if check:
        check(result if target is None else target)
    return result if target is None else target, "fused"
