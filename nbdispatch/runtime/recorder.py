"""Turn what the hooks report into a program.

A program must never take the wrong branch. Where the code looks at a scalar or a shape, the program
gets a check. Where an array goes to code that cannot be seen, the program can no longer be replayed,
unless nothing that follows could depend on it.
"""

import sys
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from nbdispatch.backends.costs import element_seconds
from nbdispatch.program.ir import NOWHERE, Place
from nbdispatch.program.listing import (
    ATTRIBUTES,
    MOST_INSTRUCTIONS,
    MOST_LEVELS,
    Listing,
    Ref,
    Spelling,
    Statement,
    is_recordable,
)
from nbdispatch.program.storage import TYPES
from nbdispatch.program.text import names_of
from nbdispatch.runtime import forms, harmless
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.record_values import Memory, Unrecordable, Values, unwrapped, variables
from nbdispatch.runtime.records import Form, Plan

_MOST_OMISSIONS = 20
_LONGEST_CONSTANT = 10_000
_CONSTANTS = (bool, int, float, complex, str, type(None), type(...))
_ON_A_DEVICE = ("cupy", "simulated")


@dataclass(eq=False)
class Begun:
    """An op that has started, or is deferred."""

    statement: Statement
    is_constant: bool
    arrays: tuple[int, ...]
    """The ids of its array arguments, by which a result that is one of them shows."""
    is_operator: bool
    has_ended: bool = False


def _flat(value: Any, levels: int = MOST_LEVELS) -> list[Any]:
    value = unwrapped(value)
    if type(value) is slice:
        return [value.start, value.stop, value.step]
    if type(value) not in harmless.CONTAINERS or not levels:
        return [value]
    items = [*value, *value.values()] if type(value) is dict else value
    return [leaf for item in items for leaf in _flat(item, levels - 1)]


def _is_ours(callee: Any) -> bool:
    """It reports what it does."""
    module = (
        callee.__globals__.get("__name__") if isinstance(callee, FunctionType) else type(callee).__module__
    )
    return str(module).partition(".")[0] == "nbdispatch"


def _digest(array: Any) -> int:
    return zlib.crc32(array.tobytes("A"))


