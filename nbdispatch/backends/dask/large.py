"""A result that is too large for memory, and what routines do with one."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np

from nbdispatch import reasons
from nbdispatch.backends.dask import callers, formulas, graphs, grids, results, schedulers
from nbdispatch.backends.dask.formulas import Formula
from nbdispatch.backends.dask.grids import Grid
from nbdispatch.backends.dask.rehearsals import require
from nbdispatch.backends.dask.steps import ViewStep
from nbdispatch.backends.dask.storage import LargeStorage, View
from nbdispatch.ops import tables
from nbdispatch.ops.loops import is_supported
from nbdispatch.program.ir import DType, Shape
from nbdispatch.reasons import Refusal

_METHODS = tables.words("""
    all any argmax argmin argpartition argsort astype byteswap choose clip compress conj conjugate copy
    cumprod cumsum diagonal dot dump dumps fill flatten item max mean min nonzero partition prod put ravel
    repeat reshape round searchsorted sort squeeze std sum swapaxes take tobytes tofile tolist trace transpose
    var view
""")
_OF_NO_VALUES = tables.words("_meta chunks chunksize dtype itemsize nbytes ndim numblocks size")
_OF_MEMORY = tables.words("base ctypes data flags flat getfield resize setfield setflags strides")


class LargeBase(da.Array):  # type: ignore[misc]
    """The part of `protocols.LargeResult` that needs no routine. The rest of Dask's API is Dask's own."""

    _view: View

    def __new__(cls, view: View) -> "LargeBase":
        self = object.__new__(cls)
        self._view = view
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if schedulers.is_in_op():  # NumPy is at work, and not Dask
            raise Refusal(reasons.FORM_NOT_TAKEN("Dask"))
        is_cast = dtype is not None and np.dtype(dtype) != self.dtype
        if is_cast and copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        caller = sys._getframe(1)
        if callers.iterates_in_memory_order(caller):
            self._view.check_order()
        self._view.storage.catch_up()
        if copy or is_cast or not self.ndim or not self.size or callers.would_copy(caller):
            return np.asarray(self._view.loaded(), dtype)
        return self._view.mirror(writable=callers.would_write(caller, self._view))

    def __iter__(self) -> Iterator[Any]:
        return self._elements() if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def _elements(self) -> Iterator[Any]:
        """A chunk at a time. A mirror shows what the loop's body stores."""
        for start, stop in pairwise(accumulate(self.chunks[0], initial=0)):
            yield from np.asarray(self[start:stop])

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __bool__(self) -> bool:
        return bool(np.array(self) if self.size == 1 else np.empty(min(self.size, 2)))

    def __format__(self, spec: str) -> str:
        return format(computed(self), spec) if not self.ndim else object.__format__(self, spec)

    def __round__(self, ndigits: int | None = None) -> Any:
        if self.ndim:
            raise TypeError("type numpy.ndarray doesn't define __round__ method")
        return round(computed(self), ndigits)

    def __copy__(self) -> Any:
        self._view.storage.catch_up()
        return copied(self, self._view.in_c_order)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def compute_chunk_sizes(self) -> "LargeBase":
        return self

    def _set_shape(self, shape: Any) -> None:
        raise AttributeError("the shape of a large result cannot be set. Write x = x.reshape(shape)")

    shape = property(operator.attrgetter("_view.value.array.shape"), _set_shape)
    persist = da.Array.persist
    A = property(lambda self: self)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real, lambda self, value: operator.setitem(np.real(self), ..., value))

    @property
    def imag(self) -> Any:
        return np.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = value


def is_foreign(operand: Any) -> bool:
    """Such as a pandas or xarray object, which has the say."""
    return hasattr(type(operand), "__array_ufunc__") and not isinstance(operand, np.ndarray | da.Array)


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._call_method(name, *args, **kwargs)


def _attribute(name: str) -> property:
    if name in _OF_NO_VALUES:
        return property(operator.attrgetter(f"_view.value.array.{name}"))
    return property(lambda self: getattr(plain(self), name))


def _absent(name: str) -> property:
    advice = "Index x.reshape(-1)" if name == "flat" else "Load a copy with np.array(x)"

    def fail(*args: Any) -> None:
        raise AttributeError(f"a large result is not in memory, so it has no {name!r}. {advice} instead")

    return property(fail, fail)


