"""Which of a program's values each array and scalar is. Arrays are never kept alive."""

import inspect
import sys
import weakref
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdispatch.backends.flags import is_ours, user_frame
from nbdispatch.program import views
from nbdispatch.program.ir import Place, Value
from nbdispatch.program.listing import Listing, Ref, Spelling, Statement, as_name
from nbdispatch.program.views import base_of
from nbdispatch.runtime import spellings
from nbdispatch.runtime.recording.watch import Watch, came_home
from nbdispatch.runtime.relay import caller

_MOST_NAMES = 10_000
_MOST_BYTES_COPIED = 4 << 30


class Unrecordable(Exception):
    """The message completes "Line 3 ..."."""


class Owes(IntEnum):
    """What a value was computed from."""

    NOTHING = 0
    KEYWORDS = 1
    INPUTS = 2


@dataclass
class Memory:
    """Shared by an array and its views."""

    owes: Owes


def unwrapped(value: Any) -> Any:
    return getattr(value, "_value", value) if type(value) in spellings.own_types else value


def is_followed(scalar: Any) -> bool:
    """By its identity. Small ints, True_ and False_ have none of their own."""
    return type(scalar) in (float, complex) or (
        isinstance(scalar, np.generic) and type(scalar) is not np.bool
    )


def scopes_of(frame: FrameType) -> list[dict[str, Any]]:
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return [dict(frame.f_locals)]
    snapshot = frame.f_locals
    local = dict(snapshot)
    if type(snapshot) is dict and sys.gettrace() is None:  # before Python 3.13, it would keep arrays alive
        snapshot.clear()
    return [local, frame.f_globals]