class Recorder:
    def __init__(self, is_users: Callable[[FunctionType], bool], keep_inputs: bool) -> None:
        self.is_users = is_users
        self.listing = Listing()
        self.values = Values(self.listing, keep_inputs)
        self.is_active = True
        self.unfinished: set[Begun] = set()
        self.checked: set[tuple[str, Ref]] = set()
        self.bools: dict[bool, list[tuple[Ref, Place]]] = {False: [], True: []}
        self.doubts: list[Statement | str] = []
        """Checks and refusals that matter only if the code goes on to compute or to branch."""
        self.digests: dict[Ref, int] | None = None
        self.has_formatted = False

    # Dependence on values

    def emit(self, statement: Statement) -> None:
        self.settle_doubts()
        self.listing.statements.append(statement)
        if (
            len(self.listing.statements) >= MOST_INSTRUCTIONS - 100 and self.is_active
        ):  # room for the last checks
            self.is_active = False
            self.listing.refusal = (
                f"The recording reached its limit of {MOST_INSTRUCTIONS:,} instructions, and stopped."
            )
            self.listing.omitted.append(self.listing.refusal)
            warnings.warn(self.listing.refusal, UserWarning, stacklevel=2)

    def settle_doubts(self) -> None:
        doubts, self.doubts = self.doubts, []
        for doubt in doubts:
            if isinstance(doubt, str):
                self.listing.refusal = self.listing.refusal or doubt
            elif len(self.listing.statements) < MOST_INSTRUCTIONS:
                self.listing.statements.append(doubt)
            else:
                self.listing.refusal = (
                    self.listing.refusal or "The recording reached its limit of instructions."
                )

    def check(self, what: str, ref: Ref | None, seen: Any, place: Place) -> None:
        if ref and not self.values.memory[ref.number].is_constant and (what, ref) not in self.checked:
            self.checked.add((what, ref))
            self.doubts.append(Statement(what, Spelling.CHECK, (ref, seen), place=place))

    def check_scalar(self, what: str, scalar: Any, place: Place) -> None:
        if isinstance(scalar, np.bool):
            for ref, where in self.bools[bool(scalar)]:
                self.check("truth", ref, bool(scalar), place if place.line else where)
            self.bools[bool(scalar)] = []
        elif isinstance(scalar, np.generic):
            if scalar.dtype.kind in "iufc" and scalar.dtype.char not in "gG":
                self.check(
                    what, self.values.known(scalar), bool(scalar) if what == "truth" else scalar, place
                )
            elif self.values.known(scalar):
                self.escape(place, "uses a value that a program cannot hold", may_write=False)

    def check_shape(self, array: Any, place: Place) -> None:
        if (ref := self.values.known(array)) and ref not in self.listing.inputs.values():
            self.check("shape", ref, array.shape, place)

    def escape(self, place: Place, what: str, may_write: bool = True) -> None:
        text = f"{f'Line {place.line}' if place.line else 'The code'} {what}."
        if text not in self.listing.omitted and len(self.listing.omitted) < _MOST_OMISSIONS:
            self.listing.omitted.append(text)
        self.doubts.append(text)
        if may_write and self.digests is None and not self.listing.refusal:
            self.digests = {
                ref: _digest(array)
                for array, ref in self.values.alive()
                if array.base is None or ref in self.listing.inputs.values()
            }

    def use(self, place: Place, value: Any, what: str, may_write: bool = False) -> None:
        """The code does something with `value` that the program cannot repeat."""
        leaves = _flat(value)
        for leaf in leaves:
            self.check_scalar("value", leaf, place)
        arrays = harmless.arrays_in(leaves)
        if arrays is None:  # an object of unknown kind, which may hold arrays
            if self.listing.statements or any(isinstance(leaf, np.ndarray) for leaf in leaves):
                self.escape(place, what)
        elif any(may_write or not self.is_constant(array) for array in arrays):
            self.escape(place, what, may_write)

    def is_constant(self, value: Any) -> bool:
        ref = self.values.known(value)
        return ref is not None and self.values.memory[ref.number].is_constant

    # Instructions

    def encoded(self, value: Any, place: Place, levels: int = MOST_LEVELS) -> Any:
        value = unwrapped(value)
        kind = type(value)
        if kind is hooks.Deferred and value.record and (begun := value.record.get(self)):
            return begun.statement.result
        if kind is np.ndarray:
            return self.values.ref_for(value, place, self.emit)
        if isinstance(value, np.generic) and (ref := self.values.known(value)):
            return ref
        if kind in TYPES.values() and kind not in (np.longdouble, np.clongdouble):
            self.check_scalar("value", value, place)
            return value
        if kind in _CONSTANTS or (kind is type and value in TYPES.values()):
            return value
        if isinstance(value, np.dtype) and value.kind not in "OV" and not value.metadata:
            return value
        if kind is slice:
            return slice(*self.encoded((value.start, value.stop, value.step), place, levels))
        if isinstance(value, list | tuple | range) and levels and len(value) <= _LONGEST_CONSTANT:
            items = [self.encoded(item, place, levels - 1) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        if kind is dict and levels and all(type(key) in (str, int) for key in value):
            return {key: self.encoded(item, place, levels - 1) for key, item in value.items()}
        raise Unrecordable(f"uses a {kind.__name__} that a program cannot hold")

    def spelled(
        self, form: Form, args: tuple[Any, ...], kwargs: dict[str, Any], written: Any, swapped: bool
    ) -> tuple[str, Spelling, tuple[Any, ...], dict[str, Any]]:
        name, kwargs = form.op.name, {**kwargs, **dict(form.attrs)}
        if form is forms.setitem or form is forms.getitem:
            return name, Spelling.OPERATOR, args if written is None else (written, ..., *args), {}
        if form.operator >= 0 and type(written) is np.ndarray:
            return name, Spelling.IN_PLACE, args, {}
        if form.operator >= 0:
            # The order of a complex product's factors shows in its last bit. A function keeps it.
            is_ordered = name == "multiply" and any(
                np.dtype(getattr(arg, "dtype", type(arg))).kind == "c" for arg in args
            )
            is_ordered = is_ordered and any(getattr(arg, "ndim", 0) for arg in args)
            return (
                name,
                Spelling.FUNCTION if is_ordered else Spelling.OPERATOR,
                args[::-1] if is_ordered and swapped else args,
                {},
            )
        kwargs |= {} if written is None else {"out": written}
        if "ufunc" in kwargs:
            return kwargs.pop("ufunc").__name__, Spelling.FUNCTION, args, kwargs
        return name, Spelling.METHOD if forms.is_method(form) else Spelling.FUNCTION, args, kwargs

    def begin(
        self,
        place: Place,
        form: Form,
        values: tuple[Any, ...],
        keywords: Any,
        written: Any,
        swapped: bool,
        guarded: bool,
    ) -> Begun | None:
        if any(type(value) in forms.own_types for value in values) and form is not forms.setitem:
            return None  # it will report the op itself
        leaves = _flat((values, written))
        if (
            form.operator >= 0
            and any(not forms.is_plain(value) for value in values)
            and not any(type(v) is np.ndarray for v in values)
        ):
            self.operate_on_others(place, form, values)
            return None
        touches = any(
            isinstance(leaf, np.ndarray | hooks.Deferred | np.bool) or self.values.known(leaf)
            for leaf in leaves
        )
        if not touches and (
            form.operator >= 0 or not is_recordable(form.op) or isinstance(form.function, np.ufunc)
        ):
            return None  # arithmetic on constants, or a source of inputs
        if not guarded:
            self.listing.refusal = (
                self.listing.refusal or f"Line {place.line} was compiled before the recording began."
            )
        try:
            if not is_recordable(form.op):
                raise Unrecordable(f"calls {form.op.name}, which a program cannot repeat")
            name, spelling, args, kwargs = self.spelled(
                form, *forms.split(values, keywords), written, swapped
            )
            statement = Statement(
                name, spelling, self.encoded(args, place), self.encoded(kwargs, place), place=place
            )
        except Unrecordable as error:
            self.use(
                place,
                [leaf for leaf in leaves if type(leaf) is not hooks.Deferred],
                str(error),
                may_write=True,
            )
            return None
        return self.start(statement, leaves, is_operator=form.operator >= 0)

    def operate_on_others(self, place: Place, form: Form, values: tuple[Any, ...]) -> None:
        if type(values[0]) is str and form.op.name == "remainder":
            self.before_format(place, values[1])
        elif form.op.name != "add" or not all(type(value) in (list, tuple) for value in values):
            self.use(place, values, "computes with an object that a program cannot hold")

    def start(self, statement: Statement, leaves: list[Any], is_operator: bool = False) -> Begun:
        is_constant = all(self.values.memory[ref.number].is_constant for ref in statement.operands)
        self.emit(statement)
        begun = Begun(
            statement,
            is_constant,
            tuple(id(leaf) for leaf in leaves if type(leaf) is np.ndarray),
            is_operator,
        )
        self.unfinished.add(begun)
        return begun

    def end(self, begun: Begun, result: Any) -> None:
        statement = begun.statement
        if begun.has_ended:  # a deferred op has its array now
            if statement.results and type(result) is np.ndarray:
                self.values.bind(result, statement.results[0])
            return
        begun.has_ended = True
        self.unfinished.discard(begun)
        is_store = (
            statement.spelling is Spelling.IN_PLACE
            or statement.op == "setitem"
            or "out" in statement.kwargs
            or result is None
        )
        # An operator's result can be one of its operands too: a temporary that NumPy has reused.
        is_argument = id(result) in begun.arrays and not begun.is_operator
        if is_store or is_argument:
            for ref in statement.operands:
                self.values.memory[ref.number].is_constant &= begun.is_constant
            return
        items = result if isinstance(result, tuple | list) else [result]
        if not all(
            type(item) in (np.ndarray, hooks.Deferred, bool, int, float, complex)
            or isinstance(item, np.generic)
            for item in items
        ) or any(getattr(item, "dtype", np.dtype(bool)).kind in "OV" for item in items):
            self.escape(
                statement.place,
                f"gets a {type(result).__name__} from {statement.op}, which a program cannot hold",
            )
            return
        refs = [self.result(begun, item) for item in items]
        statement.result = tuple(refs) if items is result else refs[0]

    def result(self, begun: Begun, value: Any) -> Ref:
        statement, is_view = begun.statement, type(value) is np.ndarray and value.base is not None
        shared = (
            next((self.values.memory[ref.number] for ref in statement.operands), None) if is_view else None
        )
        if shared:
            shared.is_constant &= begun.is_constant
        ref = self.values.new(value, shared or Memory(begun.is_constant))
        self.values.bind(value, ref)
        if isinstance(value, np.bool):
            self.bools[bool(value)].append((ref, statement.place))
        elif type(value) in (bool, int, float, complex):  # which nothing can follow
            self.check("value", ref, value, statement.place)
        return ref

    def ran(self, statements: list[Statement], where: Plan | str, seconds: float) -> None:
        backend = where if isinstance(where, str) else getattr(where.backend, "backend", where.backend)
        weights, number = [1.0] * len(statements), None
        if not isinstance(where, str) and where.kernel:
            self.listing.kernels[number := len(self.listing.kernels) + 1] = where.kernel
            if len(statements) == len(where.kernel.instructions):
                weights = list(map(element_seconds, where.kernel.instructions))
        for statement, weight in zip(statements, weights, strict=True):
            statement.backend, statement.kernel = backend, number
            statement.seconds = None if backend in _ON_A_DEVICE else seconds * weight / sum(weights)

    # What the code does with values

    def read(self, place: Place, owner: Any, key: Any, value: Any) -> None:
        if type(owner) is np.ndarray or self.values.known(owner):
            if key in ATTRIBUTES:
                try:
                    statement = Statement(key, Spelling.ATTRIBUTE, (self.encoded(owner, place),), place=place)
                except Unrecordable as error:
                    return self.escape(place, str(error))
                self.end(self.start(statement, [owner]), value)
            elif key in ("shape", "size", "nbytes", "strides"):
                self.check_shape(owner, place)
            return None
        if type(owner) in harmless.CONTAINERS or type(owner) in (str, range):
            self.use(place, key, "looks something up by an array")
        if type(value) is np.ndarray and not self.values.known(value):
            self.values.hints = {
                id(value): key if isinstance(key, str) else "x",
                **dict(list(self.values.hints.items())[:32]),
            }
        return None

    def took(self, place: Place, iterator: Any, item: Any) -> None:
        if (
            type(iterator) is harmless.ARRAY_ITERATOR
            and type(array := (state := iterator.__reduce__())[1][0]) is np.ndarray
        ):
            self.check_shape(array, place)
            if begun := self.begin(place, forms.getitem, (array, int(state[2]) - 1), None, None, False, True):
                self.end(begun, item)
        elif arrays := harmless.read_by_iterating(iterator):
            self.use(place, arrays, "iterates over the elements of an array")

    def before_test(self, place: Place, value: Any) -> None:
        value = unwrapped(value)
        if type(value) is np.ndarray and value.ndim and value.size > 1:  # it is unpacked
            self.check_shape(value, place)
            for index in range(len(value) * (value.ndim == 1 and not self.is_constant(value))):
                if begun := self.begin(place, forms.getitem, (value, index), None, None, False, True):
                    self.end(begun, item := value[index])
                    self.check_scalar("value", item, place)
            return
        if type(value) is np.ndarray and value.size == 1:
            self.settle_doubts()
            self.emit(
                Statement(
                    "truth",
                    Spelling.CHECK,
                    (self.values.ref_for(value, place, self.emit), bool(value)),
                    place=place,
                )
            )
        elif isinstance(value, np.generic):
            self.check_scalar("truth", value, place)
        elif type(value) not in harmless.CONTAINERS:
            self.use(place, value, "asks an object for its truth or its items")
        self.settle_doubts()

    def before_use(self, place: Place, value: Any) -> None:
        if type(value) not in forms.own_types:
            self.use(place, value, "takes a value out of the program's sight")

    def before_store(self, place: Place, container: Any) -> None:
        if type(container) not in (list, dict) and type(container) not in forms.own_types:
            self.use(place, container, "stores in a way that a program cannot repeat", may_write=True)

    def before_format(self, place: Place, value: Any) -> None:
        self.has_formatted |= any(
            isinstance(leaf, np.ndarray) or self.values.known(leaf) for leaf in _flat(value)
        )

    def barrier(self, place: Place, value: Any) -> None:
        leaves = [] if type(unwrapped(value)) is np.ndarray else _flat(value)
        self.use(
            place,
            [leaf for leaf in leaves if isinstance(leaf, np.ndarray | np.generic)],
            "takes an array out of the program's sight",
        )

    def before_call(self, place: Place, callee: Any, args: tuple[Any, ...]) -> None:
        owner = getattr(callee, "__self__", None) if type(callee) in harmless.BOUND_METHODS else None
        function = getattr(callee, "__func__", callee) if owner is not None else callee
        if _is_ours(function) or type(owner) in forms.own_types or harmless.keeps_arguments(callee, args):
            return
        if any(type(arg) in forms.own_types for arg in args) and (
            isinstance(function, np.ufunc) or type(function) is type(np.sum)
        ):
            return  # NumPy passes the call on
        if harmless.makes_text(callee):
            return self.before_format(place, args)
        name = str(getattr(function, "__name__", type(callee).__name__))
        if harmless.measures(callee, args):
            for arg in args:
                self.check_shape(unwrapped(arg), place)
            return None
        reads_text = (
            self.has_formatted
            and any(type(arg) is str for arg in args)
            and name in ("float", "int", "eval", "float64")
        )
        if reads_text or (isinstance(function, FunctionType) and self.is_users(function)):
            return self.escape(place, f"calls {name}, which the recording cannot see into")
        plain = [
            arg
            for arg in (owner, *args)
            if type(arg) not in forms.own_types and not isinstance(arg, type(sys))
        ]
        return self.use(
            place,
            plain,
            f"hands data to {name}, which the recording cannot see into",
            may_write=harmless.read_by_call(callee, args) is None,
        )

    # The end

    def returned(self, value: Any) -> Any:
        """What a traced function gave. A bool that only one instruction could have made is that one's."""
        value = unwrapped(value)
        if isinstance(value, np.bool) and len(self.bools[bool(value)]) == 1:
            return self.bools[bool(value)][0][0]
        if type(value) is dict and all(type(key) in (str, int) for key in value):
            return {key: self.returned(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.returned, value))
        return self.encoded(value, NOWHERE)

    def living_results(self, where: FrameType | dict[str, Any]) -> dict[str, Ref]:
        made = {ref for statement in self.listing.statements for ref in statement.results}
        named = {
            name: ref for name, value in variables(where) if (ref := self.values.known(value)) and ref in made
        }
        alive = [ref for _, ref in self.values.alive()]
        alive += [
            ref
            for key in self.values.scalars
            if sys.getrefcount(self.values.scalars[key][0]) > 2
            for ref in self.values.scalars[key][1:]
        ]
        numbered, taken = names_of(self.listing), set(named.values())
        unnamed = {
            numbered[ref]: ref
            for ref in sorted(alive, key=lambda ref: ref.number)
            if ref in made and ref not in taken
        }
        return named | {name + "_" * (name in named): ref for name, ref in unnamed.items()}

    def finish(self, returns: Any) -> Listing:
        listing, self.is_active = self.listing, False
        failed = {begun.statement for begun in self.unfinished}
        if failed:
            listing.omitted.append(
                f"Line {min(statement.place.line for statement in failed)} raised an error."
            )
            listing.refusal = listing.refusal or (
                listing.omitted[-1] if listing.statements[-1] not in failed else None
            )
        listing.statements = [
            *self.values.prelude,
            *(statement for statement in listing.statements if statement not in failed),
        ]
        listing.returns = returns
        digests = self.digests or {}
        if not listing.refusal and any(
            ref in digests and digests[ref] != _digest(array) for array, ref in self.values.alive()
        ):
            self.settle_doubts()
        return listing


class Recorders:
    """What the hooks talk to: the recorders of one thread or task, innermost last."""

    def __init__(self, *members: Recorder) -> None:
        self.members = members

    def _active(self) -> list[Recorder]:
        return [member for member in self.members if member.is_active]

    def begin(self, *details: Any) -> dict[Recorder, Begun] | None:
        return {member: begun for member in self._active() if (begun := member.begin(*details))} or None

    def end(self, record: dict[Recorder, Begun], result: Any) -> None:
        for member, begun in record.items():
            member.end(begun, result)

    def ran(self, records: Any, where: Plan | str, seconds: float) -> None:
        for member in self.members:
            if statements := [
                r[member].statement
                for r in (records if isinstance(records, list) else [records])
                if member in r
            ]:
                member.ran(statements, where, seconds)

    def __getattr__(self, name: str) -> Any:
        def tell(place: Place | None, *details: Any) -> None:
            for member in self._active():
                getattr(member, name)(place or NOWHERE, *details)

        return vars(self).setdefault(name, tell)
