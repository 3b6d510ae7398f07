"""Ops that are no kernel, while there is a device: it takes them, or NumPy gets current data."""

import math
import operator
import sys
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.ops.loops import REJECTED
from nbdispatch.ops.op import Kind, Op
from nbdispatch.ops.registry import registry
from nbdispatch.runtime import spellings
from nbdispatch.runtime.device import harmless, offload, residency
from nbdispatch.runtime.device.residency import Array
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy.policies import Site
from nbdispatch.runtime.records import Route, Share
from nbdispatch.runtime.requests import Outcome, Request
from nbdispatch.runtime.stats import counters
from nbdispatch.runtime.verify import verification

# With these reasons only NumPy behaves as NumPy does.
NUMPY_ONLY = frozenset(
    {
        reasons.NUMPY_RAISES,
        REJECTED,
        reasons.UNUSUAL_MEMORY,
        reasons.TWO_MAPS,
        reasons.SCALAR_DOES_NOT_FIT,
        reasons.DRAWS,
        reasons.EXPORTS,
    }
    | {
        reasons.WARNINGS_RAISE,
        reasons.ERRSTATE,
        reasons.BUFFER_SIZE,
        reasons.SPECIAL_ERRSTATE,
        reasons.OUT_OF_MEMORY,
        reasons.NO_GPU,
        reasons.NOT_WORTH_PLANNING,
    }
)
_FILLED = frozenset({"zeros", "ones", "full", "empty"})
_SQUARE = frozenset({"eye", "identity", "tri"})
_READ_NO_VALUES = frozenset({"zeros_like", "ones_like", "full_like", "empty_like"})