def variables(where: FrameType | dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for scope in [where] if isinstance(where, dict) else scopes_of(where):
        found = [(name, value) for name, value in list(scope.items())[-_MOST_NAMES:] if isinstance(name, str)]
        yield from ((name, unwrapped(value)) for name, value in found if not name.startswith(("_", "@", ".")))


def _callers_arrays(origin: int) -> list[tuple[str, Any]]:
    """Outermost first, from the frame with the id `origin`: that is where an input's name means something."""
    frames = [caller(user_frame())]
    while id(frames[-1]) != origin and (outer := frames[-1].f_back):
        frames.append(outer)
    frames = frames[::-1] if id(frames[-1]) == origin else frames[:1]
    scopes: list[Any] = [frames[0].f_globals, *(frame for frame in frames if not is_ours(frame))]
    return [(name, v) for scope in scopes for name, v in variables(scope) if type(v) is np.ndarray]


class Values:
    def __init__(self, listing: Listing, keep_inputs: bool, on_write: Callable[[NDArray[Any]], None]) -> None:
        self.watch = Watch(self.outermost, on_write)
        self.listing, self.origin = listing, id(user_frame())
        self.copies: dict[Ref, NDArray[Any]] | None = {} if keep_inputs else None
        self.memory: list[Memory] = []
        self.arrays: dict[int, tuple[Callable[[], Any], Ref]] = {}
        self.scalars: dict[int, tuple[Any, Ref]] = {}
        self.views_given: dict[int, list[tuple[Callable[[], Any], Ref]]] = {}
        """Inputs that are views, by the id of their owner."""
        self.hints: dict[int, str] = {}
        self.prelude: list[Statement] = []
        self.measured: set[int] = set()
        """The ids of arrays whose shapes were read before the program had them."""
        self.has_fixed_shapes = False

    def new(self, like: Any, memory: Memory) -> Ref:
        typed = np.asarray(like) if np.isscalar(like) else like
        self.listing.types.append(Value(typed.dtype, typed.shape))
        self.memory.append(memory)
        return Ref(len(self.memory) - 1)

    def bind(self, value: Any, ref: Ref) -> None:
        key, arrays = id(value), self.arrays
        if type(value) is np.ndarray:
            arrays[key] = weakref.ref(value, lambda _: arrays.pop(key, None)), ref
        elif is_followed(value):
            self.scalars[key] = value, ref

    def known(self, value: Any) -> Ref | None:
        entry = self.arrays.get(id(value)) or self.scalars.get(id(value))
        return entry[1] if entry else None

    def owes(self, ref: Ref | None) -> Owes:
        return self.memory[ref.number].owes if ref else Owes.INPUTS

    def is_constant(self, ref: Ref | None) -> bool:
        return self.owes(ref) is Owes.NOTHING

    def free_name(self, name: str) -> str:
        return as_name(name, ChainMap[str, Any](self.listing.inputs, self.listing.keywords))

    def add_keyword(self, value: float, name: str) -> None:
        ref = self.new(value, Memory(Owes.KEYWORDS))
        self.listing.keywords[self.free_name(name)] = ref, value
        self.bind(value, ref)

    def sharing(self, array: NDArray[Any]) -> list[tuple[Any, Ref]]:
        """The living arrays that have an element in common with it. Their bounds tell most apart, at once."""
        near = [(other, ref) for other, ref in self.alive() if np.may_share_memory(other, array)]
        return [(other, ref) for other, ref in near if np.shares_memory(other, array)]

    def alive(self) -> list[tuple[Any, Ref]]:
        found = [(held(), ref) for held, ref in list(self.arrays.values())]
        return [(array, ref) for array, ref in found if array is not None]

    def held_arrays(self) -> list[Ref]:
        """Those that live for another reason than that a view of them does."""
        arrays = [*self.alive(), (np.empty(0), None)]  # the last has only the references that are ours
        views = Counter(id(array.base) for array, _ in arrays)
        counts = [sys.getrefcount(array) - views[id(array)] for array, _ in arrays]
        return [ref for (_, ref), count in zip(arrays, counts, strict=True) if ref and count > counts[-1]]

    def outermost(self) -> list[NDArray[Any]]:
        """Living arrays that between them cover all the others."""
        return [array for array, _ in self.alive() if array.base is None or not self.known(base_of(array))]

    def name_of(self, array: NDArray[Any]) -> str:
        found = _callers_arrays(self.origin)
        names = [name for name, v in found if v is array] + [n for n, v in found if v is base_of(array)]
        names += [name for name, ref in self.listing.inputs.items() if ref == self.known(array)]
        return names[0] if names else "an array"

    def add_input(self, array: NDArray[Any], name: str) -> Ref:
        if array.dtype.kind in "OV":
            raise Unrecordable("uses an array of objects or records")
        for held, _ in self.views_given.get(id(base_of(array)), ()):
            if (part := held()) is not None and np.may_share_memory(part, array):
                self.watch.check(part)
        self.watch.note(array)
        ref = self.new(array, Memory(Owes.INPUTS))
        self.listing.inputs[self.free_name(name)] = ref
        if array.size and id(array) not in self.measured:
            self.listing.any_shape.add(ref)
        self.bind(array, ref)
        if self.copies is not None:
            if array.nbytes + sum(copy.nbytes for copy in self.copies.values()) > _MOST_BYTES_COPIED:
                self.listing.omitted.append("The inputs are too large to keep copies of (over 4 GB).")
                self.copies = None
            else:
                came_home(array)
                self.copies[ref] = array.copy("K")
        return ref

    def view_of(
        self, array: NDArray[Any], base: NDArray[Any], base_ref: Ref, place: Place, ref: Ref | None = None
    ) -> Statement | None:
        if (index := views.index_for(array, base)) is not None:
            args = base_ref, index if len(index) > 1 else index[0]
            statement = Statement("getitem", Spelling.OPERATOR, args, place=place)
        elif window := views.window_for(array, base):
            statement = Statement("view", Spelling.WINDOW, (base_ref,), window, place=place)
        else:
            return None
        self.listing.any_shape -= {base_ref, ref}  # the index or the window was worked out from a shape
        self.has_fixed_shapes |= base_ref not in self.listing.inputs.values()
        statement.result = ref or self.new(array, self.memory[base_ref.number])
        self.bind(array, statement.result)
        return statement

    def ref_for(self, array: NDArray[Any], place: Place, emit: Callable[[Statement], None]) -> Ref:
        """An array that the program did not make is an input, or a view of something that it has."""
        if ref := self.known(array):
            return ref
        owner = base_of(array)
        relatives = [(owner, ref)] if (ref := self.known(owner)) else []
        if not relatives and (owner is not array or not array.flags.owndata or id(owner) in self.views_given):
            relatives = self.sharing(array)
        for base, ref in sorted(relatives, key=lambda pair: -pair[0].nbytes):
            if statement := self.view_of(array, base, ref, place):
                emit(statement)
                return statement.results[0]
        named = [(name, v) for name, v in _callers_arrays(self.origin) if base_of(v) is owner]
        if relatives:
            self.merge_inputs(owner, next((name for name, v in named if v is owner), "x"), place)
            return self.ref_for(array, place, emit)
        for name, whole in sorted(named, key=lambda pair: -pair[1].nbytes):
            is_larger = whole.nbytes > array.nbytes
            if is_larger and (views.index_for(array, whole) or views.window_for(array, whole)):
                self.add_given(whole, name)
                return self.ref_for(array, place, emit)
        hint = self.hints.get(id(array), "x")
        return self.add_given(array, next((name for name, v in named if v is array), hint))

    def add_given(self, array: NDArray[Any], name: str) -> Ref:
        ref = self.add_input(array, name)
        if (owner := base_of(array)) is not array:
            self.views_given.setdefault(id(owner), []).append((weakref.ref(array), ref))
        return ref

    def merge_inputs(self, owner: NDArray[Any], name: str, place: Place) -> None:
        """Inputs have turned out to overlap, so the array that owns them all takes their place."""
        parts = [(held(), ref) for held, ref in self.views_given.get(id(owner), [])]
        if not parts or any(part is None for part, _ in parts) or type(owner) is not np.ndarray:
            raise Unrecordable("uses a view that the program cannot express")
        whole = self.add_input(owner, name)
        del self.views_given[id(owner)]
        for part, ref in parts:
            if not (statement := self.view_of(part, owner, whole, place, ref)):
                raise Unrecordable("uses a view that the program cannot express")
            self.prelude.append(statement)
            self.listing.inputs = {key: kept for key, kept in self.listing.inputs.items() if kept != ref}
            if self.copies is not None:  # the part may have been written to since it was copied
                window = views.window_for(part, owner) or {}
                views.window(self.copies[whole], **window)[...] = self.copies.pop(ref)
