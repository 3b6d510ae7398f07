"""`zeros`, `ones`, `full` and `empty`: a new array starts on the side that first uses it."""

import time
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.base import Call, Launch, NumpyBackend
from nbdispatch.backends.device import DeviceArray
from nbdispatch.reasons import Reason, Refusal
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.device.offload import Offload
from nbdispatch.runtime.device.table import Array, Blank
from nbdispatch.runtime.stats import counters


def may_wait(call: Call) -> bool:
    args, kwargs = call.arguments or ((), {})
    has_value = call.op.name == "full"
    return (
        call.op.fills
        and not call.op.reads_no_values
        and len(args) > has_value
        and kwargs.keys() <= {"dtype", "order"}
        and (
            not has_value
            or type(args[1]) in (bool, int, float)
            or isinstance(args[1], np.integer | np.floating)
        )
    )


def _on_host(call: Call) -> tuple[Array, Any]:
    """The array, with the value that it has yet to be filled with, or None. Zeros cost nothing."""
    assert call.arguments
    (shape, *rest), kwargs = call.arguments
    try:
        with np.errstate(all="raise"):
            sample = call.op.function((1, 1), *rest, **kwargs)
            if sample.dtype.kind not in "biufc":
                raise TypeError
            if call.op.name in ("zeros", "empty"):
                return call.op.function(shape, *rest, **kwargs), None
            order = kwargs.get("order", rest[-1] if len(rest) > 1 + (call.op.name == "full") else "C")
            return np.empty(shape, sample.dtype, order), sample[0, 0]
    except Exception:
        raise Refusal(reasons.CREATES) from None


def create(offload: Offload, launch: Launch, call: Call, reason: Reason) -> Array:
    offload.check()
    assert call.arguments
    table, place, (array, value) = residency.of_thread(), offload.place, _on_host(call)
    table.use(offload.device, place)
    if table.onlooker or not array.ndim:
        table.barrier(place)
        raise Refusal(reasons.CREATES)
    start, nbytes = partial(launch, array.shape, *call.arguments[0][1:], **call.arguments[1]), array.nbytes

    def on_device() -> DeviceArray:
        made = start()
        counters.shared_counter(place, offload.op, offload.device.name, reason).count(nbytes, 0.0)
        return made

    def on_host(array: Array) -> None:
        started = time.perf_counter()
        if value is not None:
            array.fill(value)
        counter = counters.shared_counter(place, offload.op, NumpyBackend.name, reasons.FIRST_USED_ON_HOST)
        counter.count(nbytes, time.perf_counter() - started)

    entry = table.add(array, None)
    entry.blank = Blank(on_device, on_host)
    if value is not None:
        table.mark_written(entry, table.account(place, offload.op))
    return array