class Offer:
    def __init__(self, request: Request) -> None:
        self.dispatcher, self.place, self.spelling = request.dispatcher, request.place, request.spelling
        self.args, self.kwargs, self.written = request.args, request.kwargs, request.written
        self.table = residency.of_thread()

    def answer(self, reason: str) -> Outcome:
        written = self.written
        if self.spelling is spellings.setitem and written is not None:
            self.args, written = (written, ..., *self.args), None
        arrays = harmless.arrays_in((*self.args, *self.kwargs.values(), written))
        if arrays is None:
            self.table.barrier(self.place)
            return reasons.NOT_PLAIN if reason == reasons.NO_KERNEL else reason
        if reason == reasons.ELEMENTS:
            return self.element()
        if self.spelling.route is Route.VIEW and (view := self.view(arrays)):
            return view
        if self.belongs_on_device(arrays, reason):
            outcome = self.on_device(arrays, written)
            if not isinstance(outcome, str):
                return outcome
            # A plain copy or fill that NumPy does is no fallback, whatever the device had against it.
            reason = reason if reason in reasons.NO_FALLBACK and type(outcome) is str else outcome
        self.prepare_host(arrays, written)
        return sys.intern(reason) if type(reason) is str else reason

    def prepare_host(self, arrays: list[Array], written: Any) -> None:
        op, why = self.spelling.op, f"runs {self.spelling.op.name} on NumPy"
        if op.name in _READ_NO_VALUES:
            arrays = [array for array in arrays if array is not self.args[0]] if self.args else arrays
        only_reads = (
            self.spelling.operator >= 0
            or self.spelling is spellings.getitem
            or self.spelling.route is Route.VIEW
        )
        only_reads |= (
            not self.kwargs
            and len(self.args) <= max(1, self.spelling.arity)
            and op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION)
        )
        self.table.bring_home(arrays, self.place, why)
        changed = self.args[:1] if self.spelling is spellings.setitem else [written] if only_reads else arrays
        self.table.give_up(filter(offload.is_host_array, changed), self.place, why)

    def element(self) -> Outcome:
        array, index = self.args[0], self.args[1] if type(self.args[1]) is tuple else self.args[1:2]
        try:
            element = array[(*index, None)]
        except (IndexError, OverflowError):
            return reasons.ELEMENTS
        if self.spelling is spellings.getitem:
            self.table.read_element(element, self.place)
        elif self.table.holds(element):
            value, self.args = self.args[2], (element, ..., self.args[2])
            is_scalar = np.isscalar(value) and spellings.is_plain(value)
            if is_scalar and not isinstance(outcome := self.on_device([element], None), str):
                return outcome
            self.prepare_host(harmless.arrays_in(self.args) or [], None)
        else:
            self.table.bring_home(harmless.arrays_in(self.args[2:]) or [], self.place, "reads one element")
        return reasons.ELEMENTS

    def view(self, arrays: list[Array]) -> tuple[Any, str] | None:
        """A view needs no data. Where the op turns out to copy, it has read stale memory for nothing."""
        entry = self.table.find(arrays[0]) if len(arrays) == 1 else None
        if (
            not entry
            or not entry.stale
            or not self.spelling.function
            or self.kwargs.get("dtype")
            or (self.spelling.op.name.startswith("as") and len(self.args) > 1)
        ):
            return None
        try:
            result = self.spelling.function(*self.args, **self.kwargs)
        except Exception:
            return None
        return (
            (result, "numpy") if offload.is_host_array(result) and self.table.find(result) is entry else None
        )

    def belongs_on_device(self, arrays: list[Array], reason: str) -> bool:
        dispatcher, op = self.dispatcher, self.spelling.op
        if not dispatcher.has_device or reason in NUMPY_ONLY:
            return False
        entries = [entry for entry in map(self.table.find, arrays) if entry]
        if op.kind is Kind.VIEW:  # it follows the data
            return any(entry.stale for entry in entries)
        sizes = [array.size for array in arrays]
        if op.name in _FILLED:
            sizes.append(_size_of(self.args[0] if self.args else self.kwargs.get("shape")))
        elif op.name in _SQUARE and self.args:
            sizes.append(_size_of((self.args[0], self.args[0])))
        site = Site((op.name,), tuple(array.dtype for array in arrays), max(sizes, default=-1), bool(entries))
        return (site.resident or site.size >= dispatcher.min_size) and dispatcher.wants_device(site)

    def on_device(self, arrays: list[Array], written: Any) -> Outcome:
        device, call = (
            self.dispatcher.device,
            spellings.as_function_call(self.spelling, self.args, self.kwargs),
        )
        if not device.takes(self.spelling.op):
            return reasons.NOT_ON_GPU
        if call is None or written is not None:
            return reasons.GPU_ARGUMENTS
        op, (args, kwargs) = self.spelling.op, call
        if not all(array.size and array.flags.aligned and array.dtype.isnative for array in arrays):
            return reasons.UNUSUAL_MEMORY
        target = args[0] if device.writes(op) and args else None
        if device.writes(op) and not (offload.is_host_array(target) and target.flags.writeable):  # type: ignore[union-attr]
            return reasons.NUMPY_RAISES
        if target is not None and hooks.may_alias(target, *arrays):
            return reasons.TWO_MAPS
        called = op
        if op.name in _READ_NO_VALUES and (made := _without_model(op, args, kwargs)):
            (called, args, kwargs), arrays = made, []
        work = offload.Work(device, op.name, tuple(array.dtype.name for array in arrays), self.place)
        if obstacle := hooks.check_warnings() or work.obstacle():
            return obstacle

        why = self.dispatcher.device_reason
        are_views: list[bool] = []

        def run(views: list[Any]) -> Any:
            placed = dict(zip(map(id, arrays), views, strict=True))
            given = offload.replace_arrays((args, kwargs), lambda a: placed[id(a)], offload.is_host_array)
            are_views[:] = device.views(called, *given)
            return device.call(called, *given)

        def shares(result: Any) -> counters.Shares:
            results = [] if target is not None else harmless.arrays_in([result]) or []
            nbytes = sum(array.nbytes for array in (*arrays, *results)) + isinstance(
                result, np.generic
            ) * getattr(result, "nbytes", 0)
            return (Share(self.dispatcher.backend_counter(self.place, op.name, device.name, why), nbytes),)

        check = self.dispatcher.settings.verify and verification.of_call(
            self.place, device.name, called, args, kwargs, target
        )
        outcome = work.attempt(arrays, target, run, shares)
        if isinstance(outcome, str):
            return outcome
        if check:
            check(outcome[0])
        return None if target is not None else _as_views(outcome[0], are_views), device.name


def _as_views(result: Any, are_views: list[bool]) -> Any:
    """NumPy neither resizes a view nor computes into one, and the second decides later results' layout."""
    if not isinstance(result, tuple | list):
        return result.view() if are_views[0] else result
    parts = (part.view() if is_view else part for part, is_view in zip(result, are_views, strict=True))
    return offload.rebuilt(result, parts)


def _without_model(
    op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Op, tuple[Any, ...], dict[str, Any]] | None:
    """`zeros_like(x)` as `zeros(x.shape, x.dtype)`, so that `x` need not be uploaded."""
    if (
        len(args) != 1 + (op.name == "full_like")
        or kwargs.keys() - {"dtype"}
        or not all(map(np.isscalar, args[1:]))
    ):
        return None
    model, dtype = args[0], kwargs.get("dtype")
    if not offload.is_host_array(model) or not model.flags.c_contiguous:
        return None
    return (
        registry[op.name.removesuffix("_like")],
        (model.shape, *args[1:]),
        {"dtype": model.dtype if dtype is None else dtype},
    )


def _size_of(shape: Any) -> int:
    try:
        return math.prod(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    except TypeError:
        return -1
