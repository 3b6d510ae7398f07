"""One call of an op: from handles to the plain arrays that the hooks take, and back."""

from typing import Any, ClassVar, Self

import numpy as np

from nbdispatch.backends.nested import rebuilt
from nbdispatch.numpy import _storage
from nbdispatch.numpy._hooks import Run
from nbdispatch.numpy._storage import PUBLIC, ArrayStorage, Held
from nbdispatch.ops.op import Kind, Op
from nbdispatch.runtime.device import residency
from nbdispatch.runtime.device.harmless import ATOMS
from nbdispatch.runtime.device.table import owner_of
from nbdispatch.runtime.relay import relay
from nbdispatch.runtime.scopes import recording

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

DEEPEST = 64
"""Lists nested more deeply than an array can be are left to NumPy."""
INERT = ATOMS | {type(vars(np)["_NoValue"]), *(type(np.dtype(code)) for code in np.typecodes["All"])}
"""Types that hold no array and run none of the user's code."""
_PLAIN = INERT | {np.ndarray}
_ndarray, _new, _table = np.ndarray, object.__new__, residency.of_thread


class Handle:
    """Something that stands for an array, and sees each op that is applied to it."""

    __slots__ = ("__weakref__", "_value")
    _value: Any

    def _intercept(self, primitive: "Primitive", args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError

    def _snapshot(self, snapshots: Any) -> Any:
        """A handle on the present value, which later updates of this one leave alone."""
        raise NotImplementedError


class Stored(Handle):
    """The state of an `nd.Array`. Its value is an ndarray or, in a recording, a NumPy scalar."""

    __slots__ = ("_storage",)
    _storage: ArrayStorage
    kind: ClassVar[type[Any]]
    """The one subclass, `nd.Array`. Its methods are primitives, and primitives make arrays."""

    def __init_subclass__(cls) -> None:
        Stored.kind = cls

    @classmethod
    def _wrap(cls, value: Any, storage: ArrayStorage = PUBLIC) -> Self:
        """With no copy. By default, others may go on using the memory."""
        array = _new(cls)
        array._value, array._storage = value, storage
        return array


class Primitive:
    """One spelling of an op: a function, a method or an operator."""

    _writes = False
    """Whether it is an augmented or an item assignment."""

    def __init__(self, op: Op, run: Run, writes: bool = False) -> None:
        self._op, self._run, self._writes = op, run, writes

    def __repr__(self) -> str:
        return repr(self._op)

    def _apply(self, args: Args, kwargs: Kwargs | None = None) -> Any:
        """The common case is spelled out here, since it sets the cost of a call on small arrays."""
        __tracebackhide__ = True
        if kwargs and not INERT.issuperset(map(type, kwargs.values())):
            return Invocation(self, args, kwargs).result()
        values, array_kind = [], Stored.kind
        for arg in args:
            if type(arg) is array_kind and arg._storage.device is None:
                values.append(arg._value)
            elif type(arg) in _PLAIN:
                values.append(arg)
            elif isinstance(arg, Handle) and type(arg) is not array_kind:
                return arg._intercept(self, args, kwargs or {})
            elif _is_inert(arg):
                values.append(arg)
            else:
                return Invocation(self, args, kwargs or {}).result()
        try:
            result = relay(self._run, values, kwargs or {})
        except BaseException:
            _storage.take_back(())
            raise
        if not _table().is_active:
            if type(result) is _ndarray and (storage := _obvious_storage(result, args, values)):
                array = _new(array_kind)
                array._value, array._storage = result, storage
                return array
            if type(result) in INERT and recording.get() is None:
                return result
        return Invocation(self, args, kwargs or {}).finish(result)


def _is_inert(thing: Any) -> bool:
    """Whether it is a slice of numbers, or a shape or an index that holds no array."""
    if type(thing) is slice:
        return type(thing.start) in INERT and type(thing.stop) in INERT and type(thing.step) in INERT
    return type(thing) is tuple and all(
        type(i) in INERT or (type(i) is slice and _is_inert(i)) for i in thing
    )


def _obvious_storage(result: np.ndarray[Any, Any], args: Args, values: list[Any]) -> ArrayStorage | None:
    """For a new array, or a view of the first operand."""
    base = result.base
    for value in values:
        if value is result:
            return None
    if base is None:
        return ArrayStorage()
    if args and type(args[0]) is Stored.kind and (base is values[0] or base is values[0].base):
        return args[0]._storage  # type: ignore[no-any-return]
    return None


class Invocation:
    """Any call: with nested operands, foreign ones, views among its results, or data on a device."""

    def __init__(self, primitive: Primitive, args: Args, kwargs: Kwargs) -> None:
        self.primitive, self.given = primitive, (args, kwargs)
        self.arrays: list[Stored] = []
        self.plain: list[np.ndarray[Any, Any]] = []
        self.interceptor: Handle | None = None
        self.is_exposed = False
        """Whether foreign code takes part, which may keep an operand or supply the result."""
        self.made: dict[int, Held] = {}
        self.args = [self.unwrap(arg) for arg in args]
        self.kwargs = {name: self.unwrap(value) for name, value in kwargs.items()}

    def unwrap(self, thing: Any, depth: int = 0) -> Any:
        kind = type(thing)
        if isinstance(thing, Stored):
            self.arrays.append(thing)
            return thing._value
        if kind is _ndarray:
            self.plain.append(thing)
        elif kind is slice:
            return slice(*self.unwrap((thing.start, thing.stop, thing.step), depth + 1))
        elif isinstance(thing, list | tuple) and depth < DEEPEST:
            if not INERT.issuperset(map(type, thing)):
                return rebuilt(thing, [self.unwrap(item, depth + 1) for item in thing])
        elif isinstance(thing, Handle):
            self.interceptor = thing
        elif kind not in INERT and not (kind is type and thing in INERT):
            self.is_exposed = True
        return thing

    def held(self) -> list[Held]:
        return [(array._storage, array._value) for array in self.arrays if type(array._value) is _ndarray]

    def expose(self) -> None:
        """From now on others can see the operands' memory, so it stays on the host."""
        self.is_exposed = True
        for storage, _ in self.held():
            storage.is_private = False

    def result(self, run: Run | None = None) -> Any:
        __tracebackhide__ = True
        if self.interceptor is not None:
            return self.interceptor._intercept(self.primitive, *self.given)
        if self.is_exposed:
            self.expose()
            for held in self.held():
                _storage.bring_home(*held)
        try:
            _storage.lend(self.held())
            result = (
                run(*self.args, **self.kwargs) if run else relay(self.primitive._run, self.args, self.kwargs)
            )
        except BaseException:
            _storage.take_back(self.held())
            raise
        return self.finish(result)

    def finish(self, result: Any) -> Any:
        try:
            return self.wrap(result)
        finally:
            _storage.take_back([*self.held(), *self.made.values()])

    def wrap(self, result: Any) -> Any:
        if type(result) is _ndarray:
            for array in self.arrays:
                if array._value is result:
                    return array
            out = self.given[1].get("out")
            if result is out or (type(out) is tuple and any(result is each for each in out)):
                return result
            return Stored.kind._wrap(result, self.storage_of(result))
        if isinstance(result, list | tuple):
            return rebuilt(result, map(self.wrap, result))
        if type(result) not in INERT:  # a matrix or a record, say, which may share an operand's memory
            self.expose()
        elif isinstance(result, np.number | np.bool_) and recording.get() is not None:
            return Stored.kind._wrap(result)
        return result

    def storage_of(self, result: np.ndarray[Any, Any]) -> ArrayStorage:
        owner = owner_of(result)
        if owner is None:  # the memory of a buffer, or of a view made from strides
            self.expose()
        for storage, array in self.held():
            if owner_of(array) is owner:
                return storage
        if self.is_exposed or any(owner_of(array) is owner for array in self.plain):
            return PUBLIC
        if self.primitive._op.kind is Kind.COMPOSITE and not _is_device_result(result):
            return PUBLIC  # the user's function may have returned an array that it keeps
        return self.made.setdefault(id(owner), (ArrayStorage(), result))[0]


def _is_device_result(array: np.ndarray[Any, Any]) -> bool:
    entry = _table().find(array) if _table().is_active else None
    return entry is not None and entry.stale
