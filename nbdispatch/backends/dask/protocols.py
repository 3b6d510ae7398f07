"""The class of large results, which brings each op to its routine, or else to NumPy or an error."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.as_written import AsWritten
from nbdispatch.backends.dask import large, memory, results, routines, schedulers, storage
from nbdispatch.backends.dask.large import is_large, is_own
from nbdispatch.backends.dask.rehearsals import hollow, is_array, require
from nbdispatch.backends.dask.routines import Routine, indexing
from nbdispatch.ops import registry, tables
from nbdispatch.ops.loops import is_supported
from nbdispatch.reasons import Refusal

_FOLLOW_MEMORY = {"flatten": "KA", "ravel": "KA", "reshape": "A", "tobytes": "A"}
"""With the orders in which they do."""


def targets(name: str, call: AsWritten) -> list[Any]:
    """The arrays that a call is known to write to."""
    out = call.kwargs.get("out")
    facts = tables.facts_of(name.removeprefix("ndarray."))
    writes_to_first = facts.writes_first or (facts.method == "in place" and name.startswith("ndarray."))
    first = [*call.args, *call.kwargs.values()][:1] if writes_to_first and call.written is None else []
    if name == "nan_to_num" and not [*call.args[1:], call.kwargs.get("copy", True)][0]:
        first = [x for x in (*call.args[:1], call.kwargs.get("x")) if getattr(x, "ndim", 0)]
    return list(filter(is_array, (call.written, *(out if isinstance(out, tuple) else [out]), *first)))


def _lock_for(written: list[Any]) -> AbstractContextManager[Any]:
    """A store may read all of its target, and no other store must come between."""
    return storage.lock if any(map(is_large, written)) else nullcontext()


def _is_trivial(operand: Any) -> bool:
    """Outside a dispatched cell, a scalar or an empty array that was made from a large result is one too."""
    return is_large(operand) and not (operand.ndim and operand.size)


def _is_usual(operand: Any) -> bool:
    is_plain = type(operand) in (np.ndarray, np.memmap) and operand.dtype.kind in "biufc"
    return is_plain or not isinstance(operand, np.ndarray)


def _from_own(operand: Any) -> Any:
    """Its present values, as NumPy would take them."""
    if not is_own(operand):
        return operand
    if not operand.ndim or not operand.size or not operand.nbytes > memory.largest_result():
        return np.asarray(operand)
    return large.of_formula(results.kept(operand.map_blocks(np.asarray, meta=np.empty(0, operand.dtype))))


def _attempt(name: str, routine: Routine | None, call: AsWritten) -> Any:
    written = targets(name, call)
    if any(map(is_own, call.operands)):
        if name != "getitem" and not any(map(is_large, written)):
            return call.converted(lambda x: large.plain(x).copy() if is_large(x) else x)()
        call = call.converted(_from_own)
    if any(is_large(target) and not target.ndim for target in written):
        raise TypeError("a result without axes stands for a NumPy scalar, which cannot be written to")
    if any(map(_is_trivial, call.operands)):
        call = call.converted(lambda operand: large.computed(operand) if _is_trivial(operand) else operand)
    if not any(map(is_large, call.operands)):
        return call()
    if routine is None:
        raise Refusal(reasons.NOT_ON_DASK)
    require(all(map(_is_usual, call.operands)))
    with _lock_for(written):
        return routines.call(routine, *call.args, **call.kwargs)


def _check_order(name: str, call: AsWritten) -> None:
    orders = set(_FOLLOW_MEMORY.get(name.removeprefix("ndarray."), ""))
    if any(isinstance(operand, str) and operand.upper() in orders for operand in call.operands):
        for array in filter(is_large, call.operands):
            large.view_of(array).check_order()


def _on_numpy(name: str, call: AsWritten) -> Any:
    """Loads the large results. Only those known to be written to are writable, and these are stored back."""
    _check_order(name, call)
    arrays = {id(operand): operand for operand in call.operands if is_large(operand)}
    if (nbytes := sum(array.nbytes for array in arrays.values())) > memory.room():
        raise MemoryError(
            f"{name.removeprefix('ndarray.')} does not run in chunks, or not with these arguments, and its "
            f"{nbytes:,} bytes are too many to load. Apply it to slices, or load a copy yourself with "
            "np.array(x). docs/dask.md lists what runs in chunks"
        )
    changed = list(filter(is_large, targets(name, call)))
    if changed:
        call = call.converted(lambda x: np.asarray(x) if is_own(x) else x)
    with _lock_for(changed):
        written = {id(target): np.array(target) for target in changed}
        for target in changed:
            large.view_of(target).check_store()
        result = call.converted(
            lambda x: written[id(x)] if id(x) in written else np.asarray(x) if is_large(x) else x
        )()
        for key, contents in written.items():
            indexing.assign(arrays[key], contents)
    originals = {id(contents): arrays[key] for key, contents in written.items()}
    return each(lambda item: originals.get(id(item), item), result) if written else result


def each(convert: Callable[[Any], Any], result: Any) -> Any:
    """For one result, or several."""
    return type(result)(map(convert, result)) if type(result) in (list, tuple) else convert(result)


def _run(name: str, routine: Routine | None, call: AsWritten) -> Any:
    """Outside a dispatched cell each result stays in Dask, as Dask's users and libraries expect."""

    def as_large(result: Any) -> Any:
        is_new = isinstance(result, np.ndarray | np.generic) and not any(result is x for x in call.operands)
        stays = is_new and is_supported(result.dtype) and not storage.mirror_of(result)
        return large.of(result) if stays else result

    if schedulers.is_in_op():
        return _attempt(name, routine, call)
    if not any(map(is_large, call.operands)):  # as with `like=`
        return call()
    try:
        with large.for_op(LargeResult, None, call.operands):
            return each(as_large, _attempt(name, routine, call))
    except Refusal:
        pass
    return _on_numpy(name, call)