def _operator(name: str, function: Any, order: int = 1, in_place: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if any(map(is_foreign, operands)) and not in_place:
            return NotImplemented
        return operands[0]._operate(name, function, operands[::order], in_place)

    return apply


def _complete_class() -> None:
    for name in _METHODS:
        setattr(LargeBase, name, _method(name))
    for name in _OF_MEMORY:
        setattr(LargeBase, name, _absent(name))
    functions = {name: (spelled.function, spelled.in_place) for name, spelled in tables.OPERATORS.items()}
    for name, (function, in_place) in {**functions, "divmod": (divmod, None)}.items():
        special = function.__name__.rstrip("_")
        setattr(LargeBase, f"__{special}__", _operator(name, function))
        if hasattr(np.ndarray, f"__r{special}__"):
            setattr(LargeBase, f"__r{special}__", _operator(name, function, order=-1))
        if in_place:
            setattr(LargeBase, f"__i{special}__", _operator(name, in_place, in_place=True))
    for name in set(dir(da.Array)) - set(vars(LargeBase)):
        if not name.startswith("__") or name.startswith("__dask_"):
            setattr(LargeBase, name, _attribute(name))


_complete_class()

_result_class: ContextVar[type[LargeBase]] = ContextVar("nbdispatch large result")
"""Routines make large results, whose class calls the routines. So the op names the class, not this module."""


@contextmanager
def for_op(result_class: type[LargeBase], threads: int | None, operands: Sequence[Any]) -> Iterator[None]:
    """Around each op that may take or make a large result."""
    token = _result_class.set(result_class)
    try:
        with schedulers.for_op(threads):
            for storage in {array._view.storage for array in filter(is_large, operands)}:
                storage.catch_up()
                storage.shorten()
            yield
    finally:
        _result_class.reset(token)


def is_large(operand: object) -> bool:
    return isinstance(operand, LargeBase)


def is_own(operand: object) -> bool:
    """A Dask array that the user made."""
    return formulas.is_chunked(operand) and not is_large(operand)


def view_of(array: LargeBase) -> View:
    return array._view


def plain(array: LargeBase) -> Any:
    """Its present values, as a plain Dask array."""
    if not schedulers.is_in_op():  # an op has caught up already
        array._view.storage.catch_up()
    return array._view.value.array


def unwrapped(operand: Any) -> Any:
    """As `formulas.compose` takes it."""
    return operand._view.value if is_large(operand) else operand


def in_c_order(operand: Any) -> bool:
    """Whether NumPy's results of it are known to be in C order."""
    if not isinstance(operand, np.ndarray):
        return not is_large(operand) or bool(operand._view.in_c_order)
    strides = [
        abs(stride) for stride, n in zip(operand.strides, operand.shape, strict=True) if stride and n > 1
    ]
    return strides == sorted(strides, reverse=True)


def of_formula(formula: Formula, in_c_order: bool = True) -> LargeBase:
    require(is_supported(formula.dtype))
    return _result_class.get()(View(LargeStorage(results.with_array(results.frozen(formula)), in_c_order)))


def of_dask(array: Any, sources: Sequence[Any] = (), in_c_order: bool = True) -> LargeBase:
    """Its graph must hold no array that the user can write to."""
    depth = max((source._view.value.depth + 1 for source in filter(is_large, sources)), default=0)
    return of_formula(formulas.leaf(array, depth), in_c_order)


def of(value: Any) -> LargeBase:
    """Any array's present values. A large result is itself."""
    if isinstance(value, LargeBase):
        return value
    array = np.asarray(value)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if not array.ndim or not array.size:
        require(is_supported(array.dtype))
        return of_dask(da.from_array(array.copy(), chunks=-1, name=False))
    return of_formula(formulas.leaf(array), in_c_order(array))


def formula_of(array: Any) -> Formula:
    """It is frozen."""
    return of(array)._view.value.formula


def copied(array: LargeBase, in_c_order: bool) -> LargeBase:
    return type(array)(View(LargeStorage(array._view.value, in_c_order)))


def viewed(array: LargeBase, step: ViewStep) -> LargeBase:
    return type(array)(array._view.then(step))


def cut(array: Any, grid: Grid) -> Any:
    """As a plain Dask array with the chunks of a grid that it broadcasts to."""
    array = of(array)
    own = grids.of_operand(array.shape, grid)
    return plain(array) if array.chunks == own else results.on_grid(formula_of(array), own)


def map_chunks(function: Callable[..., Any], arrays: Sequence[Any], shape: Shape, dtype: DType) -> LargeBase:
    """`function` takes a chunk's slices and the piece of each array, which broadcast to `shape`."""
    arrays = list(map(of, arrays))
    grid = results.grid_for(Formula(shape, dtype, tuple(map(plain, arrays))))
    return of_dask(graphs.map_chunks(function, [cut(array, grid) for array in arrays], grid, dtype), arrays)


def store(target: Any, value: Formula) -> None:
    """Into all of a large result or an ndarray. `value` broadcasts to it."""
    value = value._replace(shape=target.shape)
    if is_large(target):
        target._view.storage.store(target._view.path, results.frozen(formulas.cast(value, target.dtype)))
    else:
        results.store(value, target)


def computed(value: Any) -> Any:
    """A private copy of a large result in memory. Anything else is itself."""
    return results.in_memory(plain(value)) if is_large(value) else value


def settled(result: Any) -> Any:
    """What fits in memory, as NumPy's own array or scalar."""
    if not is_large(result) or (result.ndim and not results.fits(result)):
        return result
    return result._view.mirror() if result._view.path else computed(result)
