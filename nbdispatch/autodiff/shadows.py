"""A plain array that a traced value was stored in.

Its *shadow* is a tracer that has its values from then on, and followed code gets that wherever it reads the
array or a view of it. Other code must not go on with the array, which would lose the gradient. So until the
function returns it is sealed: read-only, and of a dtype that no op takes. Its memory holds a marked NaN, for
any earlier view. Then it gets the values that plain NumPy would have left in it.
"""

import weakref
from functools import cache, partial
from typing import Any

import numpy as np

from nbdispatch.autodiff.rules import NoGradient
from nbdispatch.autodiff.snapshots import copied
from nbdispatch.autodiff.tape import Tape
from nbdispatch.autodiff.tracer import Tracer
from nbdispatch.numpy._array import Array
from nbdispatch.program.views import address, index_for, outermost
from nbdispatch.runtime.native import hooks

Plain = np.ndarray[Any, Any]

_SEAL = "holds values whose gradient is being taken"
_MARK = 0x7FFD4 << 44
_MARKED = np.uint64(_MARK).view(np.float64)
"""Arithmetic keeps a NaN's payload, and a cast to a narrower float keeps its first bits."""
UNFOLLOWED = (
    "an array that holds values whose gradient is being taken was used by code whose source could not be "
    "followed, such as a library or an operator method. Pass that code the array as an argument"
)

_by_owner: dict[int, "Shadow"] = {}
"""By the id of the array that owns the memory, for as long as that lives."""


@cache
def _seal(itemsize: int) -> np.dtype[Any]:
    return np.dtype([(_SEAL, f"V{itemsize}")])


def _forget(key: int, _: object) -> None:
    if shadow := _by_owner.pop(key, None):
        shadow.tape.shadows.pop(key, None)


class Shadow:
    def __init__(self, owner: Plain, whole: Plain, tape: Tape) -> None:
        """`whole` has each of the owner's elements once, and is the array that the tracer stands for."""
        self.tape, self.dtype, self.layout = tape, whole.dtype, (whole.shape, whole.strides)
        node = tape.add((whole.shape, [], None, (), {}, None))
        if whole.dtype.kind == "c":
            tape.complex.add(node)
        self.tracer = Tracer(copied(Array._wrap(whole)), tape, node)
        self.tracer._is_private = True
        self.owner = weakref.ref(owner, partial(_forget, id(owner)))
        self.sealed: dict[int, tuple[weakref.ref[Plain], Tracer | None, bool]] = {}
        """By id: each array that was met, its tracer if that is known, and whether it was writeable."""
        whole[...] = _MARKED
        self.seal(owner, None)
        self.seal(whole, self.tracer)

    def seal(self, array: Plain, tracer: Tracer | None) -> None:
        known = self.sealed.get(id(array))
        was_writeable = known[2] if known and known[0]() is array else array.flags.writeable
        self.sealed[id(array)] = weakref.ref(array), tracer, was_writeable
        array.setflags(write=False)
        hooks.retype(array, _seal(array.itemsize))

    def in_memory(self, owner: Plain) -> Plain:
        shape, strides = self.layout
        return np.ndarray(shape, self.dtype, owner.ravel("K").view(self.dtype), 0, strides)

    def tracer_for(self, view: Plain, owner: Plain) -> Tracer:
        known = self.sealed.get(id(view))
        if known and known[0]() is view and known[1] is not None:
            return known[1]
        if view.dtype not in (self.dtype, _seal(self.dtype.itemsize)):
            raise NoGradient("a view with another dtype", "of an array that a traced value was stored in")
        whole, typed = self.in_memory(owner), view.view(self.dtype)
        tracer = self.tracer._view(index_for(typed, whole) or _elements(typed, whole))
        self.seal(view, tracer)
        return tracer

    def release(self) -> bool:
        """Returns whether the memory was left alone."""
        if (owner := self.owner()) is None:
            return True
        self.tracer._is_private = False
        for tracer in _layers(self.tracer):
            if tracer._tape.is_open:  # it has values of an outer gradient
                self.tape = tracer._tape
                self.tape.shadows[id(owner)] = self
                return True
        del _by_owner[id(owner)]
        for reference, _, was_writeable in self.sealed.values():
            if (array := reference()) is not None:
                hooks.retype(array, self.dtype)
                array.setflags(write=was_writeable)
        memory = self.in_memory(owner)
        is_intact = bool(np.isnan(memory).all()) and self.tracer._is_current()
        memory[...] = np.array(tracer._value)
        return is_intact


def _layers(value: Any) -> list[Tracer]:
    return [value, *_layers(value._value)] if type(value) is Tracer else []


def _elements(view: Plain, whole: Plain) -> tuple[Any, ...]:
    """An index by arrays, for a view that no slices give."""
    offsets = np.full(view.shape, address(view) - address(whole))
    for axis, (length, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        offsets += stride * np.arange(length).reshape(-1, *[1] * (view.ndim - 1 - axis))
    return tuple(
        offsets // stride % length for length, stride in zip(whole.shape, whole.strides, strict=True)
    )


def seen(thing: Any) -> Any:
    """What followed code gets in place of `thing`."""
    if not _by_owner or (type(thing) is not np.ndarray and type(thing) is not Array):
        return thing
    array: Any = thing._value if type(thing) is Array else thing
    owner = array if array.base is None else outermost(array)
    shadow = _by_owner.get(id(owner))
    return thing if shadow is None else shadow.tracer_for(array, owner)


def shadowed(target: Any, tape: Tape) -> Any:
    """The tracer to store a value of this tape in. An array that cannot have one is given back."""
    target = seen(target)
    if type(target) is Array and type(target._value) is np.ndarray:
        target = target._export()
    if type(target) is not np.ndarray or not target.size or not target.flags.writeable:
        return target
    if target.dtype.kind in "biu":
        raise TypeError(
            f"a value whose gradient is being taken is stored in an array of {target.dtype}, which would "
            "round it and lose the gradient. Make the array with dtype=float"
        )
    if target.dtype.kind not in "fc":
        return target
    owner = outermost(target)
    if (
        not (owner.flags.owndata and owner.flags.writeable and owner.dtype == target.dtype)
        or type(owner) is not np.ndarray
    ):
        raise NoGradient("a store", "in an array that is a view of another kind of memory. Store in a copy")
    is_whole = target.size == owner.size and (target.flags.c_contiguous or target.flags.f_contiguous)
    shadow = Shadow(owner, target if is_whole else owner, tape)
    _by_owner[id(owner)] = tape.shadows[id(owner)] = shadow
    tape.has_shadows = True
    return shadow.tracer_for(target, owner)


def release(tape: Tape) -> bool:
    """When the tape has closed. Returns whether nothing wrote to the arrays behind their shadows."""
    is_intact = True
    while tape.shadows:
        is_intact &= tape.shadows.popitem()[1].release()
    return is_intact


def is_marked(value: Any) -> bool:
    """Whether it was computed from the memory behind a shadow."""
    bits = np.array(value, np.float64).view(np.uint64)
    return bool(((bits << np.uint64(1)) == np.uint64(_MARK << 1)).any())


def is_about_a_seal(error: BaseException) -> bool:
    return any(word in str(error) for word in (_SEAL, "Void", "void", "read-only"))