def _place(x: Any) -> tuple[storage.LargeStorage | None, storage.Path, bool]:
    """Its storage, the view that it lies in, and whether it is all of that view."""
    if is_large(x):
        return large.view_of(x).storage, large.view_of(x).path, True
    mirror = storage.mirror_of(x)
    return (mirror.storage, mirror.path, x is mirror.handed_out()) if mirror and x.size else (None, (), False)


def _shares_memory(a: Any, b: Any, *args: Any, **kwargs: Any) -> bool:
    places = _place(a), _place(b)
    if places[0][0] is not places[1][0]:
        return False
    for (_, outer, is_all), (_, inner, _) in (places, places[::-1]):
        if is_all and storage.lies_in(inner, outer):
            return True
    raise TypeError("these are views of one large result. Compare their slices to tell whether they overlap")


def function(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    op = registry.op_of(func)
    name = op.name if op else f"{func.__module__}.{func.__name__}".removeprefix("numpy.")
    call = AsWritten.of(func, *args, **kwargs)
    if name in tables.QUERIES or (op and op.reads_no_values and not op.fills):
        return call.converted(hollow)()
    if name in ("shares_memory", "may_share_memory"):
        return _shares_memory(*args, **kwargs)
    return _run(name, routines.named(name), call)


def getitem(array: Any, index: Any) -> Any:
    return _run("getitem", routines.named("getitem"), AsWritten.of(operator.getitem, array, index))


def setitem(array: Any, index: Any, value: Any) -> None:
    _run("setitem", routines.named("setitem"), AsWritten.of(operator.setitem, array, index, value))


def from_dask(array: Any, sources: Sequence[Any] = (), in_c_order: bool = True) -> Any:
    """As `large.of_dask`, where no op is running."""
    with large.for_op(LargeResult, None, ()):
        return large.of_dask(array, sources, in_c_order)


class LargeResult(large.LargeBase):
    """A Dask array that gives NumPy's answers wherever it is used."""

    __getitem__, __setitem__ = getitem, setitem

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not all(issubclass(kind, np.ndarray | da.Array) for kind in types):
            return NotImplemented
        return function(func, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(map(large.is_foreign, (*inputs, *kwargs.get("out", ())))):
            return NotImplemented
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        call = AsWritten.of(getattr(ufunc, method), *inputs, **kwargs)
        return _run(name, routines.of_ufunc(ufunc, method), call)

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(array, name)(*args, **kwargs)

        full = f"ndarray.{tables.ALIASES.get(name, name)}"
        return _run(full, routines.named(full), AsWritten.of(call, self, *args, **kwargs))

    @staticmethod
    def _operate(name: str, function: Callable[..., Any], operands: tuple[Any, ...], in_place: bool) -> Any:
        if in_place and not operands[0].ndim:
            function, in_place = tables.OPERATORS[name].function, False
        call = replace(AsWritten.of(function, *operands), written=operands[0] if in_place else None)
        return _run(name, routines.of_operator(name, function, in_place), call)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_dask, (large.plain(self), (), self._view.in_c_order)

    def __dask_postpersist__(self) -> tuple[Any, ...]:
        rebuild, args = large.plain(self).__dask_postpersist__()
        in_c_order = self._view.in_c_order
        return lambda *given, **options: from_dask(rebuild(*given, **options), (), in_c_order), args

    def rechunk(self, *args: Any, **kwargs: Any) -> Any:
        return from_dask(large.plain(self).rechunk(*args, **kwargs), [self], self._view.in_c_order)


LargeResult.__name__ = "Array"  # users see the name that Dask's own arrays have
